"""Intake: analyses each film that arrives, adds it to the outbox, and writes the result files.

One thread does all this, so a result can never be written for a file that was replaced meanwhile.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event

from pydicom.uid import generate_uid

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import MIN_SIDE
from cxrelay.imaging.reading import read_film
from cxrelay.result import Result, short_code
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.analysis.analyser import Analyser, Analysis
from cxrelay_edge.capture.folder import Arrival, WatchedFolder
from cxrelay_edge.capture.local_copy import LocalCopy
from cxrelay_edge.capture.share import NoAnswerError
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.capture.tear import is_torn
from cxrelay_edge.health import Health
from cxrelay_edge.results.files import ResultFiles
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # a file is read once it has not changed for this long
PATIENCE_S = 3.0  # and refused only after this long, in case its copy has just stalled
UNFILLED_S = 30.0  # the same for one that ends in zeros, as a few whole films do too
SCAN_SHARE = 0.1  # of the time at most, however many files the folder holds
PROVISIONAL_AFTER_S = 5.0
TORN = (
    "The film stops part of the way down, as when its copy has stalled. Copy it again. If it is "
    "whole, send it by DICOM."
)


@dataclass
class Intake:
    folder: WatchedFolder
    spool: Spool
    analyse: Analyser
    outbox: Outbox
    results: ResultFiles
    health: Health
    on_case: Callable[[], None]
    wake_up: Event = field(default_factory=Event)  # set when a result or a DICOM film comes
    _arrivals: list[Arrival] = field(default_factory=list)  # as of the last look
    _patience: dict[Arrival, float] = field(default_factory=dict)  # for what may be incomplete
    _started: float = field(default_factory=time.monotonic)

    def step(self, stop: Event) -> None:
        """Look for new films, and work on them until it is time to look again."""
        self._take_held_films_again()
        started = time.monotonic()
        self._look()
        look_at = time.monotonic() + max(POLL_S, (time.monotonic() - started) / SCAN_SHARE)

        settled = filter(self._is_due, self._arrivals)
        while not stop.is_set() and (left := look_at - time.monotonic()) > 0:
            self.wake_up.clear()
            # After a restart, the cloud gets its few seconds again.
            if time.monotonic() - self._started > PROVISIONAL_AFTER_S:
                self.outbox.show_provisional(PROVISIONAL_AFTER_S)
            more = self.results.write_some()
            if self.health.has_room() and (next_up := self._received() or next(settled, None)):
                (self._take_watched if next_up.signature else self._take_received)(next_up)
            elif not more:
                self.wake_up.wait(min(left, POLL_S))

    def _look(self) -> None:
        with suppress(NoAnswerError):
            self._arrivals = self.folder.look()
        taken = self.folder.taken  # a slow look can be older than this
        self._arrivals = [it for it in self._arrivals if taken.get(it.name) != it.signature]
        self._patience = {it: self._patience[it] for it in self._arrivals if it in self._patience}
        self.health.unread = len(self._arrivals) + len(self.spool.waiting)
        self.health.report("the watched folder", self.folder.fault)
        self.results.withdraw(self._arrivals)

    def _take_held_films_again(self) -> None:
        """After a change of bundle, a case keeps its old features unless the cloud holds them."""
        for name in self.outbox.files.held_on_another_stem(self.analyse.stem_id):
            self.folder.taken.pop(name, None)
            self.spool.take_again(name)

    def _received(self) -> Arrival | None:
        """These wait for no look at the folder, which can be slow."""
        return self.spool.waiting[0] if self.spool.waiting else None

    def _is_due(self, arrival: Arrival) -> bool:
        is_settled = arrival.quiet_for >= self._patience.get(arrival, SETTLE_S)
        return is_settled and not self.results.holds_up(arrival)

    def _take_received(self, arrival: Arrival) -> None:
        self.results.recall(arrival.name)
        self._add(*self._analyse(SourceFile(arrival.name, None, {}), arrival))
        self.spool.mark_taken(arrival)

    def _take_watched(self, arrival: Arrival) -> None:
        """One that does not answer, changes under us or may be incomplete comes round again."""
        name, signature = arrival.name, arrival.signature
        file = SourceFile(name, signature, {}, arrival.is_backlog)
        with suppress(NoAnswerError):
            try:
                copy = self.folder.copy(arrival)
            except RefusedError as refusal:
                analysis: Analysis | RefusedError = refusal.with_traceback(None)
            else:
                with copy.file:
                    if copy.looks_unfilled and self._waits(arrival, UNFILLED_S):
                        return
                    file, analysis = self._read(file, arrival, copy)
            if isinstance(analysis, RefusedError) and self._waits(arrival, PATIENCE_S):
                return
            if self.folder.signature(name) == signature:
                self._add(file, analysis)
                self.folder.taken[name] = signature

    def _read(
        self, file: SourceFile, arrival: Arrival, copy: LocalCopy
    ) -> tuple[SourceFile, Analysis | RefusedError]:
        file, analysis = self._analyse(file, arrival._replace(path=copy.path))
        if copy.zeros >= MIN_SIDE and isinstance(analysis, Analysis):  # at least a row
            analysis = RefusedError(TORN) if is_torn(read_film(copy.path).pixels) else analysis
        if copy.zeros or isinstance(analysis, RefusedError):
            file = file._replace(beginning=copy.beginning())
        earlier = self.outbox.exams.beginning_of(file.name)
        completes = earlier is not None and copy.starts_with(earlier)
        return file._replace(completes=completes), analysis

    def _analyse(
        self, file: SourceFile, arrival: Arrival
    ) -> tuple[SourceFile, Analysis | RefusedError]:
        identity, analysis = self.analyse(arrival)
        file = file._replace(identity=identity)
        if isinstance(analysis, Analysis):
            analysis = self.outbox.former_keys.under_another_id(file, arrival.path, analysis)
        return file, analysis

    def _waits(self, arrival: Arrival, seconds: float) -> bool:
        self._patience[arrival] = seconds
        return arrival.quiet_for < seconds

    def _add(self, file: SourceFile, analysis: Analysis | RefusedError) -> None:
        if isinstance(analysis, RefusedError):
            self.outbox.add_refusal(file, Result.refusal(str(analysis)))
        else:
            self.outbox.add_film(_in_a_study(file, analysis.features.case), analysis)
            self.on_case()


def _in_a_study(file: SourceFile, case: str) -> SourceFile:
    """A report to a PACS needs a study, so a DICOM film that names none gets one of its own."""
    if not file.identity or "StudyInstanceUID" in file.identity:
        return file
    log.warning(
        "Case %s has no Study Instance UID. Any report to a PACS goes into a study of its own.",
        short_code(case),
    )
    study = generate_uid(entropy_srcs=[case, file.identity.get("SOPInstanceUID", "")])
    return file._replace(identity=file.identity | {"StudyInstanceUID": study})
