"""The screening cascade for tuberculosis: how many people reached each step, and who waits."""

from dataclasses import astuple, dataclass
from datetime import date
from typing import Literal

import sqlalchemy as sa

from cxrelay.findings import TUBERCULOSIS
from cxrelay.labs import LabOutcome
from cxrelay.protocol.follow_ups import StepKind
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import FLAGGED_RANKS, State, week_of
from cxrelay_cloud.store.database.schema import cases, labs, steps
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.sites import Sites, within

type Condition = sa.ColumnElement[bool]
Wait = Literal["sputum", "result", "treatment"]


def _tested(*outcomes: LabOutcome) -> Condition:
    results = sa.select(labs.c.case_id).filter_by(finding=TUBERCULOSIS, struck_out=False)
    return cases.c.id.in_(results.where(labs.c.outcome.in_(outcomes)))


def _recorded(kind: StepKind) -> Condition:
    return cases.c.id.in_(sa.select(steps.c.case_id).filter_by(kind=kind, struck_out=False))


COUNTS = cases.c.state.not_in([State.WITHDRAWN, State.ERASED])
# By id, so that a sum reads these few alone.
IS_WITHDRAWN = cases.c.id.in_(
    sa.select(cases.c.id).filter_by(state=State.WITHDRAWN).correlate(None)
)
SAMPLED = _recorded(StepKind.SPUTUM_TAKEN) | _tested(*LabOutcome)  # a result implies its specimen
ANSWERED = _tested(*(each for each in LabOutcome if each.is_positive is not None))
CONFIRMED = _tested(*(each for each in LabOutcome if each.is_positive))
TREATED = _recorded(StepKind.TREATMENT_STARTED)
WAITING: dict[Wait, Condition] = {
    "sputum": COUNTS & cases.c.asks_for_sputum & ~SAMPLED & ~TREATED,
    "result": COUNTS & SAMPLED & ~ANSWERED,
    "treatment": COUNTS & CONFIRMED & ~TREATED,
}


@dataclass(frozen=True)
class Cascade:
    screened: int = 0
    flagged: int = 0
    sputum_asked: int = 0
    withdrawn: int = 0  # these count nowhere else
    sputum_taken: int = 0
    result_back: int = 0
    confirmed: int = 0
    treatment_started: int = 0
    waiting_for_sputum: int = 0
    waiting_for_result: int = 0
    waiting_for_treatment: int = 0

    def __add__(self, other: Cascade) -> Cascade:
        return Cascade(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def yield_(self) -> float | None:
        return self.confirmed / self.screened if self.screened else None

    @property
    def number_needed_to_screen(self) -> float | None:
        return self.screened / self.confirmed if self.confirmed else None


def by_site(store: Store, sites: Sites, since: date, until: date) -> dict[str, Cascade]:
    """By the day of the film, with both days included."""
    c = cases.c
    in_range = within(sites, c.site), c.day.between(str(since), str(until))
    in_weeks = c.week.between(week_of(since), week_of(until))  # for the index
    of_all: dict[str, Condition] = {
        "screened": sa.true(),
        "flagged": c.rank.in_(FLAGGED_RANKS),
        "sputum_asked": c.asks_for_sputum,
    }
    # Few cases have a step or a result, and only those need the slow conditions.
    is_followed = c.id.in_(sa.union(sa.select(labs.c.case_id), sa.select(steps.c.case_id)))
    of_followed = {
        "sputum_taken": SAMPLED,
        "result_back": ANSWERED,
        "confirmed": CONFIRMED,
        "treatment_started": TREATED,
        "waiting_for_result": WAITING["result"],
        "waiting_for_treatment": WAITING["treatment"],
        "no_longer_waiting": c.asks_for_sputum & ~WAITING["sputum"],
    }
    with store.database.snapshot() as db:
        parts = (
            _counts(db, of_all, *in_range, COUNTS, in_weeks),
            _counts(db, of_followed, *in_range, COUNTS, is_followed),
            _counts(db, {"withdrawn": sa.true()}, *in_range, IS_WITHDRAWN),
        )
    found = {}
    for site in devices.site_names(store, sites):
        counts = {name: count for part in parts for name, count in part.get(site, {}).items()}
        waiting = counts.get("sputum_asked", 0) - counts.pop("no_longer_waiting", 0)
        found[site] = Cascade(**counts, waiting_for_sputum=waiting)
    return found


def _counts(
    db: sa.Connection, of: dict[str, Condition], *where: Condition
) -> dict[str, dict[str, int]]:
    counts = (sa.func.count().filter(each) for each in of.values())
    rows = db.execute(sa.select(cases.c.site, *counts).where(*where).group_by(cases.c.site))
    return {site: dict(zip(of, values, strict=True)) for site, *values in rows}
