"""How long cases have waited for a clinician."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from cxrelay.labs import LabOutcome
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import PASSED_RANKS, URGENT_RANKS, Rank, State
from cxrelay_cloud.store.database.schema import cases, labs

ROUTINE_RANKS = [rank for rank in Rank if rank not in (*URGENT_RANKS, *PASSED_RANKS)]
POSITIVE = [outcome for outcome in LabOutcome if outcome.is_positive]


class LongestWait(NamedTuple):
    site: str
    kind: str
    since: datetime


def longest(store: Store) -> Iterator[LongestWait]:
    """For each site and kind. A positive lab result waits from its own arrival, not its film's."""
    c = cases.c
    unread = sa.select(c.site, sa.func.min(c.received_at)).filter_by(state=State.OPEN)
    entered = sa.select(sa.func.max(labs.c.at)).where(
        labs.c.case_id == c.id, labs.c.outcome.in_(POSITIVE), ~labs.c.struck_out
    )
    alerted = sa.select(c.site, sa.func.min(entered.scalar_subquery())).filter_by(is_alert=True)
    queries = {
        "urgent": unread.where(c.rank.in_(URGENT_RANKS)),
        "routine": unread.where(c.rank.in_(ROUTINE_RANKS)),
        "positive_lab": alerted,
    }
    for kind, query in queries.items():
        with store.reading() as db:
            rows = db.execute(query.group_by(c.site)).all()
        yield from (LongestWait(site, kind, since) for site, since in rows if since)
