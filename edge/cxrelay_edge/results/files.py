"""Result files: one for each film, at the film's own path below the results folder."""

import contextlib
import logging
from pathlib import Path

from cxrelay.next_step import next_step_words
from cxrelay.result import short_code
from cxrelay.runtime.files import write_durably
from cxrelay_edge.capture.folder import WatchedFolder
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import BATCH
from cxrelay_edge.storage.file_index import FileIndex, UnwrittenResult

log = logging.getLogger(__name__)


class ResultFiles:
    def __init__(self, root: Path, folder: WatchedFolder, index: FileIndex, health: Health) -> None:
        self._root = root
        self._folder = folder
        self._index = index
        self._health = health
        self._after = 0  # so that files which cannot be written do not hold up the rest
        self._fault: str | None = None

    def withdraw(self, name: str) -> None:
        with contextlib.suppress(OSError):
            result_path(self._root, name).unlink()

    def write_some(self) -> bool:
        """Whether more are waiting."""
        due = self._index.unwritten(self._after)
        self._index.mark_written([file for file in due if self._write(file)])
        self._after = due[-1].id if len(due) == BATCH else 0
        if not self._after:
            self._health.report("the results folder", self._fault)
            self._fault = None
        return bool(self._after)

    def _write(self, file: UnwrittenResult) -> bool:
        _, name, signature, result, _ = file
        # A file that has been moved away still gets its result; one that was replaced does not.
        if signature and self._folder.signature(name) not in (signature, None):
            return True
        try:
            write_durably(result_path(self._root, name), f"{result.json_for(name)}\n".encode())
        except OSError as error:
            self._fault = f"A result cannot be written yet: {error.strerror}."
            return False
        # File names often hold a patient's, so the log gives none.
        subject = f"Case {short_code(result.case)}" if result.case else "A file"
        log.info("%s: %s. Next step: %s.", subject, result.marked_headline, next_step_words(result))
        return True


def result_path(results: Path, name: str) -> Path:
    return results / f"{name}.json"
