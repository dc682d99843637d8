"""What follows in the cloud when a device says that a case's film has come again, corrected."""

from dataclasses import replace

import sqlalchemy as sa

from cxrelay.labs import positives
from cxrelay.protocol.follow_ups import FollowUp, StepKind
from cxrelay.protocol.messages import Features
from cxrelay.protocol.topics import Address, Identity
from cxrelay_cloud.store import ConflictError, Store, cases
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import Case, Details, State
from cxrelay_cloud.store.clinical import notices, reviews
from cxrelay_cloud.store.database import schema

INCOMPLETE = "The device had read an incomplete copy. The whole film is another case."


def apply(store: Store, address: Address, told: FollowUp) -> bool:
    """Call it before the steps are filed. Gives False if another change came between."""
    if not (corrections := [step for step in told.steps if step.kind.is_correction]):
        return True
    identity = Identity(address, told.case)
    for step in corrections:
        for details in cases.details(store, [*cases.find(store, [identity]).values()]):
            if not _is_filed(store, details.case, step.id):
                try:
                    _EFFECTS[step.kind](store, details)
                except ConflictError:
                    return False
    return True


def _is_filed(store: Store, case: Case, step_id: str) -> bool:
    query = schema.steps.select().filter_by(case_id=case.id, step_id=step_id)
    with store.reading() as db:
        return db.execute(query).first() is not None


def _alert_if_positive(store: Store, details: Details) -> None:
    """The specimen may be that of the person whose details the film had at first."""
    if positives(details.labs):
        with store.writing() as db:
            reviews.advance(db, details.case, {"is_alert": True})


def _send_to_review(store: Store, details: Details) -> None:
    def mend_message(db: sa.Connection, case: Case) -> None:
        """So that a rescore knows the age too."""
        if message := store.blobs.get(blob := case_blob("features", *case.identity)):
            store.blobs.put(blob, replace(Features.unpack(message), under_15=True).pack())
        if case.is_quietly_confirmed:  # the clinic now waits for this verdict
            notices.post(db, case)

    before = details.diagnosis
    after = replace(before, result=before.result.for_a_child())
    if after.result is not before.result and not cases.revise(
        store, {details.case: after}, mend_message
    ):
        raise ConflictError("The case has changed.")


def _withdraw(store: Store, details: Details) -> None:
    if (case := details.case).state is not State.WITHDRAWN:
        change = reviews.Withdrawal(revision=case.revision, note=INCOMPLETE)
        reviews.withdraw(store, case, f"Device {case.address.device}", change)


_EFFECTS = {
    StepKind.CORRECTED: _alert_if_positive,
    StepKind.CHILD: _send_to_review,
    StepKind.INCOMPLETE: _withdraw,
}
