import numpy as np
import pytest

from cxrelay.model.ood import OOD_SHARE, fit_reference, ood_score


def films(count, seed, spread=2):
    """With a dead channel, as a trained stem may have."""
    drawn = np.random.default_rng(seed).normal(0, (spread, 1, 0), (count, 6, 6, 3))
    return drawn.round().astype(np.int8)


def test_few_films_like_the_training_data_are_strange_and_most_others_are():
    familiar = fit_reference(films(1000, 0), films(2000, 1))
    alike = np.mean(ood_score(films(2000, 2), familiar) > 1)
    assert alike == pytest.approx(OOD_SHARE, abs=0.005)
    assert np.mean(ood_score(films(200, 3, spread=5), familiar) > 1) > 0.95
