import numpy as np
import pytest

from cxrelay_training.stacking import fit_stacker, thresholds


def test_the_stacker_learns_which_member_to_trust(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4000).astype(np.int32)
    logits = rng.normal(0, [[1], [5]], (4000, 2, 3)).astype(np.float32)
    logits[np.arange(4000), 0, truth] += 3
    chances = fit_stacker(logits[:3000], truth[:3000], tmp_path / "stacker").predict_on_batch(
        logits[3000:]
    )
    assert np.mean(logits[3000:].mean(axis=1).argmax(-1) == truth[3000:]) < 0.6
    assert np.mean(chances.argmax(-1) == truth[3000:]) > 0.93


def test_thresholds_catch_the_wanted_share_of_the_sick():
    sick = np.linspace(0, 1, 101)
    fields = thresholds(np.column_stack([1 - sick, sick]), np.ones(101, int), ["normal", "tb"])
    assert fields["abnormality_threshold"] == pytest.approx(0.03, abs=0.011)
    assert fields["finding_thresholds"] == pytest.approx({"tb": 0.1}, abs=0.011)
