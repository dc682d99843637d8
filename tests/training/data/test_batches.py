import numpy as np
import pytest

from cxrelay.imaging.framing import Preprocessing
from cxrelay_training.data.batches import MAX_SOURCE_ODDS, Batches
from cxrelay_training.data.frames import UNKNOWN, Frames
from cxrelay_training.fitting.losses import Truth

NORMAL, SICK = 0, 1
BOXED, UNSTATED, ANY = range(3)  # two findings, and then abnormality


@pytest.fixture(scope="module")
def drawn():
    """One source has only dark, normal films; the other only pale ones with a white lesion."""
    labels = np.repeat([NORMAL, SICK], 20).astype(np.int32)
    pixels = np.full((40, 224, 224), 40, np.uint8)
    pixels[:, 200:], pixels[:, :20] = 255, 0  # to fix the contrast
    pixels[20:, 20:200] = 110
    pixels[20:, 60:100, 40:80] = 255
    lesions = np.zeros((40, 56, 56), np.int32)
    lesions[20:, 15:25, 10:20] = 1 << BOXED | 1 << ANY
    findings = np.repeat([(0, 0), (1, UNKNOWN)], 20, axis=0).astype(np.int8)
    frames = Frames(pixels, lesions, labels, findings, np.repeat(["dark", "pale"], 20))
    batches, rng = Batches(frames, NORMAL, Preprocessing()), np.random.default_rng(0)
    frames, *truth = map(
        np.concatenate, zip(*(batches.draw(rng, 32) for _ in range(6)), strict=True)
    )
    return frames[..., 0] / 255, Truth(*truth)


def test_masks_follow_their_lesions_through_pasting_and_warps(drawn):
    frames, truth = drawn
    sick = truth.label == SICK
    assert np.array_equal(truth.lesions.any(axis=(1, 2)), np.outer(sick, [True, False, True]))
    for frame, mask in zip(frames[sick], truth.lesions[sick, ..., BOXED], strict=True):
        assert frame[8::16, 8::16][mask > 0.9].mean() > np.median(frame) + 0.1


def test_what_is_unknown_stays_so_when_a_lesion_is_pasted(drawn):
    _, truth = drawn
    assert np.array_equal(truth.known[:, UNSTATED], truth.label == NORMAL)
    assert np.array_equal(truth.located[:, UNSTATED], truth.label == NORMAL)
    assert np.array_equal(truth.present[:, BOXED], truth.label == SICK)


def test_a_sources_odds_are_given_away_unless_pasting_has_hidden_them(drawn):
    _, truth = drawn
    assert set(zip(truth.label.tolist(), truth.source_odds[:, ANY].tolist(), strict=True)) == {
        *((NORMAL, -MAX_SOURCE_ODDS), (SICK, MAX_SOURCE_ODDS)),
        *((NORMAL, 0), (SICK, 0)),
    }
