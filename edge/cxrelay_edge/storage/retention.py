"""Erasing what the device need keep no longer."""

from threading import Event

from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.register import Register

TIDY_S = 60


def tidy(
    database: Database, register: Register, spool: Spool, keep_days: float, stop: Event
) -> None:
    while not stop.is_set() and (visits := register.expired(keep_days)):
        for visit in visits:  # the copies first: that frees the room that a full disk needs
            spool.discard(visit.name)
        register.forget(visits)
    database.save_age()
    stop.wait(TIDY_S)
