from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.protocol.notices import Receipt
from cxrelay.protocol.topics import Identity
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.calibration.spot_checks import SpotChecks
from cxrelay_cloud.store.cases import NewCase, Sampling
from cxrelay_cloud.store.clinical import notices, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from tests.stores import NORTH, add, judge, made_up_bundle, now, with_manifest

KEYS = [f"{number:032x}" for number in range(20_000)]


@pytest.fixture
def spot_check(store):
    identity = Identity(NORTH, "5" * 32)
    diagnosis = made_up_diagnosis(made_up_bundle(), identity.key, "normal")
    new = NewCase(identity, b"features", diagnosis, Sampling(0.02, True))
    cases.add(with_manifest(store, made_up_bundle()), [new])
    return cases.find(store, [identity])[identity]


def test_two_percent_are_drawn_unless_a_site_has_all_read():
    def drawn(**choice):
        draw = SpotChecks(**choice).draw
        return sum(draw(key).is_drawn for key in KEYS) / len(KEYS)

    today = datetime.now(UTC).date()
    assert drawn() == drawn(read_all_until=today - timedelta(2)) == pytest.approx(0.02, abs=0.003)
    assert (drawn(percent=0), drawn(read_all_until=today + timedelta(1))) == (0, 1)


def test_a_spot_check_waits_behind_all_others_that_need_a_clinician(store, spot_check):
    passed, child, flagged = add(store, "normal"), add(store, "normal", under_15=True), add(store)
    queue = worklist.page(store, None, Filter(state="open"), 9, None)
    assert queue == [flagged, child, spot_check, passed]
    assert worklist.waiting(store, None) == 3
    cases.revise(store, {spot_check: now(store, spot_check).diagnosis})
    assert now(store, spot_check).case.rank is spot_check.rank


def test_the_clinic_hears_only_of_an_overrule(store, spot_check):
    for _ in range(2):
        judge(store, spot_check, [])
    asking = notices.pending(store, spot_check)
    assert (asking.wants_picture, asking.verdict) == (True, None)
    notices.confirm(store, NORTH, Receipt(case=asking.case, number=asking.number))
    judge(store, spot_check, [])
    assert notices.pending(store, spot_check) is None
    for found in (["effusion"], []):  # once it has heard, it hears of the way back too
        verdict = judge(store, spot_check, found, "On a second look").verdict
        assert notices.pending(store, spot_check).verdict == verdict
