import numpy as np

from cxrelay_training.evaluation.metrics import calibration
from cxrelay_training.stacking import fit_stacker


def test_the_stacker_learns_which_member_to_trust_and_how_far(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4000).astype(np.int32)
    logits = rng.normal(0, [[1], [5]], (4000, 2, 4)).astype(np.float32)
    logits[np.arange(4000), 0, truth] += 3
    logits[:, 0, -1] += np.where(truth == 0, -1, 1)
    stacker = fit_stacker(logits[:3000], truth[:3000], 0, tmp_path / "stacker")
    chances, truth = stacker.predict_on_batch(logits[3000:]), truth[3000:]
    assert np.mean(logits[3000:, :, :3].mean(axis=1).argmax(-1) == truth) < 0.6
    assert np.mean(chances[:, :3].argmax(-1) == truth) > 0.93
    assert calibration(truth != 0, chances[:, 3])["error"] < 0.05
