import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.model.decision import high_findings, is_abnormal, needs_sputum_test
from cxrelay.model.manifest import Thresholds
from cxrelay.model.scoring import Prediction
from cxrelay_training.thresholds import (
    ScoredFilm,
    at_sensitivity,
    evidence_for_names,
    films_needed,
    for_any_site,
    for_sensitivity,
)

FINDINGS = ("covid", "pneumonia", "tuberculosis")
BASE = Thresholds(abnormality=0.3, findings=dict.fromkeys(FINDINGS, 0.4), sputum=0.3)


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


def test_a_threshold_from_few_films_holds_on_new_ones_on_average():
    rng = np.random.default_rng(0)
    reached = [1 - at_sensitivity(rng.random(films_needed(0.9)), 0.9) for _ in range(2000)]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.01)


@given(st.integers(0, 999), st.sampled_from([0.8, 0.9, 0.95]))
def test_a_sites_thresholds_flag_each_finding_as_often_as_wanted(seed, wanted):
    tuberculosis, pneumonia = films("tuberculosis", 60, seed), films("pneumonia", 30, seed + 1)
    thresholds = for_sensitivity(tuberculosis + pneumonia, BASE, wanted, FINDINGS)
    assert share(flags("tuberculosis"), tuberculosis, thresholds) >= wanted
    assert share(flags("pneumonia"), pneumonia, thresholds) >= wanted
    assert share(needs_sputum_test, tuberculosis, thresholds) >= wanted
    assert thresholds.findings["covid"] == BASE.findings["covid"]


def test_a_finding_that_the_site_lacks_is_flagged_no_less_often():
    covid = films("covid", 300, 1)
    thresholds = for_sensitivity(films("tuberculosis", 60, 0, evidence=20), BASE, 0.9, FINDINGS)
    assert share(flags("covid"), covid, thresholds) >= share(flags("covid"), covid, BASE)


@pytest.fixture(scope="module")
def held_out():
    labels = "normal", *FINDINGS
    return [film for n, label in enumerate(labels) for film in films(label, 200, n, "a", 8)]


def test_an_unseen_source_that_scores_low_pulls_the_thresholds_down(held_out):
    unseen = films("tuberculosis", 200, 9, "b", evidence=1)
    for holds in (is_abnormal, needs_sputum_test):
        assert share(holds, unseen, for_any_site(held_out, [])) < 0.8
        assert share(holds, unseen, for_any_site(held_out, unseen)) >= 0.9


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
