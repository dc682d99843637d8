"""Takes each file that arrives into the outbox, and writes each result that comes back.

One thread does both, so a result can never be written for a file that was replaced meanwhile.
"""

import contextlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event

from cxrelay.errors import RefusedError
from cxrelay.files import write_durably
from cxrelay.film import read_film
from cxrelay.result import Result, short_code
from cxrelay.services import POLL_S
from cxrelay_edge.encoder import Encoder
from cxrelay_edge.folder import Arrival, WatchedFolder
from cxrelay_edge.outbox import Outbox
from cxrelay_edge.picture import PictureMaker

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # a file is read once it has not changed for this long
PATIENCE_S = 3.0  # and refused only after this long, in case its copy has just stalled
SCAN_SHARE = 0.1  # of the time at most, however many files the folder holds


class Intake:
    def __init__(
        self,
        folder: WatchedFolder,
        results: Path,
        encoder: Encoder,
        outbox: Outbox,
        on_study: Callable[[], None],
    ) -> None:
        self.answered = Event()
        self._folder = folder
        self._results = results
        self._encoder = encoder
        self._make_picture = PictureMaker(encoder.bundle)
        self._outbox = outbox
        self._on_study = on_study
        self._doubtful: set[Arrival] = set()
        self._unwritable: set[str] = set()

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            started = time.monotonic()
            arrivals = self._folder.arrivals()
            self._doubtful.intersection_update(arrivals)
            for arrival in arrivals:  # what was said of an earlier file of this name is void
                with contextlib.suppress(OSError):
                    result_path(self._results, arrival.name).unlink()
            scan_at = time.monotonic() + max(POLL_S, (time.monotonic() - started) / SCAN_SHARE)

            settled = (arrival for arrival in arrivals if self._is_due(arrival))
            while not stop.is_set() and (left := scan_at - time.monotonic()) > 0:
                if next_up := next(settled, None):
                    self._take(next_up)
                else:
                    self.answered.wait(min(left, POLL_S))
                self.answered.clear()
                self._write_results()

    def _is_due(self, arrival: Arrival) -> bool:
        return arrival.quiet_for >= (PATIENCE_S if arrival in self._doubtful else SETTLE_S)

    def _take(self, arrival: Arrival) -> None:
        name, signature, _ = arrival
        try:
            film = read_film(self._folder.root / name)
            if self._folder.signature(name) != signature:
                return  # it changed under us, and comes round again
            frame = self._encoder.frame(film)
        except RefusedError as refusal:
            if arrival.quiet_for < PATIENCE_S:
                self._doubtful.add(arrival)
                return
            self._outbox.add_refusal(name, signature, Result.refusal(str(refusal)))
        else:
            features = self._encoder.encode(film, frame, self._outbox.secret)
            # The picture is made now, as the file may be gone by the time it is wanted.
            self._outbox.add_study(name, signature, features, self._make_picture(frame))
            self._on_study()
        self._folder.taken[name] = signature

    def _write_results(self) -> None:
        for name, signature, result in self._outbox.unwritten():
            # A file that has been moved away still gets its result; one that was replaced does not.
            if self._folder.signature(name) in (signature, None):
                try:
                    write_durably(
                        result_path(self._results, name), f"{result.json_for(name)}\n".encode()
                    )
                except OSError as error:
                    if name not in self._unwritable:
                        log.error("A result cannot be written yet: %s.", error.strerror)
                    self._unwritable.add(name)
                    continue
                # File names often hold a patient's, so the log gives none.
                subject = f"Case {short_code(result.case)}" if result.case else "A file"
                log.info("%s: %s.", subject, result.headline)
            self._outbox.mark_written(name)
            self._unwritable.discard(name)


def result_path(results: Path, name: str) -> Path:
    return results / f"{name}.json"
