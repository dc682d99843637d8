"""The device runs `doctor` on itself, so that the cloud can show what it finds."""

import time
from collections.abc import Callable, Iterable
from threading import Event, Thread

from cxrelay.protocol.status import Concern
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.health import Health

EVERY_S, WHILE_FAILING_S = 3600, 300
LAST_WAIT_S = 3


def check_up(
    outcomes: Callable[[], Iterable[tuple[str, str, str]]], health: Health, stop: Event
) -> None:
    """One check-up, and the wait for the next."""

    def run() -> None:
        health.concerns = [
            Concern(check=check, level=level, text=text)
            for check, level, text in outcomes()
            if level != "ok"
        ]

    # A share or a PACS can hang it, which must not keep the device from stopping.
    doctor, started = Thread(target=run, daemon=True), time.monotonic()
    doctor.start()
    while not stop.wait(POLL_S):
        is_failing = any(each.level == "fail" for each in health.concerns)
        is_due = time.monotonic() - started > (WHILE_FAILING_S if is_failing else EVERY_S)
        if is_due and not doctor.is_alive():
            return
    doctor.join(LAST_WAIT_S)
