from datetime import UTC, datetime

import pytest

from cxrelay.next_step import URGENT_WORDS, WORDS, next_step_words
from cxrelay.result import NextStep, Result, Review, Verdict


def test_every_next_step_has_words():
    assert WORDS.keys() == set(NextStep)


@pytest.mark.parametrize(
    ("reason", "outcome", "findings", "words"),
    [
        (Review.URGENT, "confirmed", ["other"], URGENT_WORDS),
        (Review.URGENT, "overruled", ["effusion"], WORDS[NextStep.CLINICIAN]),
        (Review.URGENT, "overruled", [], WORDS[NextStep.NONE]),
        (Review.URGENT, "withdrawn", [], WORDS[NextStep.REPEAT_FILM]),
        (Review.ABNORMAL, "overruled", ["pneumothorax"], URGENT_WORDS),
        (
            Review.ABNORMAL,
            "overruled",
            ["tuberculosis", "pneumothorax"],
            f"{URGENT_WORDS}; test sputum for tuberculosis",
        ),
    ],
)
def test_a_verdict_decides_whether_a_case_is_urgent(reason, outcome, findings, words):
    texts = dict.fromkeys(("headline", "model_headline", "note", "by"), "")
    verdict = Verdict(outcome=outcome, label=None, findings=findings, at=datetime.now(UTC), **texts)
    result = Result(case=None, status="ok", headline="", review_reasons=[reason])
    assert next_step_words(result.with_verdict(verdict)) == words
