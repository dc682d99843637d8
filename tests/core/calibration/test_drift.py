import numpy as np
import pytest

from cxrelay.calibration.drift import MOST_PAST, RECENT, has_moved
from cxrelay.model.profile import sigmoid


def films(rng, count, prevalence, look=0.0, score=0.0):
    """Disease shows in the features as strongly as in the score."""
    severity = rng.normal(size=count) + 3 * (rng.random(count) < prevalence)
    rest = rng.normal(size=(count, 32)) + look * (np.arange(32) % 2)
    return rest + severity[:, None] / 2, sigmoid(severity - 2 + score)


def alarms(**change):
    rng = np.random.default_rng(0)
    runs = (
        zip(films(rng, MOST_PAST, 0.2), films(rng, RECENT, **change), strict=True)
        for _ in range(30)
    )
    return sum(has_moved(*map(np.concatenate, run)) for run in runs)


@pytest.mark.parametrize("prevalence", [0.2, 0.4])
def test_the_same_films_and_twice_the_disease_are_no_alarm(prevalence):
    assert alarms(prevalence=prevalence) == 0


@pytest.mark.parametrize("change", [{"look": 0.6}, {"score": 4}])
def test_a_move_of_the_features_or_of_the_scores_is_an_alarm(change):
    assert alarms(prevalence=0.2, **change) == 30


def test_one_film_sent_again_and_again_is_no_alarm():
    assert not has_moved(np.ones((200, 32)), np.full(200, 0.3))
