import pytest

from cxrelay.result import Result
from cxrelay_local.diagnose import describe
from tests.edge import cases
from tests.edge.cases import A, decided


@pytest.mark.parametrize(
    ("scores", "headline", "step"),
    [
        (cases.PASSES, "Nothing suspected", "None, unless the patient has symptoms"),
        (cases.ABNORMAL, "Abnormal film: needs review", "Refer to a clinician"),
        (cases.SPUTUM, "Abnormal film: needs review", "Test sputum for tuberculosis"),
        (cases.URGENT, "Abnormal film, urgent: needs review", "Refer to a clinician at once"),
    ],
)
def test_the_text_gives_the_next_step_and_names_nothing_that_is_not_flagged(scores, headline, step):
    assert describe("a", decided(A, scores)).split("\n    ") == [
        f"a: {headline}",
        f"Next step: {step}",
        "abnormality 12.5%; 700 bytes",
    ]


def test_the_text_gives_a_flagged_findings_score_and_a_refusals_reason():
    assert "pneumonia 90.0%, abnormality" in describe("a", decided(A, cases.FLAGGED))
    assert describe("a", Result.refusal("A leg.")).endswith(
        "A leg.\n    Next step: Take or send the film again"
    )
