import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.calibration.weighted import share_of
from cxrelay_cloud.calibration.sampling import Route, thinned, weigh

RUNS = 1000 if os.environ.get("CXRELAY_SOAK") == "full" else 60


def simulated(seed, count=10_000):
    """All are read for the first 300 films, and 2% after. Clinicians leave some of each unread."""
    rng = np.random.default_rng(seed)
    is_sick = rng.random(count) < 0.25
    passed = rng.random(count) < np.where(is_sick, 0.1, 0.8)
    shares = np.where(np.arange(count) < 300, 1, 0.02)
    is_drawn = passed & (rng.random(count) < shares)
    is_read = rng.random(count) < np.where(passed, 0.7 * is_drawn, 0.9)
    routes = map(Route, passed.tolist(), shares.tolist(), is_drawn.tolist(), strict=True)
    weights = weigh(list(routes), is_read)
    estimate = share_of(weights.each * is_sick, ~passed, max(weights.coverage))
    return estimate, (~passed[is_sick & is_read]).mean()


def test_the_weighted_sensitivity_is_unbiased_and_its_interval_honest():
    estimates, unweighted = zip(*map(simulated, range(RUNS)), strict=True)
    value, low, high = np.array(estimates).T
    assert value.mean() == pytest.approx(0.9, abs=0.12 / RUNS**0.5)
    assert np.mean((low <= 0.9) & (high >= 0.9)) >= 0.95
    assert np.mean(unweighted) > 0.98


def test_a_passed_film_that_was_read_for_a_reason_stands_for_itself_alone():
    routes = [Route(True, 0.02, number < 2) for number in range(101)]
    weights = weigh(routes, np.arange(101) < 3)
    assert list(weights.each[:4]) == [50, 50, 1, 0]


def test_with_no_spot_check_read_nothing_stands_for_the_films_that_passed():
    routes = [Route(number >= 10, None, False) for number in range(100)]
    assert weigh(routes, np.arange(100) < 11).coverage.unread == 89


@given(st.lists(st.integers(0, 3), max_size=200))
def test_thinning_keeps_each_kinds_total_and_all_of_a_rare_one(kinds):
    stands_for = thinned(kinds, 20)
    assert np.count_nonzero(stands_for) == min(20, len(kinds))
    for kind in set(kinds):
        its = stands_for[np.array(kinds) == kind]
        assert its.sum() == pytest.approx(len(its))
        assert len(its) > 5 or (its == 1).all()
