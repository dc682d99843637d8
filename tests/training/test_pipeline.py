import numpy as np

from cxrelay.bundle import FLOAT_STEM, STEM, Bundle
from cxrelay.film import Film
from cxrelay.litert import Model
from cxrelay_training import networks
from tests.films import another_chest, chest, saved
from tests.processes import json_lines


def test_a_folder_of_own_labels_trains_through_a_kill_to_a_bundle_that_serves(
    backbones, start, tmp_path
):
    for number in range(24):
        (folder := tmp_path / "films" / ("Normal", "Silicosis")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{number}.png").write_bytes(saved(another_chest(number)))
    (folder / "notes.txt").write_text("no image")
    train = ("train", "films", "--out", "bundle", "--recipe", "trial")

    first = start(*train)
    first.wait_for_output("mimic:")
    first.kill()
    (teacher,) = tmp_path.glob("*/*/teacher.weights.h5")
    assert "Leaving out films/Silicosis/notes.txt" in first.output
    written = teacher.stat().st_mtime_ns
    second = start(*train)
    second.wait_for_output("Wrote bundle", 600)
    assert teacher.stat().st_mtime_ns == written
    assert "joint: 100%" in second.output

    (result,) = json_lines("diagnose", folder / "1.png", "--json", "--bundle", tmp_path / "bundle")
    assert list(result["probabilities"]) == ["normal", "silicosis"]
    assert result["bundle"] == Bundle(tmp_path / "bundle").id
    assert "research use" in (tmp_path / "bundle" / "MODEL_CARD.md").read_text()


def test_the_shipped_float_stem_is_the_int8_one_before_rounding(bundle, encoder):
    frame, stem = encoder.frame(Film(chest().astype(np.float32))), networks.stem(224)
    stem.load_weights(bundle.folder / FLOAT_STEM)
    exact = stem.predict_on_batch(frame.pixels[None, ..., None] / 255)[0]
    sent = Model(bundle.read(STEM), exact=True)(frame.tensor)
    assert np.mean(sent == exact.round()) > 0.9
