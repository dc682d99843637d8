import numpy as np

from cxrelay.imaging.film import Film
from cxrelay.model.bundle import FLOAT_STEM, STEM, Bundle
from cxrelay.runtime.litert import Model
from cxrelay_training.models import networks
from tests.films import another_chest, chest, saved
from tests.processes import json_lines


def test_own_labels_train_through_a_kill_to_bundles_that_serve(pretrained, start, tmp_path):
    pretrained("resnet18")
    rows = ["path,label,source,effusion", "notes.txt,Silicosis,north"]
    for number in range(40):
        (tmp_path / f"{number}.png").write_bytes(saved(another_chest(number)))
        label, source = ("Clear", "Silicosis")[number % 2], "north" if number > 5 else "south"
        label = "other" if number > 30 and label != "Clear" else label
        rows.append(f"{number}.png,{label},{source},{'1' * (label == 'other')}")
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "films.csv").write_text("\n".join(rows[:32]))
    (tmp_path / "more.csv").write_text("\n".join(rows[:1] + rows[32:]))
    (tmp_path / "boxes.csv").write_text("path,x0,y0,x1,y1\n7.png,0.2,0.2,0.4,0.4")
    train = ("train", "films.csv", "more.csv", "--out", "bundle", "--recipe", "trial")

    train += ("--leave-out", "south", "--normal", "Clear")
    first = start(*train)
    first.wait_for_output("first-stem:")
    first.kill()
    (teacher,) = tmp_path.glob("*/*/first-teacher-resnet18.weights.h5")
    assert "Leaving out notes.txt" in first.output
    written = teacher.stat().st_mtime_ns
    start(*train).wait_for_output("Wrote bundle", 900)
    assert teacher.stat().st_mtime_ns == written
    assert start(*train).wait_for_output("holds a finished run")

    for name, offline in (("bundle", []), ("bundle.left-out", ["--offline"])):
        options = "--json", "--backend", "cpu", "--bundle", tmp_path / name, *offline
        (result,) = json_lines("diagnose", tmp_path / "1.png", *options)
        assert list(result["probabilities"]) == ["clear", "silicosis"]
        assert list(result["findings"]) == ["effusion", "silicosis"]
        assert Bundle(tmp_path / name).manifest.named == ("effusion", "silicosis")
        assert result["bundle"] == Bundle(tmp_path / name).id
        assert result["review_reasons"][0] == "trial_bundle"
        card = (tmp_path / name / "MODEL_CARD.md").read_text()
        assert ("north" in card, "south" in card) == (True, name == "bundle")


def test_the_shipped_float_stem_is_the_int8_one_before_rounding(bundle, encoder):
    frame, stem = encoder.frame(Film(chest().astype(np.float32))), networks.stem(224)
    stem.load_weights(bundle.folder / FLOAT_STEM)
    exact = stem.predict_on_batch(frame.pixels[None, ..., None] / 255)[0]
    sent = Model(bundle.read(STEM), exact=True)(frame.tensor)
    assert np.mean(sent == exact.round()) > 0.9
