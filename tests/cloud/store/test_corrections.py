from cxrelay.imaging.framing import WHOLE
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.protocol.messages import Features
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import Rank, State
from cxrelay_cloud.store.clinical import follow_ups
from tests.stores import add, add_lab, follow_up, judge, now


def test_a_case_corrected_to_a_childs_goes_to_review_and_a_rescore_knows_why(store):
    blob = case_blob("features", *(case := add(store, "normal")).identity)
    store.blobs.put(blob, Features(case.key, b"stem-one", WHOLE, b"coded").pack())
    follow_up(store, case, StepKind.CORRECTED, StepKind.CHILD)
    details = now(store, case)
    assert (details.case.rank, details.standing.review_reasons) == (Rank.DOUBTFUL, ("under_15",))
    assert Features.unpack(store.blobs.get(blob)).under_15


def test_an_incomplete_films_case_is_withdrawn(store):
    follow_up(store, case := add(store), StepKind.INCOMPLETE)
    assert now(store, case).case.state is State.WITHDRAWN


def test_a_correction_raises_a_positive_lab_result_again_but_only_once(store):
    add_lab(store, case := add(store), "tuberculosis", True)
    judge(store, case, "tuberculosis")
    told = follow_up(store, case, StepKind.CORRECTED)
    assert now(store, case).case.is_alert
    judge(store, case, "tuberculosis")
    follow_ups.file(store, case.address, told)
    assert not now(store, case).case.is_alert
