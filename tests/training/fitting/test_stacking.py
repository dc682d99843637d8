import numpy as np

from cxrelay_training.data.frames import UNKNOWN, Frames
from cxrelay_training.fitting.stacking import fit_stacker
from cxrelay_training.metrics import calibration


def test_the_stacker_learns_which_member_to_trust_and_how_far(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4000).astype(np.int32)
    logits = rng.normal(0, [[1], [5]], (4000, 2, 5)).astype(np.float32)
    logits[np.arange(4000), 0, truth] += 3
    logits[:, 0, -1] += np.where(truth == 0, -1, 1)
    # The second member alone sees the finding, which is unknown for half of the films.
    finding = rng.integers(2, size=(4000, 1), dtype=np.int8)
    logits[:, 1, 3] += 12 * finding[:, 0] - 6
    stated = np.where(rng.random((4000, 1)) < 0.5, finding, UNKNOWN)
    films = Frames(truth, truth, truth, stated, truth)
    stacker = fit_stacker(logits[:3000], films[np.arange(3000)], 0, tmp_path / "stacker")
    probabilities, truth = stacker.predict_on_batch(logits[3000:]), truth[3000:]
    assert np.mean(logits[3000:, :, :3].mean(axis=1).argmax(-1) == truth) < 0.6
    assert np.mean(probabilities[:, :3].argmax(-1) == truth) > 0.93
    assert calibration(truth != 0, probabilities[:, 4])["error"] < 0.05
    assert calibration(finding[3000:, 0] == 1, probabilities[:, 3])["error"] < 0.06
    assert np.mean((probabilities[:, 3] > 0.5) == finding[3000:, 0]) > 0.85
