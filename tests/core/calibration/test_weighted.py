import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.calibration.weighted import Labels, at_false_positive_rate, at_sensitivity, share_of


def test_a_threshold_from_few_films_holds_on_new_ones_on_average():
    rng = np.random.default_rng(0)
    reached = [1 - at_sensitivity(rng.random(9), 0.9) for _ in range(2000)]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("wanted", "needed"), [(0.8, 4), (0.9, 9), (0.95, 19)])
def test_it_says_how_many_more_diseased_films_are_needed(wanted, needed):
    for count in range(needed + 2):
        labels = Labels(np.ones(count), np.zeros(count))
        assert labels.cases_lacking(wanted) == max(0, needed - count)


def test_verdicts_on_flagged_films_alone_set_no_threshold():
    assert Labels(np.ones(200), np.zeros(200), unread=800).cases_lacking(0.9)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4), st.booleans()), min_size=1))
def test_a_weight_counts_as_that_many_copies(films):
    scores, weights, is_case = np.array([(5, 1, True), (5, 1, False), *films], float).T
    scores /= 10
    copies, their_truth = (np.repeat(each, weights.astype(int)) for each in (scores, is_case))
    assert at_sensitivity(scores, 0.8, weights) == at_sensitivity(copies, 0.8)
    assert at_false_positive_rate(scores, 0.3, weights) == at_false_positive_rate(copies, 0.3)
    pairs = np.sign(copies[their_truth == 1][:, None] - copies[their_truth == 0])
    labels = Labels(weights * is_case, weights * (1 - is_case))
    assert labels.auc(scores) == pytest.approx((pairs.mean() + 1) / 2)


def test_with_equal_weights_the_interval_is_clopper_and_pearsons():
    share = share_of(np.ones(50), np.arange(50) < 45)
    assert share == pytest.approx((0.9, 0.782, 0.967), abs=0.01)


def test_spot_checks_that_found_no_miss_leave_the_sensitivity_unknown():
    assert share_of(np.ones(300), np.ones(300, bool)).is_known
    assert not share_of(np.ones(300), np.ones(300, bool), heaviest=50).is_known
