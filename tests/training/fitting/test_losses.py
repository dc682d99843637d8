import numpy as np
import pytest
from keras import ops

from cxrelay.model import scoring
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.frames import NO_LABEL
from cxrelay_training.fitting.losses import Losses, Truth

LOSSES = Losses(Outputs(["covid", "normal", "pneumonia"], "normal", ["covid", "effusion"]))
COVID, NORMAL, PNEUMONIA, _, EFFUSION, _ = range(6)
MAPS = np.random.default_rng(0).normal(0, 3, (1, 7, 7, 6)).astype(np.float32)


def loss(maps, label, known):
    known, nothing = np.float32([known]), np.zeros((1, 3), np.float32)
    lesions = np.zeros((1, 14, 14, 3), np.float32)
    truth = Truth(np.int32([label]), nothing, known, lesions, known, nothing)
    return float(LOSSES.supervision(maps, truth)["loss"])


def test_training_pools_maps_as_serving_does():
    assert ops.convert_to_numpy(LOSSES.pool(MAPS)) == pytest.approx(scoring.pool(MAPS, 3), abs=1e-5)


def test_a_finding_that_is_unknown_teaches_nothing():
    louder = MAPS + np.eye(6, dtype=np.float32)[EFFUSION]
    assert loss(louder, COVID, known=(1, 0, 1)) == loss(MAPS, COVID, known=(1, 0, 1))
    assert loss(louder, COVID, known=(1, 1, 1)) > loss(MAPS, COVID, known=(1, 1, 1))


def test_a_film_with_no_label_may_take_any_but_normal():
    def as_label(label):
        maps = np.zeros_like(MAPS) + 9 * np.eye(6, dtype=np.float32)[label]
        return loss(maps, NO_LABEL, known=(0, 0, 0))

    assert as_label(COVID) == pytest.approx(as_label(PNEUMONIA), abs=1e-5)
    assert as_label(COVID) < 0.01 < 5 < as_label(NORMAL)
