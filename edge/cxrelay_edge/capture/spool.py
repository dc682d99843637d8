"""The spool: films that came by DICOM. Each is on disk before its sender hears of success."""

import hashlib
import math
import re
from collections import deque
from collections.abc import Callable, Container
from pathlib import Path

from cxrelay.runtime.files import exists, make_folder, write_durably
from cxrelay_edge.capture.folder import Arrival

FOLDER = "dicom"  # below the results


class Spool:
    def __init__(self, state: Path, clock: Callable[[], float], taken: Container[str]) -> None:
        """The clock puts films in order, so it must not go back, even over a restart."""
        self.on_arrival: Callable[[], None] = lambda: None
        self._clock = clock
        # Hidden, so that a watched folder that holds the state folder does not take them too.
        self._new, self._taken = state / ".dicom-new", state / ".dicom-taken"
        for folder in (self._new, self._taken):
            make_folder(folder, private=True)
        for draft in self._new.glob(".*"):  # of a write that a kill cut short
            draft.unlink()
        self.waiting = deque(map(_arrival, sorted(self._new.iterdir())))  # the oldest first
        for path in list(self._taken.iterdir()):
            if (name := f"{FOLDER}/{path.name}") not in taken:  # the outbox has lost it
                self.take_again(name)

    def add(self, uid: str, *content: bytes) -> None:
        """Named for its content too, as some machines reuse a UID."""
        name = f"{re.sub('[^0-9.]', '', uid).strip('.')[:64] or 0}-{_digest(content[-1])}"
        path = self._new / f"{self._clock():016.4f}_{name}"
        write_durably(path, *content)
        self.waiting.append(_arrival(path))
        self.on_arrival()

    def mark_taken(self, arrival: Arrival) -> None:
        self.waiting.remove(arrival)
        arrival.path.replace(self._copy(arrival.name))

    def take_again(self, name: str) -> None:
        """Put a film back among those that wait, if the spool has a copy of that name."""
        if name.startswith(f"{FOLDER}/") and exists(copy := self._copy(name)):
            self.waiting.append(_arrival(copy.replace(self._new / f"0_{copy.name}")))

    def discard(self, name: str) -> None:
        if name.startswith(f"{FOLDER}/"):
            self._copy(name).unlink(missing_ok=True)

    def _copy(self, name: str) -> Path:
        return self._taken / Path(name).name


def _arrival(path: Path) -> Arrival:
    return Arrival(path, f"{FOLDER}/{path.name.partition('_')[2]}", None, -math.inf)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
