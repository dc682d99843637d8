"""What happens at the clinic after a result: news that needs attention, and the steps taken."""

import secrets
import sqlite3
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

from pydantic import TypeAdapter

from cxrelay.errors import InvalidError
from cxrelay.findings import TUBERCULOSIS
from cxrelay.labs import positives
from cxrelay.protocol.follow_ups import (
    MAX_DETAIL,
    MAX_SPECIMEN,
    MOST_STEPS,
    Filed,
    FollowUp,
    Step,
    StepKind,
)
from cxrelay.result import NextStep, Result
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.states import Event, open_to

_STEPS = TypeAdapter(tuple[Step, ...])


@dataclass(frozen=True)
class Progress:
    """How far the clinic has got with one case."""

    as_stored: str = "[]"
    alerts: int = 0  # how often its result has needed attention
    acknowledged: int = 0  # how many of those someone has seen
    is_unsent: bool = False  # the cloud has not filed its latest change

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return _STEPS.validate_json(self.as_stored)

    @property
    def needs_attention(self) -> bool:
        return self.alerts > self.acknowledged

    def count(self, kind: StepKind) -> int:
        return sum(step.kind == kind for step in self.steps)

    def is_open(self, result: Result) -> bool:
        """Whether the clinic may yet have to find this patient."""
        done = {step.kind for step in self.steps if not step.struck_out}
        if self.needs_attention:
            return True
        if StepKind.TREATMENT_STARTED in done:
            return False
        if positives(result.labs):
            return True
        tests = [lab for lab in result.labs if lab.finding == TUBERCULOSIS]
        is_tested = tests or StepKind.SPUTUM_TAKEN in done
        # A culture can follow any other negative test by eight weeks.
        is_ruled_out = any(it.positive is False and "culture" in it.test.lower() for it in tests)
        if (is_tested or result.next_step is NextStep.SPUTUM_TEST) and not is_ruled_out:
            return True
        return result.next_step is NextStep.CLINICIAN and StepKind.REFERRED not in done


class FollowUps:
    def __init__(self, database: Database) -> None:
        self._transaction = database.transaction

    def record(self, case: str, kind: StepKind, specimen: str = "") -> None:
        """The same step twice in a day is one, so that a form is safe to send again."""
        specimen = " ".join(specimen.split()) if kind is StepKind.SPUTUM_TAKEN else ""
        if len(specimen) > MAX_SPECIMEN or not specimen.isprintable():
            raise InvalidError(f"A specimen id is plain text of at most {MAX_SPECIMEN} characters.")
        with self._transaction() as db:
            steps = _progress(db, case).steps
            today = [it for it in steps if it.at.astimezone().date() == _day(time.time())]
            if any((it.kind, it.detail, it.struck_out) == (kind, specimen, False) for it in today):
                return
            if len(steps) >= MOST_STEPS:
                raise InvalidError(f"A case has at most {MOST_STEPS} steps.")
            _save(db, case, (*steps, _step(kind, specimen)))

    def strike_out(self, case: str, step_id: str) -> None:
        with self._transaction() as db:
            steps = _progress(db, case).steps
            struck = {"struck_out": True}
            _save(
                db,
                case,
                tuple(
                    it.model_copy(update=struck) if it.id == step_id and it.kind.is_by_hand else it
                    for it in steps
                ),
            )

    def acknowledge(self, case: str, alerts: int, headline: str) -> None:
        """`alerts` is the count that the person saw. News that has come since stays."""
        with self._transaction() as db:
            progress = _progress(db, case)
            if progress.needs_attention and alerts == progress.alerts:
                db.execute("UPDATE follow_ups SET acknowledged = alerts WHERE key = ?", [case])
                step = _step(StepKind.ACKNOWLEDGED, " ".join(headline.split())[:MAX_DETAIL])
                _save(db, case, (*progress.steps, step)[: 2 * MOST_STEPS])

    def unsent(self, after: str, limit: int) -> list[FollowUp]:
        """In the order of their keys. Only for answered cases, as the cloud knows no others."""
        query = f"""
            SELECT key, edition, taken_on, steps, alerts > acknowledged
            FROM follow_ups JOIN cases USING (key)
            WHERE is_unsent AND key > ? AND {open_to(Event.VERDICT)} ORDER BY key LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [after, limit]).fetchall()
        return [
            FollowUp(
                case=key,
                edition=edition,
                taken_on=taken_on,
                steps=_STEPS.validate_json(steps),
                needs_attention=is_unseen,
            )
            for key, edition, taken_on, steps, is_unseen in rows
        ]

    def last_edition(self) -> int:
        """Of those that wait to be sent. It rises with each change."""
        query = "SELECT coalesce(max(edition), 0) FROM follow_ups WHERE is_unsent"
        with self._transaction() as db:
            return int(db.execute(query).fetchone()[0])

    def mark_filed(self, filed: Filed) -> None:
        """Unless it has changed meanwhile."""
        query = "UPDATE follow_ups SET is_unsent = 0 WHERE key = ? AND edition = ?"
        with self._transaction() as db:
            db.execute(query, [filed.case, filed.edition])


# These run inside the transaction that changes a case.


def begin(db: sqlite3.Connection, key: str, taken: float) -> None:
    """`taken` is the film's time. A film that comes again keeps its first."""
    query = "INSERT OR IGNORE INTO follow_ups (key, taken_on) VALUES (?, ?)"
    db.execute(query, [key, _day(taken).isoformat()])
    check_date(db, key)


def alert(db: sqlite3.Connection, key: str) -> None:
    db.execute("UPDATE follow_ups SET alerts = alerts + 1 WHERE key = ?", [key])
    _send(db, key)


def restore_steps(db: sqlite3.Connection, key: str, steps: tuple[Step, ...]) -> None:
    if steps != _progress(db, key).steps:
        _save(db, key, steps[: 2 * MOST_STEPS])


def send_again(db: sqlite3.Connection, key: str) -> None:
    """Whatever was sent before, which a restored cloud may have lost."""
    db.execute("UPDATE follow_ups SET is_unsent = 1 WHERE key = ? AND edition > 0", [key])


def note(db: sqlite3.Connection, key: str, kind: StepKind) -> None:
    """Add a step that the device takes by itself."""
    _save(db, key, (*_progress(db, key).steps, _step(kind, ""))[: 2 * MOST_STEPS])


def has_step(db: sqlite3.Connection, key: str, kind: StepKind) -> bool:
    row = db.execute("SELECT steps FROM follow_ups WHERE key = ?", [key]).fetchone()
    return bool(row and Progress(*row).count(kind))


def check_date(db: sqlite3.Connection, key: str) -> None:
    """Call it when a film comes and when it is answered.

    The cloud dates a film by its arrival, in UTC. If that is right at both times, no byte is spent.
    """
    query = "SELECT 1 FROM follow_ups WHERE key = ? AND taken_on != ? AND edition = 0"
    if db.execute(query, [key, datetime.now(UTC).date().isoformat()]).fetchone():
        _send(db, key)


def _send(db: sqlite3.Connection, key: str) -> None:
    # By the clock, so that editions still rise after an older outbox has been restored.
    query = "UPDATE follow_ups SET is_unsent = 1, edition = max(edition + 1, ?) WHERE key = ?"
    db.execute(query, [time.time_ns() // 10**6, key])


def _progress(db: sqlite3.Connection, key: str) -> Progress:
    query = "SELECT steps, alerts, acknowledged FROM follow_ups WHERE key = ?"
    if not (row := db.execute(query, [key]).fetchone()):
        raise InvalidError("The device knows no such case.")
    return Progress(*row)


def _day(moment: float) -> date:
    return datetime.fromtimestamp(moment).astimezone().date()


def _step(kind: StepKind, detail: str) -> Step:
    at = datetime.now(UTC).replace(microsecond=0)
    return Step(id=secrets.token_hex(4), kind=kind, at=at, detail=detail)


def _save(db: sqlite3.Connection, key: str, steps: tuple[Step, ...]) -> None:
    text = _STEPS.dump_json(steps).decode()
    db.execute("UPDATE follow_ups SET steps = ? WHERE key = ?", [text, key])
    _send(db, key)
