"""Sends each result to the clinic's PACS, again and again until it is stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event

from pydicom import Dataset, uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from cxrelay.errors import CxrelayError
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.settings.schema import PacsSettings
from cxrelay_edge.health import Health
from cxrelay_edge.results.reports import dicom_objects
from cxrelay_edge.storage.exam_log import Exam, ExamLog

VERIFICATION = uid.UID("1.2.840.10008.1.1")
STORED_AS = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage)
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
CHECK_S, RETRY_S, TIMEOUT_S = 1, 5, 15


@contextmanager
def associate(pacs: PacsSettings, our_title: str) -> Iterator[Association]:
    entity = AE(our_title)
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = TIMEOUT_S
    for kind in (VERIFICATION, *STORED_AS):
        entity.add_requested_context(kind, SYNTAXES)
    try:
        association = entity.associate(pacs.host, pacs.port, ae_title=pacs.ae_title)
    except OSError as error:
        raise CxrelayError(f"The PACS's name cannot be looked up: {error.strerror}.") from error
    if not association.is_established:
        if association.rejected_contexts:
            raise CxrelayError("The PACS takes neither structured reports nor secondary captures.")
        fault = "turned the device away" if association.is_rejected else "does not answer"
        raise CxrelayError(f"The PACS {fault}.")
    try:
        yield association
    finally:
        association.release()


@dataclass
class Reporter:
    pacs: PacsSettings
    our_title: str
    device: str
    screen_names: dict[str, str]
    exams: ExamLog
    health: Health

    def step(self, stop: Event) -> None:
        """One pass over what is due. A report that the PACS refuses does not hold up the rest."""
        fault, after = None, 0
        try:
            while not stop.is_set() and (exams := self.exams.unreported(after)):
                with associate(self.pacs, self.our_title) as association:
                    for exam in exams:
                        fault = self._report(exam, association) or fault
                after = exams[-1].id
        except CxrelayError as error:
            fault = str(error)
        self.health.report("the PACS", fault and f"{fault} Reports wait, and are sent again.")
        stop.wait(RETRY_S if fault else CHECK_S)

    def _report(self, exam: Exam, association: Association) -> str | None:
        """Gives what went wrong, if anything did."""
        assert exam.result
        assert exam.case
        refusals = []
        if picture := self.exams.picture(exam.case):  # none if the cloud refused the film
            try:
                objects = dicom_objects(
                    exam.identity,
                    exam.result,
                    picture,
                    self.screen_names,
                    self.device,
                    exam.progress.count(StepKind.CORRECTED),
                )
            except ValueError, TypeError:
                return "A report cannot be made from its film's header."
            refusals = [fault for each in objects if (fault := _store(each, association))]
        if not refusals:
            self.exams.mark_reported(exam)
        return next(iter(refusals), None)


def _store(dataset: Dataset, association: Association) -> str | None:
    kind = dataset.SOPClassUID.name
    try:
        status = association.send_c_store(dataset).get("Status")
    except ValueError:
        return f"The PACS does not take {kind}."
    except RuntimeError:
        status = None
    if status is None:
        raise CxrelayError("The PACS broke off.")
    stored = code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING)
    return None if stored else f"The PACS refused {kind}, with status {status:#06x}."
