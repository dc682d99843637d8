"""Result files: one for each film, at the film's own path below the results folder."""

import hashlib
import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from cxrelay.next_step import next_step_words
from cxrelay.result import short_code
from cxrelay.runtime.files import write_durably
from cxrelay_edge.capture.folder import WatchedFolder
from cxrelay_edge.capture.share import NoAnswerError, Share
from cxrelay_edge.health import Health
from cxrelay_edge.results.folder import ResultsFolder
from cxrelay_edge.storage.database import BATCH
from cxrelay_edge.storage.file_index import FileIndex, UnwrittenResult

log = logging.getLogger(__name__)

MAX_NAME_BYTES = 255
SUFFIX = ".json"


class ResultFiles:
    def __init__(
        self, results: ResultsFolder, folder: WatchedFolder, index: FileIndex, health: Health
    ) -> None:
        self._results = results
        self._share = Share(at_once=1)  # so that a late write cannot undo a newer one
        self._folder = folder
        self._index = index
        self._health = health
        self._after = 0  # so that files which cannot be written do not hold up the rest
        self._fault: str | None = None
        self._withdrawn: set[str] = set()
        with suppress(OSError):  # the first result that is due will report it
            self._share.ask("start", results.require)

    def withdraw(self, names: list[str]) -> None:
        """Delete the results of these files, which wait to be read."""
        self._withdrawn.intersection_update(names)
        if due := frozenset(names) - self._withdrawn:
            with suppress(OSError):
                self._share.ask(object(), partial(self._delete, due))

    def _delete(self, names: frozenset[str]) -> None:
        for name in names:
            with suppress(OSError):
                result_path(self._results.root, name).unlink()
            self._withdrawn.add(name)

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
        try:
            # A file that has been moved away still gets its result; one that was replaced does not.
            if signature and self._folder.signature(name) not in (signature, None):
                return True
            self._share.ask((file.id, file.as_stored), partial(self._save, file))
        except OSError as error:
            if self._share.is_hung or not isinstance(error, NoAnswerError):  # or it is only slow
                self._fault = f"A result cannot be written yet: {error.strerror}."
            return False
        # File names often hold a patient's, so the log gives none.
        subject = f"Case {short_code(result.case)}" if result.case else "A file"
        log.info("%s: %s. Next step: %s.", subject, result.marked_headline, next_step_words(result))
        return True

    def _save(self, file: UnwrittenResult) -> None:
        self._results.require()
        self._withdrawn.discard(file.name)
        content = f"{file.result.json_for(file.name)}\n".encode()
        write_durably(result_path(self._results.root, file.name), content)


def result_path(results: Path, name: str) -> Path:
    """A name with no room for the suffix is cut, and ends in a hash of the whole."""
    path = results / f"{name}{SUFFIX}"
    if len(whole := os.fsencode(path.name)) <= MAX_NAME_BYTES:
        return path
    end = f"-{hashlib.sha256(whole).hexdigest()[:12]}{SUFFIX}"
    return path.with_name(whole[: MAX_NAME_BYTES - len(end)].decode(errors="ignore") + end)
