"""The sites that a user may see, and the SQL condition that limits a query to them."""

from typing import Any

import sqlalchemy as sa

Sites = frozenset[str] | None  # None for all


def within(sites: Sites, column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    return sa.true() if sites is None else column.in_(sorted(sites))


def covers(sites: Sites, others: Sites) -> bool:
    return sites is None or (others is not None and others <= sites)
