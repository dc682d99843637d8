"""The watched folder. It is polled, as a network share sends no events, and it is never written."""

import logging
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.imaging.folders import walk_entries
from cxrelay.runtime.files import make_folder
from cxrelay_edge.capture.local_copy import LocalCopy, copy_file
from cxrelay_edge.capture.share import NoAnswerError, Share

log = logging.getLogger(__name__)

CALLS_AT_ONCE = 8  # so many files can hang before the others have to wait
HUNG = "The watched folder, or a file in it, does not answer. Its films wait until it does."


class Arrival(NamedTuple):
    path: Path
    name: str  # its result's path, less `.json`
    signature: str | None  # None for a film that came by DICOM, which is whole and stays so
    since: float  # when it last changed, on the monotonic clock
    is_backlog: bool = False  # it was there when the device started

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - self.since

    @property
    def changed_ns(self) -> int:
        """When a watched file last changed, by its own folder's clock."""
        return int((self.signature or "0").split()[-1])


class WatchedFolder:
    def __init__(
        self, root: Path, *, results: Path, state: Path, taken: dict[str, str | None]
    ) -> None:
        self.root = root.absolute()
        self.taken = taken  # names and signatures of the files that need no more work
        self._fault: str | None = None  # of the last look
        self._results = f"{results.absolute()}/"
        self._state = os.fspath(state.resolve())
        self._arrivals: dict[str, Arrival] = {}
        self._is_first_look = True
        # Apart, so that slow copies never keep the device from looking.
        self._share, self._copying = Share(CALLS_AT_ONCE), Share(CALLS_AT_ONCE)
        self._copies = state / ".copies"
        make_folder(self._copies, private=True)
        for left_by_a_kill in self._copies.iterdir():
            left_by_a_kill.unlink()
        # Either folder can be a share that hangs at the start. These then end when it answers.
        for work in (self._open, partial(self._locate_results, results)):
            with suppress(NoAnswerError):
                Share(at_once=1).ask("start", work)

    def _open(self) -> None:
        self.root = self.root.resolve()
        if os.fspath(self.root) == self._state:
            raise CxrelayError(f"{self.root} cannot be both the state and the watched folder.")
        with suppress(OSError):  # a share may be away. A look says so, and waits for it
            self.root.mkdir(parents=True)
            log.info("Made the folder %s, which was not there.", self.root)

    def _locate_results(self, results: Path) -> None:
        self._results = f"{results.resolve()}/"

    @property
    def fault(self) -> str | None:
        return HUNG if self._share.is_hung or self._copying.is_hung else self._fault

    # These three raise `NoAnswerError` rather than hang.

    def look(self) -> list[Arrival]:
        return self._share.ask("look", self.arrivals)

    def signature(self, name: str) -> str | None:
        return self._share.ask(("signature", name), partial(_signature, f"{self.root}/{name}"))

    def copy(self, arrival: Arrival) -> LocalCopy:
        on_progress = partial(self._copying.note_progress, arrival)
        work = partial(copy_file, arrival.path, self._copies, on_progress)
        return self._copying.ask(arrival, work)

    def arrivals(self) -> list[Arrival]:
        """The files that are new or have changed, the longest waiting first, the backlog last."""
        root, arrivals, errors = self.root, {}, list[OSError]()
        start = len(os.fspath(root).rstrip("/")) + 1
        # Or whoever can write to a share could have any folder of this machine sent.
        for entry in walk_entries(root, errors.append, follow_links=False):
            self._share.note_progress("look")
            name = entry.path[start:]
            signature = _signature(entry.path)
            if signature and signature != self.taken.get(name) and not self._is_ours(entry.path):
                seen = self._arrivals.get(name)
                if seen is None or seen.signature != signature:
                    now = time.monotonic()
                    seen = Arrival(Path(entry), name, signature, now, self._is_first_look)
                arrivals[name] = seen
        self._arrivals = arrivals
        self._fault = self._words_for(errors[-1]) if errors else None
        self._is_first_look &= bool(errors) and not arrivals  # a share may come late
        return sorted(arrivals.values(), key=lambda arrival: (arrival.is_backlog, arrival.since))

    def _is_ours(self, path: str) -> bool:
        is_result = path.endswith(".json") and path.startswith(self._results)
        return is_result or path.rpartition("/")[0] == self._state

    def _words_for(self, error: OSError) -> str:
        where = "The watched folder" if error.filename == str(self.root) else "A watched subfolder"
        return f"{where} cannot be read: {error.strerror}. Its films wait until it can."


def _signature(path: str) -> str | None:
    """Changes whenever the file does, even under a copy that keeps its size and date."""
    try:
        status = os.lstat(path)  # a Path would double a scan's time
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
