"""Sums for whoever runs the programme. Erased cases count for nothing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from operator import attrgetter

import sqlalchemy as sa

from cxrelay.labs import LabOutcome
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import FLAGGED_RANKS, week_of
from cxrelay_cloud.store.clinical.cascade import COUNTS, IS_WITHDRAWN
from cxrelay_cloud.store.database.schema import cases, labs
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.sites import Sites, within


@dataclass(slots=True)
class Tally:
    cases: int = 0
    flagged: int = 0
    reviewed: int = 0
    agreed: int = 0
    waited_s: int = 0  # by all the reviewed cases, from arrival to the first verdict

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        return cls(*map(sum, zip(*map(attrgetter(*cls.__slots__), tallies), strict=True)))

    @property
    def share_flagged(self) -> float | None:
        return self.flagged / self.cases if self.cases else None

    @property
    def turnaround_h(self) -> float | None:
        return self.waited_s / self.reviewed / 3600 if self.reviewed else None


@dataclass
class LabTally:
    positive: int = 0
    positive_and_flagged: int = 0
    negative: int = 0
    negative_and_not_flagged: int = 0


@dataclass
class Programme:
    mondays: list[date]
    by_site: dict[str, list[Tally]]  # a tally for each week
    withdrawn: int  # these count nowhere else
    labs: dict[str, LabTally] = field(default_factory=lambda: defaultdict(LabTally))


def programme(store: Store, sites: Sites, week_count: int) -> Programme:
    c, last = cases.c, week_of(datetime.now(UTC))
    weeks = range(last - week_count + 1, last + 1)
    in_weeks = within(sites, c.site), c.week.between(weeks[0], weeks[-1])
    sums = (
        sa.func.count(),
        sa.func.count().filter(c.rank.in_(FLAGGED_RANKS)),
        sa.func.count(c.agreed),
        sa.func.coalesce(sa.func.sum(c.agreed), 0),
        sa.func.coalesce(sa.func.sum(c.waited_s), 0),
    )
    weekly = sa.select(c.site, c.week, *sums).where(*in_weeks, COUNTS).group_by(c.site, c.week)
    # A case counts once for each finding, as positive if any test was, against today's flags.
    is_positive = sa.func.count().filter(labs.c.outcome != LabOutcome.NEGATIVE) > 0
    is_flagged = c.flagged.contains("\n" + labs.c.finding + "\n")
    each_case = (
        sa.select(labs.c.finding, is_positive.label("positive"), is_flagged.label("is_flagged"))
        .join_from(labs, cases)
        .where(*in_weeks, COUNTS, ~labs.c.struck_out, labs.c.outcome != LabOutcome.INVALID)
        .group_by(c.id, labs.c.finding)
        .subquery()
    )
    tested = sa.select(*each_case.c, sa.func.count().label("results")).group_by(*each_case.c)
    with store.reading() as db:
        tallies = {(site, week): Tally(*values) for site, week, *values in db.execute(weekly)}
        withdrawn = db.scalars(sa.select(sa.func.count()).where(*in_weeks, IS_WITHDRAWN)).one()
        results = db.execute(tested).all()

    found = Programme(
        [date.fromordinal(7 * week + 1) for week in weeks],
        {
            site: [tallies.get((site, week)) or Tally() for week in weeks]
            for site in devices.site_names(store, sites)
        },
        withdrawn,
    )
    for row in results:
        tally = found.labs[row.finding]
        was_flagged, count = row.is_flagged, row.results
        if row.positive:
            tally.positive += count
            tally.positive_and_flagged += count * was_flagged
        else:
            tally.negative += count
            tally.negative_and_not_flagged += count * (not was_flagged)
    return found
