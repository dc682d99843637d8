"""Taking in what the cloud sends later: a clinician's verdict, or a request for the picture."""

from cxrelay.protocol.notices import Fault, Notice, Receipt
from cxrelay.result import Result
from cxrelay_edge.storage.database import REPORT_AGAIN, STATUS, Database
from cxrelay_edge.storage.outbox import Lane, enqueue_picture


def take_notice(database: Database, notice: Notice, *, pictures: bool) -> Receipt | None:
    """None for a notice that has overtaken its study's answer. The cloud sends it again."""
    key = notice.case
    with database.transaction() as db:
        query = "SELECT result, notice, sharp FROM studies WHERE key = ?"
        if not (study := db.execute(query, [key]).fetchone()):
            return _receipt(notice, "unknown_case")
        stored, last_number, sharp = study
        if stored is None:
            return None
        can_send = pictures and sharp is not None
        fault: Fault | None = "no_picture" if notice.wants_picture and not can_send else None
        if notice.number <= last_number:
            return _receipt(notice, fault)

        db.execute("UPDATE studies SET notice = ? WHERE key = ?", [notice.number, key])
        query = "SELECT 1 FROM messages WHERE key = ? AND lane = ?"
        is_sending = db.execute(query, [key, Lane.SHARP]).fetchone()
        if notice.wants_picture and can_send and not is_sending:
            enqueue_picture(db, key, Lane.SHARP, sharp)
        result = Result.model_validate_json(stored)
        if notice.verdict and notice.verdict != result.verdict:
            text = result.with_verdict(notice.verdict).model_dump_json()
            age = database.age
            told = f"key = ?1 AND {STATUS} = 'ok'"
            db.execute("UPDATE studies SET result = ?2, age = ?3 WHERE key = ?1", [key, text, age])
            db.execute(f"UPDATE files SET result = ?2, written = 0 WHERE {told}", [key, text])
            changes = f"result = ?2, judged = ?3, {REPORT_AGAIN}"
            db.execute(f"UPDATE visits SET {changes} WHERE {told}", [key, text, age])
    return _receipt(notice, fault)


def _receipt(notice: Notice, fault: Fault | None) -> Receipt:
    return Receipt(case=notice.case, number=notice.number, fault=fault)
