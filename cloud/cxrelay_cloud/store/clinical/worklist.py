"""Finding cases. Every query is limited to the sites that its asker may see."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cxrelay.findings import OTHER
from cxrelay.result import key_start
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.bundles import Served
from cxrelay_cloud.store.cases import (
    FLAGGED_RANKS,
    PASSED_RANKS,
    URGENT,
    URGENT_RANKS,
    Case,
    Rank,
    State,
)
from cxrelay_cloud.store.clinical.cascade import WAITING, Wait
from cxrelay_cloud.store.database.schema import cases
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.sites import Sites, within

REVIEW, NONE = "@review", "@none"  # in place of a finding, as is `URGENT`
MOST_COUNTED = 200  # so that a page costs the same however long the queue is


class Filter(BaseModel):
    model_config = ConfigDict(frozen=True)

    site: Line | None = None
    finding: Line | None = Field(
        None,
        description=f"By the standing: a finding; `{URGENT}` for urgent cases; `{REVIEW}` for "
        f"those in review with no finding named; or `{NONE}` for those with none.",
    )
    state: Literal["open", "reviewed", "withdrawn", "all"] = Field(
        "all",
        description="`open` lists the most urgent first, led by cases of any state with a new "
        "positive lab result; the others, the newest first.",
    )
    since: date | None = Field(None, description="The first day, in UTC.")
    until: date | None = Field(None, description="The last day, in UTC.")
    dated: Literal["film"] | None = Field(None, description="By the film's day, not its arrival.")
    waiting: Wait | None = Field(None, description="The people who still wait for this step.")
    code: Line | None = Field(None, description="The start of a case's code or key.")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A form sends the fields that were left empty too."""
        return {name: value for name, value in fields.items() if value != ""}

    def __str__(self) -> str:
        chosen = self.model_dump(exclude_none=True, exclude={"limit"})
        return ", ".join(f"{name} {value}" for name, value in chosen.items())


def get(store: Store, sites: Sites, case_id: int) -> Case | None:
    found = _cases(store, _matching(sites, Filter()).where(cases.c.id == case_id))
    return found[0] if found else None


def page(store: Store, sites: Sites, wanted: Filter, size: int, after: int | None) -> list[Case]:
    """`after` is the id of the last case on the page before."""
    is_queue = wanted.state == "open"
    order = cases.c["rank" if is_queue else "received_at", "id"]
    here, last = sa.tuple_(*order), None
    if after is not None:
        its = sa.select(*order, cases.c.is_alert).where(cases.c.id == after)
        with store.reading() as db:
            if not (last := db.execute(its.where(within(sites, cases.c.site))).first()):
                return []
    if not is_queue:
        query = _matching(sites, wanted).where(here < tuple(last[:2]) if last else sa.true())
        return _cases(store, query.order_by(*map(sa.desc, order)).limit(size))

    found, rest = [], _unalerted(sites, wanted)
    if last and not last.is_alert:
        rest = rest.where(here > tuple(last[:2]))
    else:
        alerts = _alerted(sites, wanted).where(cases.c.id > (after or 0))
        found = _cases(store, alerts.order_by(cases.c.id).limit(size))
    return found + _cases(store, rest.order_by(*order).limit(size - len(found)))


def oldest_first(
    store: Store, sites: Sites, wanted: Filter, *also: sa.ColumnElement[bool]
) -> Iterator[list[Case]]:
    """Every match, a page at a time, with no transaction left open between pages."""
    order = cases.c["received_at", "id"]
    query = rest = _matching(sites, wanted).where(*also).order_by(*order).limit(500)
    while found := _cases(store, rest):
        yield found
        rest = query.where(sa.tuple_(*order) > (found[-1].received_at, found[-1].id))


def count(store: Store, wanted: Filter, *also: sa.ColumnElement[bool]) -> int:
    return _count(store, _matching(None, wanted).where(*also))


def outdated(served: Served) -> sa.ColumnElement[bool]:
    """The condition for cases whose bundle is no longer the one served at their site."""
    site, bundle = cases.c.site, cases.c.bundle
    return sa.or_(
        site.not_in([*served.own]) & bundle.not_in([*served.general.values()]),
        *((site == each) & bundle.not_in([*served.at(each).values()]) for each in served.own),
    )


def waiting(store: Store, sites: Sites) -> int:
    """Open cases that need a clinician, up to `MOST_COUNTED`."""
    query = _unalerted(sites, Filter()).where(cases.c.rank < Rank.CLEAR)
    parts = _alerted(sites, Filter()), query
    return min(MOST_COUNTED, sum(_count(store, each.limit(MOST_COUNTED)) for each in parts))


def _alerted(sites: Sites, wanted: Filter) -> sa.Select[Any]:
    alerts = sa.select(cases.c.id).filter_by(is_alert=True).correlate(None)
    query = _matching(sites, wanted.model_copy(update={"state": "all"}), by_id=True)
    return query.where(cases.c.id.in_(alerts))


def _unalerted(sites: Sites, wanted: Filter) -> sa.Select[Any]:
    """The rest of the queue. The model's result stands in all of it, which an index serves."""
    query = _matching(sites, wanted.model_copy(update={"state": "all", "finding": None}))
    query = query.filter_by(state=State.OPEN, found=None)
    return query.where(_by_model(wanted.finding)) if wanted.finding else query


def _matching(sites: Sites, wanted: Filter, *, by_id: bool = False) -> sa.Select[Any]:
    c = cases.c
    # No index serves an expression, so SQLite goes by the code or id, and not through a whole site.
    site = c.site.concat("") if wanted.code or by_id else c.site
    tests = [within(sites, site)]
    in_state = c.state != State.ERASED if wanted.state == "all" else c.state == wanted.state
    tests.append(in_state | c.is_alert if wanted.state == "open" else in_state)
    if wanted.site:
        tests.append(site == wanted.site)
    if wanted.finding:
        tests.append((c.found.is_(None) & _by_model(wanted.finding)) | _by_standing(wanted.finding))
    if wanted.waiting:
        tests.append(WAITING[wanted.waiting])
    if wanted.dated:
        tests.append(c.day.between(str(wanted.since or date.min), str(wanted.until or date.max)))
    else:
        if wanted.since:
            tests.append(c.received_at >= datetime.combine(wanted.since, time.min, UTC))
        if wanted.until:
            tests.append(c.received_at <= datetime.combine(wanted.until, time.max, UTC))
    if wanted.code:
        start = key_start(wanted.code) or ""
        first, last = (start.ljust(32, digit) for digit in "0f")
        tests.append(c.key.between(first, last) if start else sa.false())
    return cases.select().where(*tests)


def _by_model(finding: str) -> sa.ColumnElement[bool]:
    kinds = {
        URGENT: URGENT_RANKS,
        REVIEW: (Rank.URGENT, Rank.ABNORMAL, Rank.DOUBTFUL),
        NONE: PASSED_RANKS,
    }
    if ranks := kinds.get(finding):
        return cases.c.rank.in_(ranks)
    is_flagged = cases.c.flagged.contains(f"\n{finding}\n", autoescape=True)
    return cases.c.rank.in_(FLAGGED_RANKS) & is_flagged


def _by_standing(finding: str) -> sa.ColumnElement[bool]:
    """For a case with a verdict or a positive lab result."""
    if finding == NONE:
        return (cases.c.found == "") & (cases.c.state != State.WITHDRAWN)
    return cases.c.found.contains(f"\n{OTHER if finding == REVIEW else finding}\n", autoescape=True)


def _cases(store: Store, query: sa.Select[Any]) -> list[Case]:
    with store.reading() as db:
        return list(map(Case.of, db.execute(query)))


def _count(store: Store, query: sa.Select[Any]) -> int:
    ids = query.with_only_columns(cases.c.id).subquery()
    with store.reading() as db:
        return db.scalars(sa.select(sa.func.count()).select_from(ids)).one()
