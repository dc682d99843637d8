"""What a case's page claims of a verdict is no more than its device has confirmed."""

import pytest

from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.protocol import vocabulary
from cxrelay.protocol.notices import Receipt
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.fleet import devices
from tests.stores import add, judge

CLAIMS = SENT, HAS_IT, NAMELESS, UNKNOWN, MAY_FORGET = (
    "On its way",
    "device has it",
    "no longer has the patient's name",
    "no longer knows",
    "a patient whom it has forgotten",
)


@pytest.mark.parametrize(
    ("receipt", "is_older", "claims"),
    [
        (None, False, {SENT}),
        ({}, False, {HAS_IT}),
        ({"nameless": True}, False, {HAS_IT, NAMELESS}),
        ({"fault": "unknown_case"}, False, {UNKNOWN}),
        ({}, True, {HAS_IT, MAY_FORGET}),
    ],
)
def test_a_clinician_is_told_to_phone_unless_the_clinic_can_find_the_patient(
    site, store, receipt, is_older, claims
):
    case, reads = add(store, "normal"), 1 if is_older else vocabulary.latest()
    beat = made_up_heartbeat().model_copy(update={"reads": reads})
    devices.note_status(store, case.address, beat)
    judge(store, case, ["tuberculosis"], "A cavity")
    if receipt is not None:
        number = notices.pending(store, case).number
        notices.confirm(store, case.address, Receipt(case=case.key, number=number, **receipt))
    page = site.browser(site.user()).get(f"/cases/{case.id}").text
    assert {words for words in CLAIMS if words in page} == claims
    assert ("hone the clinic" in page) == bool(claims - {SENT, HAS_IT})
