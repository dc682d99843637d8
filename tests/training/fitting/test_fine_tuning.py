import numpy as np
import pytest

from cxrelay.errors import CxrelayError
from cxrelay.imaging.film import Film
from cxrelay.model.bundle import DEFAULT_BUNDLE, HEAD, STEM, Bundle, member_file
from cxrelay.model.manifest import Outputs
from cxrelay.model.scoring import pool
from cxrelay.runtime.litert import Model
from cxrelay_training.fitting.fine_tuning import FineTuned
from cxrelay_training.models import networks
from cxrelay_training.models.warm_start import Int8Weights
from cxrelay_training.recipe import read_recipe
from tests.films import another_chest, saved
from tests.processes import json_lines


def test_training_starts_from_the_parents_own_scores_for_each_output_that_it_has(bundle, encoder):
    frames = [encoder.frame(Film(another_chest(number).astype(np.float32))) for number in range(4)]
    theirs = bundle.manifest.outputs
    outputs = Outputs(["normal", "silicosis", "tuberculosis"], "normal", ["silicosis"])
    student = FineTuned(read_recipe("fine-tune"), bundle, outputs)
    student.inherit(np.stack([frame.pixels for frame in frames])[..., None])

    features = np.stack([Model(bundle.read(STEM))(frame.tensor) for frame in frames])
    shared = [theirs.labels.index("normal"), theirs.labels.index("tuberculosis"), -1]
    readers = {member_file(name): each for name, each in student.members.items()}
    for file, reader in (readers | {HEAD: student.head}).items():
        before = pool(np.stack(list(map(Model(bundle.read(file)), features))), len(theirs.labels))
        # In training, a batch norm takes the batch's own statistics.
        after = pool(np.asarray(reader(features.astype(np.float32), training=True)), 3)
        assert np.abs(after[:, [0, 2, -1]] - before[:, shared]).mean() < 0.15 * before.std(), file
        assert np.ptp(after[:, [1, 3]], axis=0).max() == 0, "what is new starts from nothing"


def test_a_network_of_another_shape_is_refused(bundle):
    with pytest.raises(CxrelayError, match="can be fine-tuned"):
        Int8Weights(bundle.read(HEAD)).load(networks.trunk((14, 14, 8)), np.zeros((1, 14, 14, 8)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--from", "default"), "--from goes with --recipe fine-tune"),
        (("--recipe", "fine-tune", "--leave-out", "south"), "may have trained on those films"),
        (("--recipe", "fine-tune", "--folds", "2"), "may have trained on those films"),
    ],
)
def test_options_that_would_mislead_are_refused(start, tmp_path, options, cause):
    assert start("train", tmp_path, "--out", "tuned", *options).wait_for_output(cause)


@pytest.mark.slow
def test_own_labels_fine_tune_the_shipped_bundle_to_one_that_serves(start, tmp_path):
    for number in range(40):
        folder = tmp_path / "films" / ("normal", "silicosis")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(saved(another_chest(number)))
    short = "--set", "plan.stem.epochs=2", "--set", "plan.recall.epochs=1"
    training = start("train", "films", "--out", "tuned", "--recipe", "fine-tune", *short)
    training.wait_for_output("Wrote bundle", 900)

    tuned, parent = Bundle(tmp_path / "tuned"), Bundle(DEFAULT_BUNDLE)
    options = "--json", "--backend", "cpu", "--bundle", tuned.folder
    (result,) = json_lines("diagnose", tmp_path / "films/silicosis/1.png", *options)
    assert (result["bundle"], list(result["findings"])) == (tuned.id, ["silicosis"])
    assert tuned.stem_id != parent.stem_id
    assert tuned.manifest.members == parent.manifest.members
    assert f"bundle {parent.id}" in (tuned.folder / "MODEL_CARD.md").read_text()
