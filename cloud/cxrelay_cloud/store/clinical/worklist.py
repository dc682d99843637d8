"""Finding cases. Every query is limited to the sites that its asker may see."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cxrelay_cloud.store import Store
from cxrelay_cloud.store.bundles import Served
from cxrelay_cloud.store.cases import FLAGGED_RANKS, PASSED_RANKS, URGENT_RANKS, Case, Rank, State
from cxrelay_cloud.store.database.schema import cases
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.sites import Sites, within

URGENT, REVIEW, NONE = "@urgent", "@review", "@none"  # in place of a finding
MOST_COUNTED = 200  # so that a page costs the same however long the queue is
AS_READ_OUT = str.maketrans("oil", "011", "- ")


class Filter(BaseModel):
    model_config = ConfigDict(frozen=True)

    site: Line | None = None
    finding: Line | None = Field(
        None,
        description=f"A flagged finding; `{URGENT}` for urgent cases; `{REVIEW}` for those in "
        f"review with nothing flagged; or `{NONE}` for those that passed.",
    )
    state: Literal["open", "reviewed", "withdrawn", "all"] = Field(
        "all", description="`open` lists the most urgent first; the others, the newest first."
    )
    since: date | None = Field(None, description="The first day, in UTC.")
    until: date | None = Field(None, description="The last day, in UTC.")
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
    query = _matching(sites, wanted)
    if after is not None:
        last = sa.select(*order).where(cases.c.id == after, within(sites, cases.c.site))
        with store.reading() as db:
            if not (place := db.execute(last).first()):
                return []
        here, there = sa.tuple_(*order), tuple(place)
        query = query.where(here > there if is_queue else here < there)
    query = query.order_by(*(order if is_queue else map(sa.desc, order)))
    return _cases(store, query.limit(size))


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
    query = _matching(sites, Filter(state="open")).where(cases.c.rank < Rank.CLEAR)
    return _count(store, query.limit(MOST_COUNTED))


def _matching(sites: Sites, wanted: Filter) -> sa.Select[Any]:
    c = cases.c
    # No index serves an expression, so SQLite goes by the code and not through a whole site.
    site = c.site.concat("") if wanted.code else c.site
    tests = [within(sites, site)]
    tests.append(c.state != State.ERASED if wanted.state == "all" else c.state == wanted.state)
    if wanted.site:
        tests.append(site == wanted.site)
    if wanted.finding == URGENT:
        tests.append(c.rank.in_(URGENT_RANKS))
    elif wanted.finding == REVIEW:
        tests.append(c.rank.in_([Rank.URGENT, Rank.ABNORMAL, Rank.DOUBTFUL]))
    elif wanted.finding == NONE:
        tests.append(c.rank.in_(PASSED_RANKS))
    elif wanted.finding:
        is_flagged = c.flagged.contains(f"\n{wanted.finding}\n", autoescape=True)
        tests += [c.rank.in_(FLAGGED_RANKS), is_flagged]
    if wanted.since:
        tests.append(c.received_at >= datetime.combine(wanted.since, time.min, UTC))
    if wanted.until:
        tests.append(c.received_at <= datetime.combine(wanted.until, time.max, UTC))
    if wanted.code:
        start = wanted.code.lower().translate(AS_READ_OUT)
        is_hex = re.fullmatch("[0-9a-f]{1,32}", start)
        first, last = (start.ljust(32, digit) for digit in "0f")
        tests.append(c.key.between(first, last) if is_hex else sa.false())
    return cases.select().where(*tests)


def _cases(store: Store, query: sa.Select[Any]) -> list[Case]:
    with store.reading() as db:
        return list(map(Case.of, db.execute(query)))


def _count(store: Store, query: sa.Select[Any]) -> int:
    ids = query.with_only_columns(cases.c.id).subquery()
    with store.reading() as db:
        return db.scalars(sa.select(sa.func.count()).select_from(ids)).one()
