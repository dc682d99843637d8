"""The states of a case on the device, and the events that move it from one to the next."""

import sqlite3
from enum import StrEnum, auto

from cxrelay_edge.storage.database import put


class State(StrEnum):
    """The outbox stores these by name."""

    UNKNOWN = auto()  # the outbox has no row for the case
    WAITING = auto()  # its features are sent until the cloud answers; the clinic has no result
    PROVISIONAL = auto()  # the same, and the clinic has the provisional result
    HELD = auto()  # like WAITING, but the cloud lacks the bundle, or one end needs an upgrade
    HELD_PROVISIONAL = auto()  # the same, and the clinic has the provisional result
    ANSWERED = auto()  # the clinic has the cloud's result
    REVIEWED = auto()  # and a verdict, a lab result or a rescore since


class Event(StrEnum):
    ARRIVAL = auto()  # the film has been analysed
    TIMEOUT = auto()  # the cloud has not answered in time
    HOLD = auto()  # the cloud cannot answer yet
    NEW_STEM = auto()  # the film has been analysed again, with another stem
    STALE_ANSWER = auto()  # the cloud answered before it heard of a provisional suspicion
    ANSWER = auto()
    REFUSAL = auto()  # by the cloud; the film gets a new try if it arrives again
    VERDICT = auto()


# An event that is not listed for a state changes nothing. That is why a repeated message is safe.
TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.UNKNOWN, Event.ARRIVAL): State.WAITING,
    (State.WAITING, Event.TIMEOUT): State.PROVISIONAL,
    (State.WAITING, Event.HOLD): State.HELD,
    (State.WAITING, Event.ANSWER): State.ANSWERED,
    (State.WAITING, Event.REFUSAL): State.UNKNOWN,
    (State.PROVISIONAL, Event.HOLD): State.HELD_PROVISIONAL,
    (State.PROVISIONAL, Event.STALE_ANSWER): State.PROVISIONAL,
    (State.PROVISIONAL, Event.ANSWER): State.ANSWERED,
    (State.PROVISIONAL, Event.REFUSAL): State.UNKNOWN,
    (State.HELD, Event.TIMEOUT): State.HELD_PROVISIONAL,
    (State.HELD, Event.NEW_STEM): State.WAITING,
    (State.HELD, Event.ANSWER): State.ANSWERED,
    (State.HELD, Event.REFUSAL): State.UNKNOWN,
    (State.HELD_PROVISIONAL, Event.NEW_STEM): State.PROVISIONAL,
    (State.HELD_PROVISIONAL, Event.STALE_ANSWER): State.PROVISIONAL,
    (State.HELD_PROVISIONAL, Event.ANSWER): State.ANSWERED,
    (State.HELD_PROVISIONAL, Event.REFUSAL): State.UNKNOWN,
    (State.ANSWERED, Event.VERDICT): State.REVIEWED,
    (State.REVIEWED, Event.VERDICT): State.REVIEWED,
}

SHOWING_PROVISIONAL = {State.PROVISIONAL, State.HELD_PROVISIONAL}


def state_of(db: sqlite3.Connection, key: str) -> State:
    row = db.execute("SELECT state FROM cases WHERE key = ?", [key]).fetchone()
    return State(row[0]) if row else State.UNKNOWN


def advance(db: sqlite3.Connection, key: str, event: Event, **columns: object) -> bool:
    """Apply the event, and store the columns with the new state. Gives whether it applied.

    No other code adds a case, removes one, or changes its state.
    """
    before = state_of(db, key)
    after = TRANSITIONS.get((before, event))
    if after is None:
        return False
    columns["state"] = after
    if before is State.UNKNOWN:
        put(db, "cases", key=key, **columns)
    elif after is State.UNKNOWN:
        db.execute("DELETE FROM cases WHERE key = ?", [key])
    else:
        changes = ", ".join(f"{name} = ?" for name in columns)
        db.execute(f"UPDATE cases SET {changes} WHERE key = ?", [*columns.values(), key])
    return True


def open_to(event: Event) -> str:
    """An SQL condition for the cases to which the event applies."""
    states = ", ".join(f"'{state}'" for state, each in TRANSITIONS if each is event)
    return f"state IN ({states})"
