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
from cxrelay.settings.schema import PacsSettings
from cxrelay_edge.health import Health
from cxrelay_edge.results.reports import dicom_objects
from cxrelay_edge.storage.register import Register, Visit

VERIFICATION = uid.UID("1.2.840.10008.1.1")
STORED_AS = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage)
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
LOOK_S, RETRY_S, TIMEOUT_S = 1, 5, 15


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
    label_names: dict[str, str]
    register: Register
    health: Health

    def step(self, stop: Event) -> None:
        """One pass over what is due. A report that the PACS refuses does not hold up the rest."""
        fault, after = None, 0
        try:
            while not stop.is_set() and (visits := self.register.unreported(after)):
                with associate(self.pacs, self.our_title) as association:
                    for visit in visits:
                        fault = self._report(visit, association) or fault
                after = visits[-1].id
        except CxrelayError as error:
            fault = str(error)
        self.health.report("the PACS", fault and f"{fault} Reports wait, and are sent again.")
        stop.wait(RETRY_S if fault else LOOK_S)

    def _report(self, visit: Visit, association: Association) -> str | None:
        """Gives what went wrong, if anything did."""
        assert visit.result
        assert visit.case
        refusals = []
        if film := self.register.film(visit.case):  # none is kept of a study that the cloud refused
            try:
                objects = dicom_objects(
                    visit.identity, visit.result, film, self.label_names, self.device
                )
            except ValueError, TypeError:
                return "A report cannot be made from its image's header."
            refusals = [fault for each in objects if (fault := _store(each, association))]
        if not refusals:
            self.register.mark_reported(visit)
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
