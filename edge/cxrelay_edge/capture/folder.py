"""The watched folder. It is polled, as a network share sends no events, and it is never written."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from cxrelay.imaging.folders import walk_entries


class Arrival(NamedTuple):
    path: Path
    name: str  # its result's path, less `.json`
    signature: str | None  # None for a film that came by DICOM, which is whole and stays so
    since: float  # when it last changed, on the monotonic clock

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - self.since

    def looks_unfilled(self) -> bool:
        """Windows gives a copy its full size at once, so a stalled one ends in zeros."""
        try:
            with self.path.open("rb") as file:
                file.seek(file.seek(0, os.SEEK_END) * 9 // 10)
                return not any(part.strip(b"\0") for part in iter(lambda: file.read(1 << 16), b""))
        except OSError:
            return False


class WatchedFolder:
    def __init__(
        self, root: Path, *, results: Path, state: Path, taken: dict[str, str | None]
    ) -> None:
        self.root = root.resolve()
        self.taken = taken  # names and signatures of the files that need no more work
        self.fault: str | None = None  # of the last look
        self._results = f"{results.resolve()}/"
        self._state = os.fspath(state.resolve())
        self._arrivals: dict[str, Arrival] = {}

    def arrivals(self) -> list[Arrival]:
        """The files that are new or have changed, the longest waiting first."""
        arrivals, self.fault = {}, None
        start = len(os.fspath(self.root).rstrip("/")) + 1
        # Or whoever can write to a share could have any folder of this machine sent.
        for entry in walk_entries(self.root, self._note_fault, follow_links=False):
            name = entry.path[start:]
            signature = _signature(entry.path)
            if signature and signature != self.taken.get(name) and not self._is_ours(entry.path):
                seen = self._arrivals.get(name)
                if seen is None or seen.signature != signature:
                    seen = Arrival(Path(entry), name, signature, time.monotonic())
                arrivals[name] = seen
        self._arrivals = arrivals
        return sorted(arrivals.values(), key=lambda arrival: arrival.since)

    def signature(self, name: str) -> str | None:
        return _signature(os.fspath(self.root / name))

    def _is_ours(self, path: str) -> bool:
        is_result = path.endswith(".json") and path.startswith(self._results)
        return is_result or path.rpartition("/")[0] == self._state

    def _note_fault(self, error: OSError) -> None:
        where = "The watched folder" if error.filename == str(self.root) else "A watched subfolder"
        self.fault = f"{where} cannot be read: {error.strerror}. Its films wait until it can."


def _signature(path: str) -> str | None:
    """Changes whenever the file does, even under a copy that keeps its size and date."""
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path would double a scan's time)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
