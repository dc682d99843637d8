"""The device's present faults. It keeps running, and its page and its heartbeat show them."""

import logging
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from threading import Event

from cxrelay.errors import BoardError
from cxrelay.protocol.status import Concern
from cxrelay.runtime.services import Service

log = logging.getLogger(__name__)

RESERVE_MB = 500  # or a tenth of a small disk: room for answers and results while intake waits
RETRY_S = 1.0


class Health:
    def __init__(self, state: Path, min_free_mb: int | None = None) -> None:
        self.unread = 0  # films that have come, and wait to be read
        self.concerns: list[Concern] = []  # of the last check-up
        self._state = state
        self._faults: dict[str, str] = {}
        usual = min(RESERVE_MB, shutil.disk_usage(state).total // 10**7)
        self.reserve_mb = usual if min_free_mb is None else min_free_mb

    @property
    def faults(self) -> list[str]:
        """They name no file, as a file's name often holds a patient's."""
        return list(dict.fromkeys(self._faults.copy().values()))

    @property
    def free_mb(self) -> int:
        return shutil.disk_usage(self._state).free // 10**6

    def report(self, part: str, fault: str | None) -> None:
        """Each change is logged once. None says that the part works."""
        if fault and fault != self._faults.get(part):
            self._faults[part] = fault
            log.error("%s", fault)
        elif not fault and self._faults.pop(part, None) is not None:
            log.info("The fault in %s is over.", part)

    def has_room(self, size: int = 0) -> bool:
        room = self.free_mb - size // 10**6 >= self.reserve_mb
        fault = (
            f"The device's disk is nearly full: it takes no new films until {self.reserve_mb} MB "
            "are free. Nothing is lost; free some space, and it carries on."
        )
        self.report("the disk", None if room else fault)
        return room

    def retrying(self, part: str, step: Callable[[Event], None]) -> Service:
        """A service that repeats the step, and keeps trying if the disk or the board fails."""

        def service(stop: Event) -> None:
            while not stop.is_set():
                try:
                    step(stop)
                except (OSError, sqlite3.OperationalError) as error:
                    cause = error.strerror if isinstance(error, OSError) else error
                    self.report(part, f"The device cannot use its disk: {cause}. Still trying.")
                    stop.wait(RETRY_S)
                except BoardError as error:
                    self.report(part, f"{error} Films wait until then.")
                    stop.wait(RETRY_S)
                else:
                    self.report(part, None)

        return service
