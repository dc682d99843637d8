"""The outbox: what each event in `states.py` does to a case, its messages and its results."""

import json
import sqlite3
from dataclasses import replace
from typing import Any

from cxrelay.imaging.framing import Coverage
from cxrelay.model.scoring import HeatMap
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.protocol.messages import WITHHELD, Features
from cxrelay.protocol.notices import Fault, Notice, Receipt
from cxrelay.protocol.reconciliation import Replica, Swap
from cxrelay.protocol.vocabulary import knows_withheld
from cxrelay.result import Result
from cxrelay.standing import needs_attention, standing
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.provisional import overlooks, replacing, urgency_of
from cxrelay_edge.storage import corrections, follow_ups, former_keys, replicas
from cxrelay_edge.storage import message_queue as queue
from cxrelay_edge.storage.database import BATCH, PROVISIONAL, STATUS, Database
from cxrelay_edge.storage.exam_log import ExamLog, add_exam
from cxrelay_edge.storage.file_index import FileIndex, SourceFile, add_file
from cxrelay_edge.storage.follow_ups import FollowUps
from cxrelay_edge.storage.former_keys import FormerKeys
from cxrelay_edge.storage.message_queue import Lane, MessageQueue
from cxrelay_edge.storage.replicas import Replicas
from cxrelay_edge.storage.states import (
    SHOWING_PROVISIONAL,
    TRANSITIONS,
    Event,
    State,
    advance,
    open_to,
    state_of,
)


class Outbox:
    """Each method is one transaction."""

    def __init__(self, database: Database, *, pictures: bool = True, reports: bool = False) -> None:
        self.messages = MessageQueue(database)
        self.files = FileIndex(database)
        self.exams = ExamLog(database)
        self.follow_ups = FollowUps(database)
        self.former_keys = FormerKeys(database)
        self.replicas = Replicas(database)
        self._database = database
        self._transaction = database.transaction
        self._pictures = pictures
        self._reports = reports
        if not pictures:
            self.messages.remove_all_pictures()

    def state(self, case: str) -> State:
        with self._transaction() as db:
            return state_of(db, case)

    def add_film(self, file: SourceFile, analysis: Analysis) -> None:
        """A film that is already known joins its case, and shares its result."""
        images: dict[str, object] = {"heat_map": json.dumps(analysis.heat_map)}
        images |= {"picture": analysis.pictures.small, "sharp": analysis.pictures.sharp}
        with self._transaction() as db:
            analysis = corrections.in_its_case(db, former_keys.as_before(db, file, analysis))
            features, key = analysis.features, analysis.features.case
            is_outdated = corrections.is_outdated(db, file, key)
            shown = _shown_provisional(db, key)
            provisional = shown or analysis.provisional  # what the clinic has seen stands
            query = "SELECT 1 FROM cases WHERE key = ? AND stem != ?"
            is_new_stem = db.execute(query, [key, features.stem]).fetchone()
            if advance(
                db,
                key,
                Event.NEW_STEM if is_new_stem else Event.ARRIVAL,
                stem=features.stem,
                age=self._database.age,
                provisional=provisional.model_dump_json(),
                **images,
            ):
                queue.enqueue_features(db, _telling_of(shown, features), urgency_of(provisional))
            result = _column(db, key, "provisional" if shown else "result")
            query = "UPDATE cases SET film = coalesce(nullif(film, ''), ?, film) WHERE key = ?"
            db.execute(query, [analysis.film, key])
            if self._record(db, file, key, result, is_outdated=is_outdated):
                db.execute(  # retention may have erased them
                    """UPDATE cases SET heat_map = :heat_map, picture = :picture, sharp = :sharp
                    WHERE key = :key AND picture IS NULL""",
                    images | {"key": key},
                )
            if features.under_15 and not is_outdated:
                self._correct_age(db, key)

    def add_refusal(self, file: SourceFile, result: Result) -> None:
        """A file that the device refuses has a result, and no case."""
        with self._transaction() as db:
            self._record(db, file, None, result.model_dump_json())

    def show_provisional(self, timeout_s: float) -> None:
        """Give the clinic the provisional result of cases that have waited this long."""
        query = f"""
            SELECT key, provisional FROM cases
            WHERE {open_to(Event.TIMEOUT)} AND age <= ? ORDER BY age LIMIT ?
        """
        with self._transaction() as db:
            for key, text in db.execute(query, [self._database.age - timeout_s, BATCH]).fetchall():
                advance(db, key, Event.TIMEOUT)
                shown = Result.model_validate_json(text)
                queue.amend_features(db, _telling_of(shown, queue.queued_features(db, key)))
                _publish(db, key, text, _NOT_FINAL)

    def hold(self, case: str) -> None:
        with self._transaction() as db:
            if advance(db, case, Event.HOLD):
                queue.hold_features(db, case)

    def reword_for_0_1(self, case: str) -> bool:
        """0.1 knows no doubt about a lung, but takes a suspicion to a clinician just as well."""
        with self._transaction() as db:
            is_waiting = (state_of(db, case), Event.ANSWER) in TRANSITIONS
            if not is_waiting or not (sent := queue.queued_features(db, case)).coverage:
                return False
            urgency = urgency_of(Result.model_validate_json(_column(db, case, "provisional")))
            reworded = replace(sent, coverage=Coverage.WHOLE, suspected_before=True)
            queue.enqueue_features(db, reworded, urgency)
            return True

    def answer(self, case: str, result: Result, heat_map: HeatMap | None = None) -> None:
        """Keep a case's first answer, and queue its picture if a clinician has to look."""
        with self._transaction() as db:
            result = _as_corrected(db, case, result)
            if shown := _shown_provisional(db, case):
                if overlooks(result, shown):
                    advance(db, case, Event.STALE_ANSWER)
                    features = _telling_of(shown, queue.queued_features(db, case))
                    queue.enqueue_features(db, features, urgency_of(shown))
                    return
                result = replacing(shown, result)

            text = result.model_dump_json()
            event = Event.REFUSAL if result.status == "refused" else Event.ANSWER
            new_map = {"heat_map": json.dumps(heat_map)} if heat_map else {}
            if not advance(db, case, event, result=text, age=self._database.age, **new_map):
                return
            queue.keep_features(db, case)
            follow_ups.check_date(db, case)
            if shown and needs_attention(shown, result):
                follow_ups.alert(db, case)
            _publish(db, case, text, _NOT_FINAL)
            self._queue_picture(db, case, result)
            if event is Event.ANSWER and (remembered := replicas.remembered(db, case)):
                self._join(db, case, remembered)

    def _correct_age(self, db: sqlite3.Connection, key: str) -> None:
        """A case that came as an adult's goes to review. The cloud hears of it as a step."""
        if (state := state_of(db, key)) is State.UNKNOWN:
            return
        stored = _column(db, key, "coalesce(model_result, result, provisional)")
        before = Result.model_validate_json(stored)
        if (after := before.for_a_child()) == before:
            return
        follow_ups.note(db, key, StepKind.CHILD)
        if (state, Event.VERDICT) in TRANSITIONS:
            self._join(db, key, Replica(result=after))
            if not before.needs_clinician and _column(db, key, "picture IS NOT NULL"):
                self._queue_picture(db, key, after)
            return
        db.execute("UPDATE cases SET provisional = ? WHERE key = ?", [after.model_dump_json(), key])
        queue.amend_features(db, replace(queue.queued_features(db, key), under_15=True))
        if state in SHOWING_PROVISIONAL:
            _publish(db, key, after.model_dump_json(), _NOT_FINAL)

    def take_notice(self, notice: Notice) -> Receipt | None:
        """None for a notice that came before its case's answer. The cloud sends it again."""
        key = notice.case
        told = Replica(result=notice.rescored, **dict(notice))
        with self._transaction() as db:
            state = state_of(db, key)
            if state is State.UNKNOWN:
                if notice.erased or replicas.remembered(db, key):
                    self._join(db, key, told)
                return Receipt(case=key, number=notice.number, fault="unknown_case")
            if (state, Event.VERDICT) not in TRANSITIONS:
                return None
            query = "SELECT notice, sharp FROM cases WHERE key = ?"
            last_number, sharp = db.execute(query, [key]).fetchone()
            if notice.number < last_number:
                return Receipt(case=key, number=notice.number, has=last_number)
            can_send = self._pictures and sharp is not None
            withheld = notice.wants_picture and _is_withheld(db, key)
            if notice.number > last_number:
                db.execute("UPDATE cases SET notice = ? WHERE key = ?", [notice.number, key])
                if notice.wants_picture and can_send:
                    queue.enqueue_picture(db, key, Lane.SHARP, sharp)
            self._join(db, key, told)
            is_named = db.execute("SELECT 1 FROM exams WHERE key = ?", [key]).fetchone()
        fault: Fault | None = "no_picture" if notice.wants_picture and not can_send else None
        return Receipt(
            case=key, number=notice.number, nameless=not is_named, fault=fault, withheld=withheld
        )

    def take_swap(self, swap: Swap) -> bool:
        """Gives False if the cloud has lost the case, and this device cannot rebuild it."""
        key, cloud = swap.case, swap.replica
        with self._transaction() as db:
            if not cloud.mark:
                replicas.keep(db, key, replicas.replica_of(db, key), is_lost=not swap.is_held)
                return swap.is_held
            self._join(db, key, cloud, heeds_erasure=False)
            if (state_of(db, key), Event.VERDICT) in TRANSITIONS:
                follow_ups.send_again(db, key)
                if swap.lacks_picture and cloud.result and _column(db, key, "picture"):
                    self._queue_picture(db, key, cloud.result)
        return True

    def _queue_picture(self, db: sqlite3.Connection, key: str, result: Result) -> None:
        if result.needs_clinician and self._pictures:
            if not _is_withheld(db, key):
                queue.enqueue_picture(db, key, Lane.PICTURE, _column(db, key, "picture"))
            elif knows_withheld(result):
                queue.enqueue_picture(db, key, Lane.PICTURE, WITHHELD)

    def _join(
        self, db: sqlite3.Connection, key: str, cloud: Replica, *, heeds_erasure: bool = True
    ) -> None:
        """What the cloud leaves out is kept, as a restore may have made it forget.

        The answer to a swap has weighed this device's word of an erasure, so it alone counts.
        """
        mine = replicas.replica_of(db, key)
        both = cloud.joined(mine if heeds_erasure else mine.model_copy(update={"erased": None}))
        if (state_of(db, key), Event.VERDICT) not in TRANSITIONS:
            replicas.keep(db, key, Replica(erased=both.erased) if both.erased else both)
            return
        replicas.keep(db, key, Replica(replaced=both.replaced, labs=both.labs, erased=both.erased))
        if both.erased:
            db.execute("UPDATE cases SET features = NULL WHERE key = ?", [key])
        if both.steps:
            follow_ups.restore_steps(db, key, both.steps)
        if both.result and mine.result:
            is_same = _decision(both.result) == _decision(mine.result)
            self._restate(db, key, mine.result if is_same else both.result, both)

    def _restate(self, db: sqlite3.Connection, key: str, model: Result, replica: Replica) -> None:
        age = self._database.age
        before = Result.model_validate_json(_column(db, key, "result"))
        model = _as_corrected(db, key, model)
        after = standing(model, replica.verdict, replica.labs)
        if (text := after.model_dump_json()) == before.model_dump_json():
            return
        advance(db, key, Event.VERDICT, result=text, model_result=model.model_dump_json(), age=age)
        _publish(db, key, text, _ASSESSED)
        db.execute(f"UPDATE exams SET reviewed = ? WHERE key = ? AND {_ASSESSED}", [age, key])
        if needs_attention(before, after):
            follow_ups.alert(db, key)

    def _record(
        self,
        db: sqlite3.Connection,
        file: SourceFile,
        key: str | None,
        result: str | None,
        *,
        is_outdated: bool = False,
    ) -> bool:
        """Gives whether the file is a new exam."""
        if file.completes:
            corrections.complete(db, file, key)
        if key and is_outdated:
            result = corrections.void_result(key)
        corrects = bool(key and not is_outdated and corrections.correct(db, file, key))
        if is_new := add_file(db, file, key, result) or corrects:
            reports = self._reports and not is_outdated
            add_exam(db, file, key, result, self._database.age, reports=reports)
        return is_new


# Which files and exams of a case get a new result. An earlier try that the cloud refused gets none.
_NOT_FINAL = f"coalesce({PROVISIONAL}, 1)"
_ASSESSED = f"{STATUS} = 'ok'"


def _publish(db: sqlite3.Connection, key: str, result: str, which: str) -> None:
    """Pass a result on to the result files, the clinic's page and the PACS."""
    where = f"WHERE key = ? AND {which}"
    db.execute(f"UPDATE files SET result = ?, written = 0 {where}", [result, key])
    # `reported` is NULL where no report is wanted, and stays so.
    db.execute(f"UPDATE exams SET result = ?, reported = 0 * reported {where}", [result, key])


def _decision(result: Result) -> tuple[object, ...]:
    return result.headline, result.next_step, result.flagged, result.review_reasons


def _as_corrected(db: sqlite3.Connection, key: str, model: Result) -> Result:
    """The cloud may have given its result before it heard that the patient is a child."""
    return model.for_a_child() if follow_ups.has_step(db, key, StepKind.CHILD) else model


def _column(db: sqlite3.Connection, key: str, name: str) -> Any:
    return db.execute(f"SELECT {name} FROM cases WHERE key = ?", [key]).fetchone()[0]


def _is_withheld(db: sqlite3.Connection, key: str) -> bool:
    """See `Pictures`. Retention erases both pictures at once."""
    return bool(_column(db, key, "picture IS NOT NULL AND sharp IS NULL"))


def _shown_provisional(db: sqlite3.Connection, key: str) -> Result | None:
    if state_of(db, key) not in SHOWING_PROVISIONAL:
        return None
    return Result.model_validate_json(_column(db, key, "provisional"))


def _telling_of(shown: Result | None, features: Features) -> Features:
    """The message, saying whether the clinic has seen a suspicion."""
    return replace(features, suspected_before=True) if shown and shown.is_suspicion else features
