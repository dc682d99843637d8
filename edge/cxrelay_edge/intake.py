"""Intake: analyses each film that arrives, adds it to the outbox, and writes the result files.

One thread does all this, so a result can never be written for a file that was replaced meanwhile.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event

from pydicom.uid import generate_uid

from cxrelay.errors import RefusedError
from cxrelay.result import Result, short_code
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.capture.folder import Arrival, WatchedFolder
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health
from cxrelay_edge.results.files import ResultFiles
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # a file is read once it has not changed for this long
PATIENCE_S = 3.0  # and refused only after this long, in case its copy has just stalled
SCAN_SHARE = 0.1  # of the time at most, however many files the folder holds
PROVISIONAL_AFTER_S = 5.0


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
    _maybe_incomplete: set[Arrival] = field(default_factory=set)
    _started: float = field(default_factory=time.monotonic)

    def step(self, stop: Event) -> None:
        """Look for new films, and work on them until it is time to look again."""
        self._take_held_films_again()
        started = time.monotonic()
        arrivals = self.folder.arrivals()
        self.health.report("the watched folder", self.folder.fault)
        self._maybe_incomplete.intersection_update(arrivals)
        for arrival in arrivals:  # what was said of an earlier file of this name is void
            self.results.withdraw(arrival.name)
        look_at = time.monotonic() + max(POLL_S, (time.monotonic() - started) / SCAN_SHARE)

        settled = filter(self._is_due, arrivals)
        while not stop.is_set() and (left := look_at - time.monotonic()) > 0:
            self.wake_up.clear()
            # After a restart, the cloud gets its few seconds again.
            if time.monotonic() - self._started > PROVISIONAL_AFTER_S:
                self.outbox.show_provisional(PROVISIONAL_AFTER_S)
            more = self.results.write_some()
            if self.health.has_room() and (next_up := self._received() or next(settled, None)):
                self._take(next_up)
            elif not more:
                self.wake_up.wait(min(left, POLL_S))

    def _take_held_films_again(self) -> None:
        """After a change of bundle, a case keeps its old features unless the cloud holds them."""
        for name in self.outbox.files.held_on_another_stem(self.analyse.stem_id):
            self.folder.taken.pop(name, None)
            self.spool.take_again(name)

    def _received(self) -> Arrival | None:
        """These wait for no look at the folder, which can be slow."""
        return self.spool.waiting[0] if self.spool.waiting else None

    def _is_due(self, arrival: Arrival) -> bool:
        return arrival.quiet_for >= (PATIENCE_S if arrival in self._maybe_incomplete else SETTLE_S)

    def _take(self, arrival: Arrival) -> None:
        _, name, signature, _ = arrival
        is_final = arrival.quiet_for >= PATIENCE_S
        if not is_final and arrival.looks_unfilled():
            self._maybe_incomplete.add(arrival)
            return
        identity, analysis = self.analyse(arrival)
        if signature and self.folder.signature(name) != signature:
            return  # it changed under us, or its share went away; it comes round again
        file = SourceFile(name, signature, identity)
        if not isinstance(analysis, RefusedError):
            self.outbox.add_film(_in_a_study(file, analysis.features.case), analysis)
            self.on_case()
        elif is_final:
            self.outbox.add_refusal(file, Result.refusal(str(analysis)))
        else:
            self._maybe_incomplete.add(arrival)
            return
        if signature:
            self.folder.taken[name] = signature
        else:
            self.spool.mark_taken(arrival)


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
