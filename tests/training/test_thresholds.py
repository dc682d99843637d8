import numpy as np
import pytest

from cxrelay.model.decision import high_findings, is_abnormal, needs_sputum_test
from cxrelay.model.scoring import Prediction
from cxrelay_training.thresholds import (
    Evidence,
    ScoredFilm,
    evidence_for_names,
    for_any_site,
    to_name,
)

FINDINGS = ("covid", "pneumonia", "tuberculosis")


def films(label, count, seed, source="", evidence=2):
    rng = np.random.default_rng(seed)
    truth = {each: each == label for each in FINDINGS}

    def score(is_present):
        return rng.beta(evidence, 1) if is_present else rng.beta(1, 8)

    def prediction():
        return Prediction({}, score(label != "normal"), {k: score(v) for k, v in truth.items()})

    return [ScoredFilm(prediction(), label != "normal", truth, source) for _ in range(count)]


def share(holds, known, thresholds):
    return np.mean([bool(holds(film.prediction, thresholds)) for film in known])


def flags(finding):
    return lambda prediction, thresholds: (
        is_abnormal(prediction, thresholds)
        and prediction.findings[finding] >= thresholds.findings[finding]
    )


@pytest.fixture(scope="module")
def held_out():
    labels = "normal", *FINDINGS
    return [film for n, label in enumerate(labels) for film in films(label, 200, n, "a", 8)]


def test_an_unseen_source_that_scores_low_pulls_the_thresholds_down(held_out):
    unseen = films("tuberculosis", 200, 9, "b", evidence=1)
    for holds in (is_abnormal, needs_sputum_test):
        assert share(holds, unseen, for_any_site(held_out, [])) < 0.8
        assert share(holds, unseen, for_any_site(held_out, unseen)) >= 0.9


def test_with_no_unseen_source_the_hardest_one_sets_the_sputum_threshold(held_out):
    hard = films("tuberculosis", 40, 9, "b", evidence=1)
    assert share(needs_sputum_test, hard, for_any_site(held_out + hard, [])) >= 0.9


def test_an_unseen_source_whose_normal_films_score_high_gets_few_false_alarms(held_out):
    normal = [
        film._replace(is_sick=False, findings=dict.fromkeys(FINDINGS, False))
        for film in films("covid", 300, 9, "b", evidence=8)
    ]
    assert share(high_findings, normal, for_any_site(held_out, [])) > 0.5
    thresholds = for_any_site(held_out, normal)
    assert share(high_findings, normal, thresholds) <= 0.05
    assert share(flags("covid"), normal, thresholds) <= 0.08


def test_a_name_needs_a_good_auc_on_enough_cases_of_one_unseen_source():
    unseen = films("normal", 50, 0, "b") + films("normal", 50, 1, "c")
    unseen += films("tuberculosis", 30, 2, "b") + films("covid", 90, 3, "b", evidence=0.2)
    unseen += films("pneumonia", 29, 4, "b") + films("pneumonia", 29, 5, "c")
    assert [each.finding for each in evidence_for_names(unseen) if each.holds] == ["tuberculosis"]


def test_a_name_is_inherited_only_where_no_unseen_source_could_try_it():
    evidence = [
        Evidence("covid", "b", 30, 0.79),
        Evidence("pneumonia", "b", 30, 0.8),
        Evidence("tuberculosis", "b", 29, 0.5),
    ]
    assert to_name(FINDINGS, evidence) == ["pneumonia"]
    assert to_name(FINDINGS, evidence, ["covid", "tuberculosis"]) == ["pneumonia", "tuberculosis"]
