import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from cxrelay_training import metrics


def sample(seed, labels):
    """Scores coarse enough to tie, and a resample's weights."""
    rng = np.random.default_rng(seed)
    truth = np.arange(120) % labels
    probabilities = (rng.random((120, labels)) + 0.4 * np.eye(labels)[truth]).round(1)
    return (
        rng.integers(0, 4, (1, 120)).astype(float),
        truth,
        probabilities.argmax(axis=1),
        probabilities,
    )


@given(st.integers(0, 999))
def test_two_class_figures_equal_scikit_learns(seed):
    weights, truth, called, probabilities = sample(seed, 2)
    ours = metrics.binary(weights, truth == 1, called == 1, probabilities[:, 1])
    weighted = {"sample_weight": weights[0]}
    for name, score in {
        "accuracy": reference.accuracy_score,
        "sensitivity": reference.recall_score,
        "precision": reference.precision_score,
        "f1": reference.f1_score,
        "mcc": reference.matthews_corrcoef,
        "kappa": reference.cohen_kappa_score,
    }.items():
        assert ours[name] == pytest.approx(score(truth, called, **weighted)), name
    assert ours["specificity"] == pytest.approx(
        reference.recall_score(truth, called, pos_label=0, **weighted)
    )
    assert ours["auc"] == pytest.approx(
        reference.roc_auc_score(truth, probabilities[:, 1], **weighted)
    )
    positive, negative = reference.class_likelihood_ratios(truth, called, **weighted)
    assert ours["diagnostic_odds_ratio"] == pytest.approx(positive / negative)
    false, true, _ = reference.roc_curve(
        truth, probabilities[:, 1], drop_intermediate=False, **weighted
    )
    assert metrics.specificity_at_who_sensitivity(
        weights, truth == 1, probabilities[:, 1]
    ) == pytest.approx(1 - false[true >= 0.9 - 1e-9].min())


@given(st.integers(0, 999))
def test_figures_over_all_labels_equal_scikit_learns_with_refusals_wrong(seed):
    weights, truth, called, probabilities = sample(seed, 4)
    called[::17] = 4
    ours, both = metrics.multiclass(weights, truth, called, probabilities), (truth, called)
    weighted = {"sample_weight": weights[0]}
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        *both, labels=range(4), average="macro", **weighted
    )
    expected = {
        "accuracy": reference.accuracy_score(*both, **weighted),
        "mcc": reference.matthews_corrcoef(*both, **weighted),
        "kappa": reference.cohen_kappa_score(*both, **weighted),
        "auc": reference.roc_auc_score(np.eye(4)[truth], probabilities, **weighted),
    } | {"precision": precision, "sensitivity": recall, "f1": f1}
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 999))
def test_weighted_means_and_quantiles_equal_those_of_the_repeated_films(seed):
    weights, truth, _, probabilities = sample(seed, 2)
    values, repeats = probabilities[:, 0], weights[0].astype(int)
    drawn, among = values.repeat(repeats), (truth == 1).repeat(repeats)
    assert metrics.mean(weights, values, truth == 1) == pytest.approx(drawn[among].mean())
    assert metrics.quantile(weights, values, 0.95) == np.quantile(
        drawn, 0.95, method="inverted_cdf"
    )


def width_of_accuracy(right, patients):
    figures = metrics.with_intervals(lambda w: {"share": w @ right / w.sum(axis=1)}, patients)
    low, high = figures["intervals"]["share"]
    assert low < figures["share"] < high
    return high - low


def test_copies_of_a_patients_film_do_not_narrow_the_interval():
    right, patients = np.arange(400) % 5 > 0, np.arange(400)
    alone = width_of_accuracy(right, patients)
    assert alone == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 400), rel=0.1)
    assert width_of_accuracy(right.repeat(25), patients.repeat(25)) == pytest.approx(alone)


def test_a_source_that_gives_the_label_away_earns_nothing_within_sources():
    sources = np.array(["mostly sick"] * 10 + ["mostly well"] * 10 + ["all sick"] * 10)
    sick = np.array([True] * 9 + [False] * 10 + [True] * 11)
    by_look, once = (sources != "mostly well").astype(float), np.ones((1, 30))
    assert metrics.auc(once, sick, by_look) > 0.9
    assert metrics.within_source_auc(once, sick, by_look, sources) == 0.5


def test_a_figure_that_the_films_cannot_give_is_null():
    nobody = np.zeros(5, bool)
    figures = metrics.with_intervals(
        lambda weights: metrics.binary(weights, nobody, nobody, np.zeros(5)), list("abcde")
    )
    assert (figures["specificity"], figures["sensitivity"], figures["auc"]) == (1, None, None)
    assert figures["intervals"]["auc"] is figures["diagnostic_odds_ratio"] is None


def test_calibration_measures_the_gap_between_claims_and_outcomes():
    claimed, right = np.repeat([0.25, 1.0], 4), np.array([1, 0, 0, 0, 1, 1, 0, 0], bool)
    fit = metrics.calibration(right, claimed)
    assert fit["error"] == 0.25
    assert [(each["claimed"], each["observed"]) for each in fit["bins"]] == [(0.25, 0.25), (1, 0.5)]
