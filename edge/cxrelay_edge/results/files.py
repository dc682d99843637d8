"""Result files: one for each film, at the film's own path below the results folder."""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path

from cxrelay.next_step import next_step_words
from cxrelay.result import short_code
from cxrelay.runtime.files import write_durably
from cxrelay_edge.capture import spool
from cxrelay_edge.capture.folder import Arrival, WatchedFolder
from cxrelay_edge.capture.share import NoAnswerError, Share
from cxrelay_edge.health import Health
from cxrelay_edge.results.folder import ResultsFolder
from cxrelay_edge.storage.database import BATCH
from cxrelay_edge.storage.file_index import UnwrittenResult, erased
from cxrelay_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)

MAX_NAME_BYTES = 255
SUFFIX = ".json"
HUNG = "The results folder does not answer. Result files wait until it does."


class ResultFiles:
    def __init__(
        self, results: ResultsFolder, folder: WatchedFolder, outbox: Outbox, health: Health
    ) -> None:
        self._results = results
        self._share = Share(at_once=1)  # so that a late write cannot undo a newer one
        self._folder = folder
        self._index, self._former_keys = outbox.files, outbox.former_keys
        self._health = health
        self._after = 0  # so that files which cannot be written do not hold up the rest
        self._fault: str | None = None
        self._withdrawn: set[str] = set()
        self._has_secret = False
        self._may_hold_keys = not any(folder.taken.values())  # as after the outbox is lost
        with suppress(OSError):  # the first result that is due will report it
            self._share.ask("start", self._open)

    def _open(self) -> None:
        self._results.require()
        if not self._has_secret:
            self._former_keys.copy_secret(self._results.root)
            self._has_secret = True

    def recall(self, name: str) -> None:
        """Note the key in the result file of a film that came by DICOM, if it has come before."""
        with suppress(OSError):
            self._share.ask(object(), partial(self._former_keys.read_from, self._paths([name])))

    def holds_up(self, arrival: Arrival) -> bool:
        """Whether its result file, which is yet to be read, may have the only copy of its key."""
        return self._may_hold_keys and arrival.is_backlog and arrival.name not in self._withdrawn

    def withdraw(self, arrivals: list[Arrival]) -> None:
        """Delete what was said of earlier files of these names. The keys in it are kept."""
        self._withdrawn.intersection_update(each.name for each in arrivals)
        if due := frozenset(each for each in arrivals if each.name not in self._withdrawn):
            with suppress(OSError):
                self._share.ask(due, partial(self._delete, due))

    def _delete(self, arrivals: frozenset[Arrival]) -> None:
        for batch in batched(arrivals, BATCH, strict=False):
            self._former_keys.read_from(paths := self._paths(each.name for each in batch))
            for arrival in batch:
                with suppress(OSError):
                    if not self._is_own_result(arrival, paths[arrival.name]):
                        paths[arrival.name].unlink()
                self._withdrawn.add(arrival.name)
                self._share.note_progress(arrivals)

    def _is_own_result(self, arrival: Arrival, path: Path) -> bool:
        """Of a film that the outbox has lost. It stays, as reading them all again takes long."""
        is_lost = arrival.is_backlog and arrival.name not in self._folder.taken
        return is_lost and arrival.changed_ns < path.stat().st_mtime_ns

    def _paths(self, names: Iterable[str]) -> dict[str, Path]:
        return {name: result_path(self._results.root, name) for name in names}

    def write_some(self) -> bool:
        """Whether more are waiting."""
        due = self._index.unwritten(self._after)
        self._index.mark_written([file for file in due if self._write(file)])
        self._after = due[-1].id if len(due) == BATCH else 0
        if not self._after:
            self._health.report("the results folder", HUNG if self._share.is_hung else self._fault)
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
            if not isinstance(error, NoAnswerError):  # which may be only slow
                self._fault = f"A result cannot be written yet: {error.strerror}."
            return False
        # File names often hold a patient's, so the log gives none.
        subject = f"Case {short_code(result.case)}" if result.case else "A file"
        log.info("%s: %s. Next step: %s.", subject, result.marked_headline, next_step_words(result))
        return True

    def _save(self, file: UnwrittenResult) -> None:
        self._open()
        self._withdrawn.discard(file.name)
        if name := self._find(file.name) if file.is_name_erased else file.name:
            content = f"{file.result.json_for(name)}\n".encode()
            write_durably(result_path(self._results.root, name), content)

    def _find(self, erased_name: str) -> str | None:
        """None if the clinic has removed the result file."""
        with suppress(FileNotFoundError):
            for path in (self._results.root / spool.FOLDER).iterdir():
                if erased(name := f"{spool.FOLDER}/{path.stem}") == erased_name:
                    return name
        return None


def result_path(results: Path, name: str) -> Path:
    """A name with no room for the suffix is cut, and ends in a hash of the whole."""
    path = results / f"{name}{SUFFIX}"
    if len(whole := os.fsencode(path.name)) <= MAX_NAME_BYTES:
        return path
    end = f"-{hashlib.sha256(whole).hexdigest()[:12]}{SUFFIX}"
    return path.with_name(whole[: MAX_NAME_BYTES - len(end)].decode(errors="ignore") + end)
