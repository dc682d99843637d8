"""Retention: erases the films, pictures and names that the device need not keep any longer."""

from threading import Event

from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.exam_log import ExamLog

INTERVAL_S = 60


def erase_expired(database: Database, spool: Spool, keep_days: float, stop: Event) -> None:
    log = ExamLog(database)
    while not stop.is_set() and (exams := log.expired(keep_days)):
        for exam in exams:  # the films first: that frees the room that a full disk needs
            spool.discard(exam.name)
        log.erase(exams)
    database.save_age()
    stop.wait(INTERVAL_S)
