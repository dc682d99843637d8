import hashlib
from dataclasses import replace

import numpy as np
import pytest

from cxrelay.imaging.reading import read_film
from cxrelay.imaging.samples import sample_film
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.result import Review


@pytest.fixture(scope="module")
def message(encoder):
    film = read_film(sample_film())
    return encoder.encode(film, encoder.frame(film))


@pytest.fixture(scope="module", params=[False, True], ids=["ensemble", "head"])
def diagnoser(bundle, request):
    return Diagnoser(bundle, offline=request.param)


def test_a_diagnosis_describes_the_message_that_it_came_from(bundle, diagnoser, message):
    diagnosis, sent = diagnoser.diagnose(message), bundle.codec.decode(message.coded)
    result = diagnosis.result
    assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert result.features_sha256 == hashlib.sha256(sent.tobytes()).hexdigest()
    assert (result.case, result.bundle) == (message.case, bundle.id)
    assert result.payload_bytes == len(message.pack())
    assert result.provisional == (list(diagnosis.scores.members) == ["head"])
    assert 0 <= np.min(diagnosis.scores.heat_map) < np.max(diagnosis.scores.heat_map) <= 1


def test_a_film_with_masses_reaches_a_clinician_as_abnormal(diagnoser, message):
    result = diagnoser.diagnose(message).result
    assert result.flagged or Review.ABNORMAL in result.review_reasons


def test_the_messages_one_bit_sends_a_child_to_review(diagnoser, message):
    adult, child = (
        diagnoser.diagnose(replace(message, under_15=bit)).result for bit in (False, True)
    )
    assert set(child.review_reasons) - set(adult.review_reasons) == {Review.CHILD}


def test_features_of_noise_are_unfamiliar(bundle, encoder, diagnoser, message):
    noise = np.random.default_rng(0).integers(-128, 128, (224, 224, 1), np.int8)
    strange = replace(message, coded=bundle.codec.encode(encoder.stem(noise)))
    assert Review.OUT_OF_DISTRIBUTION in diagnoser.diagnose(strange).result.review_reasons
