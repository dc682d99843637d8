"""The device's replica of each case. See `cxrelay.protocol.reconciliation`.

An answered case has its result, verdict and steps in other tables, and only the rest here. Of a
case that only the cloud remembers, the whole replica is here, in case its film comes again.
"""

import sqlite3
from typing import Any

from cxrelay.protocol.reconciliation import Replica, Swap
from cxrelay.result import Result
from cxrelay_edge.storage.database import DAY_S, Database
from cxrelay_edge.storage.follow_ups import Progress

_REPLICAS = """
    SELECT key, replica, result, model_result, coalesce(steps, '[]'), is_lost
    FROM (SELECT key FROM cases WHERE key GLOB ?1 UNION SELECT key FROM replicas WHERE key GLOB ?1)
    LEFT JOIN replicas USING (key) LEFT JOIN cases USING (key) LEFT JOIN follow_ups USING (key)
"""


class Replicas:
    def __init__(self, database: Database) -> None:
        self._database = database

    def marks(self) -> dict[str, str]:
        """Without the cases that the cloud has lost for good."""
        marks: dict[str, str] = {}
        for start in range(256):  # in parts, so as to hold neither the outbox nor much memory
            with self._database.transaction() as db:
                rows = db.execute(_REPLICAS, [f"{start:02x}*"]).fetchall()
            marks |= {row[0]: mark for row in rows if not row[-1] and (mark := _replica(row).mark)}
        return marks

    def to_swap(self, key: str, *, with_features: bool) -> Swap:
        query = """
            SELECT features, taken_on FROM cases LEFT JOIN follow_ups USING (key)
            WHERE key = ? AND result IS NOT NULL
        """
        with self._database.transaction() as db:
            replica, row = replica_of(db, key), db.execute(query, [key]).fetchone()
        if replica.erased:
            return Swap(case=key, replica=Replica(erased=replica.erased))
        features, taken_on = row if row and with_features else (None, None)
        return Swap(
            case=key, replica=replica, features=features, taken_on=taken_on, is_shown=bool(row)
        )

    def erase_features(self, keep_days: float) -> None:
        query = "UPDATE cases SET features = NULL WHERE features IS NOT NULL AND age < ?"
        with self._database.transaction() as db:
            db.execute(query, [self._database.age - keep_days * DAY_S])


# These run inside the transaction that changes a case.


def replica_of(db: sqlite3.Connection, key: str) -> Replica:
    row = db.execute(_REPLICAS, [key]).fetchone()
    return _replica(row) if row else Replica()


def remembered(db: sqlite3.Connection, key: str) -> Replica | None:
    row = db.execute("SELECT replica FROM replicas WHERE key = ?", [key]).fetchone()
    return Replica.model_validate_json(row[0]) if row else None


def keep(db: sqlite3.Connection, key: str, replica: Replica, *, is_lost: bool = False) -> None:
    db.execute("REPLACE INTO replicas VALUES (?, ?, ?)", [key, replica.model_dump_json(), is_lost])


def _replica(row: Any) -> Replica:
    _, stored, standing, model, steps, _ = row
    replica = Replica.model_validate_json(stored or "{}")
    if not standing:
        return replica
    result = Result.model_validate_json(standing)
    return Replica(
        result=Result.model_validate_json(model) if model else result,
        verdict=result.clinician_verdict,
        replaced=replica.replaced,
        labs=replica.labs or result.labs,
        steps=Progress(steps).steps,
        erased=replica.erased,
    )
