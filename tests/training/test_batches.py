import numpy as np
import pytest
from keras import ops

from cxrelay import scoring
from cxrelay.framing import Preprocessing
from cxrelay_training import losses
from cxrelay_training.batches import MAX_SOURCE_ODDS, Batches
from cxrelay_training.frames import Frames

NORMAL, SICK = 0, 1


@pytest.fixture(scope="module")
def drawn():
    """One source has only dark, normal films; the other only pale ones with a white lesion."""
    labels = np.repeat([NORMAL, SICK], 20).astype(np.int32)
    pixels = np.full((40, 224, 224), 40, np.uint8)
    pixels[:, 200:], pixels[:, :20] = 255, 0  # to fix the contrast
    pixels[20:, 20:200] = 110
    pixels[20:, 60:100, 40:80] = 255
    lesions = np.zeros((40, 56, 56), np.uint8)
    lesions[20:, 15:25, 10:20] = 255
    frames = Frames(pixels, lesions, labels, np.repeat(["dark", "pale"], 20))
    batches, rng = Batches(frames, NORMAL, Preprocessing()), np.random.default_rng(0)
    frames, *truth = map(np.concatenate, zip(*(batches.draw(rng) for _ in range(6)), strict=True))
    return frames[..., 0], losses.Truth(*truth)


def test_masks_follow_their_lesions_through_grafts_and_warps(drawn):
    frames, truth = drawn
    assert np.array_equal(truth.lesions.any(axis=(1, 2)), truth.label == SICK)
    for frame, mask in zip(frames[truth.sick > 0], truth.lesions[truth.sick > 0], strict=True):
        assert frame[2::4, 2::4][mask > 0.9].mean() > np.median(frame) + 0.1


def test_a_sources_odds_are_given_away_unless_a_graft_has_hidden_them(drawn):
    _, truth = drawn
    assert set(zip(truth.label.tolist(), truth.source_odds.tolist(), strict=True)) == {
        *((NORMAL, -MAX_SOURCE_ODDS), (SICK, MAX_SOURCE_ODDS)),
        *((NORMAL, 0), (SICK, 0)),
    }


def test_training_pools_maps_as_serving_does():
    maps = np.random.default_rng(0).normal(0, 3, (2, 7, 7, 5)).astype(np.float32)
    assert ops.convert_to_numpy(losses.pool(maps)) == pytest.approx(scoring.pool(maps), abs=1e-5)
