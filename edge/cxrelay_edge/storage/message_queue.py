"""The messages that wait to be sent, in the order in which they go."""

import sqlite3
from enum import IntEnum
from typing import NamedTuple

from cxrelay.protocol.messages import Features, PicturePiece
from cxrelay_edge.analysis.provisional import Urgency
from cxrelay_edge.storage.database import Database, put


class Lane(IntEnum):
    """A priority class. A message is sent only while every lane before its own is empty."""

    FEATURES = 0
    SHARP = 1  # a picture that a clinician is waiting for
    PICTURE = 2
    HELD = 3  # features that wait for a worker to get their bundle, or for an upgrade


class QueuedMessage(NamedTuple):
    id: int
    lane: Lane
    payload: bytes


class Backlog(NamedTuple):
    """Numbers of cases."""

    unanswered: int
    pictures: int


class MessageQueue:
    def __init__(self, database: Database) -> None:
        self._transaction = database.transaction

    def waiting(self, limit: int) -> list[QueuedMessage]:
        """From the first lane that has any: the most urgent first, and then the oldest."""
        query = """
            SELECT id, lane, payload FROM messages WHERE lane = (SELECT min(lane) FROM messages)
            ORDER BY urgency DESC, id LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [limit]).fetchall()
        return [QueuedMessage(number, Lane(lane), payload) for number, lane, payload in rows]

    def cases_by_lane(self) -> dict[Lane, int]:
        query = "SELECT lane, count(DISTINCT key) FROM messages GROUP BY lane"
        with self._transaction() as db:
            counts = dict(db.execute(query).fetchall())
        return {lane: counts.get(lane, 0) for lane in Lane}

    def backlog(self) -> Backlog:
        cases = self.cases_by_lane()
        return Backlog(
            cases[Lane.FEATURES] + cases[Lane.HELD], cases[Lane.PICTURE] + cases[Lane.SHARP]
        )

    def remove_picture(self, case: str, lane: Lane, piece: int | None) -> None:
        """Stop sending one piece, or with None all of them."""
        query = "DELETE FROM messages WHERE key = ? AND lane = ? AND piece = coalesce(?, piece)"
        with self._transaction() as db:
            db.execute(query, [case, lane, piece])

    def remove_all_pictures(self) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM messages WHERE piece IS NOT NULL")


# These run inside the transaction that changes a case's state. Until a case is answered, its
# features are its only message.


def enqueue_features(db: sqlite3.Connection, features: Features, urgency: Urgency) -> None:
    """In place of any earlier features. The message gets a new id, so it is sent at once."""
    key = features.case
    remove_features(db, key)
    put(db, "messages", key=key, lane=Lane.FEATURES, urgency=urgency, payload=features.pack())


def queued_features(db: sqlite3.Connection, key: str) -> Features:
    (payload,) = db.execute("SELECT payload FROM messages WHERE key = ?", [key]).fetchone()
    return Features.unpack(payload)


def amend_features(db: sqlite3.Connection, features: Features) -> None:
    """The message keeps its place and its time to be repeated."""
    db.execute("UPDATE messages SET payload = ? WHERE key = ?", [features.pack(), features.case])


def hold_features(db: sqlite3.Connection, key: str) -> None:
    db.execute("UPDATE messages SET lane = ? WHERE key = ?", [Lane.HELD, key])


def keep_features(db: sqlite3.Connection, key: str) -> None:
    """They leave the queue, and stay with their case."""
    queued = "SELECT payload FROM messages WHERE key = ?1"
    db.execute(f"UPDATE cases SET features = ({queued}) WHERE key = ?1", [key])
    remove_features(db, key)


def remove_features(db: sqlite3.Connection, key: str) -> None:
    db.execute("DELETE FROM messages WHERE key = ?", [key])


def enqueue_picture(db: sqlite3.Connection, key: str, lane: Lane, picture: bytes) -> None:
    """Unless it is being sent already."""
    if db.execute("SELECT 1 FROM messages WHERE key = ? AND lane = ?", [key, lane]).fetchone():
        return
    for piece in PicturePiece.split(key, picture):
        put(db, "messages", key=key, lane=lane, piece=piece.number, payload=piece.pack())
