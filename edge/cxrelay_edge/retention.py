"""Retention: erases the films, pictures and names that the device need not keep any longer."""

from threading import Event

from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage.database import DAY_S, Database
from cxrelay_edge.storage.exam_log import ExamLog

INTERVAL_S = 60


def erase_expired(
    database: Database, spool: Spool, keep_days: float, keep_open_days: float, stop: Event
) -> None:
    """A patient whom the clinic may yet have to find keeps their name, and nothing else, longer."""
    log, after = ExamLog(database), 0
    while not stop.is_set() and (exams := log.expired(keep_days, after)):
        oldest = database.age - keep_open_days * DAY_S
        whole = [exam for exam in exams if not exam.is_name_only]
        for exam in whole:  # the films first: that frees the room that a full disk needs
            spool.discard(exam.name)
        if whole:
            log.keep_only_names(whole)
        if closed := [exam for exam in exams if exam.age < oldest or not exam.is_open]:
            log.erase(closed)
        after = exams[-1].id
    database.save_age()
    stop.wait(INTERVAL_S)
