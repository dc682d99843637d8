"""The published recipes from the command line, at the smallest size that still learns."""

import json
import subprocess
import sys

import numpy as np
import pytest

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.result import Result
from cxrelay_local.diagnose import describe
from tests.films import another_chest, saved
from tests.processes import cxrelay, json_lines, results_in, wait_for
from tests.training.papers.phantoms import as_dicom, as_picture, phantom

SMALL = ("--set", "members=aoctnet", "--set", "side=32")


def film(number, label):
    pixels = another_chest(number).copy()
    if label != "clear":
        pixels[130:230, slice(70, 170) if label == "left" else slice(270, 370)] = 230
    return saved(pixels)


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """A folder for each label, of which none is `normal`."""
    root = tmp_path_factory.mktemp("films")
    for number in range(36):
        (folder := root / ("Clear", "Left", "Right")[number % 3]).mkdir(exist_ok=True)
        (folder / f"{number}.png").write_bytes(film(number, folder.name.lower()))
    return root


def evaluated(folder, *arguments):
    cxrelay("evaluate", *arguments, cwd=folder)
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def folds(films, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "folds"
    options = "--recipe", "aoct-features", "--folds", 2, "--set", "epochs=80"
    cxrelay("train", films, "--out", out, *SMALL, *options)
    return out


def test_folds_score_each_film_once_with_no_tensorflow(folds, films, tmp_path):
    script = "import sys; sys.modules.update(keras=None, tensorflow=None, sklearn=None)"
    script += "; from cxrelay.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", script, "evaluate", folds, films], check=True, cwd=tmp_path
    )
    figures = json.loads((tmp_path / "report.json").read_text())
    assert [fold["films"] for fold in figures["folds"].values()] == [18, 18]
    assert list(figures["members"]) == ["svm", "knn", "aoctnet"]
    assert figures["accuracy"] > 0.8
    assert figures["screening"] is None
    assert {path.suffix for path in folds.rglob("*") if path.is_file()} == {".json", ".tflite"}


def test_several_runs_are_compared_in_one_report(folds, films, tmp_path):
    runs = folds / "fold-1", folds / "fold-2"
    models = evaluated(tmp_path, *runs, films)["models"]
    assert models[1] == evaluated(tmp_path, runs[1], films)
    assert models[0]["bundle"] != models[1]["bundle"]


def test_the_relay_says_why_it_cannot_serve_a_research_run(folds):
    with pytest.raises(CxrelayError, match=r"research run.*--on-stem"):
        Bundle(folds / "fold-1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "needs films labelled `normal`, or --normal"),
        (["--recipe", "iot-ensemble", "--on-stem", "default"], "or --normal"),
        (["--recipe", "iot-ensemble", "--labels", "left,middle"], "no films labelled middle"),
        (["--recipe", "iot-ensemble", "--folds", 13], "13 folds need"),
        (["--recipe", "ct-bagging", "--on-stem", "default"], "CT is for research"),
        (["--set", "epochs=1"], "The keys of standard are"),
        (["--on-stem", "default"], "goes with a published recipe"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(films, tmp_path, options, cause):
    done = cxrelay("train", films, "--out", "out", *options, check=False, cwd=tmp_path)
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_run_never_writes_over_another_kind(folds, films):
    done = cxrelay("train", films, "--out", folds, "--recipe", "aoct-features", check=False)
    assert "another kind of run" in done.stderr


@pytest.mark.parametrize(
    "recipe",
    [
        "hardware-ensemble",
        pytest.param("iot-ensemble", marks=pytest.mark.slow),
        pytest.param("stacked-ensemble", marks=pytest.mark.slow),
    ],
)
def test_on_the_stem_a_recipe_writes_a_bundle_that_up_serves(recipe, films, start, tmp_path):
    options = ["--recipe", recipe, "--on-stem", "default", "--normal", "clear", *SMALL]
    options += ["--set", "members=aoctnet,fitnet", "--set", "teachers.fitnet=aoctnet"]
    options += ["--labels", "clear,rest", "--set", "epochs=2"]
    cxrelay("train", films, "--out", tmp_path / "bundle", *options)
    bundle = Bundle(tmp_path / "bundle")
    assert (bundle.stem_id, bundle.manifest.members) == (Bundle().stem_id, ("aoctnet", "fitnet"))

    ports = "--port", 0, "--dicom-port", 0, "--page-port", 0
    up = start("up", "--bundle", bundle.folder, "--backend", "cpu", "--watch", "in", *ports)
    up.wait_for_output("Put films in")
    (tmp_path / "in" / "new.png").write_bytes(film(99, "clear"))
    result = wait_for(lambda: results_in(tmp_path).get("new.png"))
    assert (result["bundle"], list(result["probabilities"])) == (bundle.id, ["clear", "rest"])
    assert result["abnormality"] == pytest.approx(result["probabilities"]["rest"], abs=1e-4)


@pytest.mark.slow
def test_folds_of_bundles_are_evaluated_through_the_relay(films, tmp_path):
    options = "--recipe", "aoct-features", "--on-stem", "default", "--normal", "clear", *SMALL
    cxrelay("train", films, "--out", "folds", "--folds", 2, *options, cwd=tmp_path)
    figures = evaluated(tmp_path, "folds", films)
    assert [fold["films"] for fold in figures["folds"].values()] == [18, 18]
    assert figures["payload_bytes"]["mean"] > 0
    assert "thresholds" not in figures  # each fold has its own


def slices_in(root, count):
    for number in range(count):
        (folder := root / ("clear", "hazy")[number % 2]).mkdir(0o777, True, True)
        (folder / f"{number}.png").write_bytes(as_picture(phantom(number, hazy=number % 2)[0]))
    return root


FOLDED = {
    "iot-ensemble": [*SMALL, "--set", "epochs=2"],
    "stacked-ensemble": [*SMALL, "--set", "epochs=2"],
    "hardware-ensemble": [*SMALL, "--set", "epochs=2", "--normal", "clear"],
    "ct-bagging": ["--set", "backbone=resnet18", "--set", "epochs=1"],
    "trial": ["--normal", "clear"],
}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", FOLDED)
def test_every_recipe_runs_in_folds(recipe, pretrained, films, tmp_path):
    pretrained("resnet18")
    data = slices_in(tmp_path / "slices", 36) if recipe == "ct-bagging" else films
    options = "--recipe", recipe, "--folds", 2, *FOLDED[recipe]
    cxrelay("train", data, "--out", "folds", *options, cwd=tmp_path)
    figures = evaluated(tmp_path, "folds", data)
    assert [fold["films"] for fold in figures["folds"].values()] == [18, 18]


@pytest.mark.slow
def test_ct_trains_on_pictures_and_scores_new_dicom(pretrained, tmp_path):
    pretrained("resnet18")
    slices_in(tmp_path / "slices", 24)
    options = "--recipe", "ct-bagging", "--set", "backbone=resnet18", "--set", "epochs=1"
    cxrelay("train", "slices", "--out", "run", *options, cwd=tmp_path)
    new = {"clear": as_dicom(phantom(98)[0]), "hazy": as_dicom(phantom(99, hazy=True)[0])}
    new["blank"] = saved(np.zeros((200, 200), np.uint8))
    for name, content in new.items():
        (tmp_path / name).write_bytes(content)
    options = "--json", "--bundle", tmp_path / "run"
    results = list(
        map(
            Result.model_validate,
            json_lines("diagnose", *(tmp_path / name for name in new), *options),
        )
    )
    assert [result.label for result in results] == ["clear", "hazy", None]
    assert describe("x", results[1]).startswith("x: Research only: most like hazy\n    clear ")


@pytest.mark.slow
def test_ct_bagging_keeps_its_accuracy_on_the_public_slices(data, tmp_path):
    cxrelay("train", data / "ct", "--out", "run", "--recipe", "ct-bagging", cwd=tmp_path)
    figures = evaluated(tmp_path, "run", data / "ct")
    print(f"accuracy {figures['accuracy']:.1%} on {figures['films']} slices")
    assert figures["accuracy"] >= 0.76  # the docs' figure, less what other processors may lose
