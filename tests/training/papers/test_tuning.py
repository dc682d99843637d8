import keras
import numpy as np
import pytest
from keras import ops

from cxrelay.errors import CxrelayError
from cxrelay.model import scoring
from cxrelay_training.data.frames import Frames
from cxrelay_training.papers import members
from cxrelay_training.papers.pictures import fuzzy_colour
from cxrelay_training.papers.tuning import EarlyStop, FineTuner, Schedule
from cxrelay_training.recipe import RECIPES, Ensemble, read_recipe

LABELS = np.repeat([0, 1, 2], [600, 200, 100]).astype(np.int32)


def test_batch_and_rate_rise_together():
    schedule = Schedule(read_recipe("stacked-ensemble", ["epochs=3"]), LABELS, None)
    rng, rate = np.random.default_rng(0), schedule.rate()
    steps = [
        (len(schedule.draw(n, rng)[0]), round(float(rate(n)), 6)) for n in range(schedule.steps)
    ]
    assert steps == [(15, 1e-4)] * 60 + [(22, 1e-3)] * 41 + [(37, 1e-3)] * 25
    assert schedule.epoch_ends == {60, 101, 126}


def test_the_first_stage_asks_only_whether_a_film_is_normal_and_labels_weigh_the_same():
    schedule = Schedule(read_recipe("hardware-ensemble"), LABELS, normal=1)
    assert np.bincount(LABELS[schedule.films]).tolist() == [200, 200, 100]
    rng = np.random.default_rng(0)
    for step, right_for in (
        (0, [[1, 0, 1], [0, 1, 0], [1, 0, 1]]),
        (schedule.steps - 1, np.eye(3)),
    ):
        films, right, weights = schedule.draw(step, rng)
        assert np.array_equal(right, np.array(right_for)[LABELS[films]])
        assert weights * np.array([200, 200, 100])[LABELS[films]] == pytest.approx(500 / 3)


def test_training_stops_once_val_gets_worse_and_keeps_the_best_epoch(tmp_path):
    """Bright films are label 1 in training and label 0 in val, so each epoch is worse."""
    changes = ["patience=2", "frozen=true", "phases=[{ batch = 4, rate = 0.05 }]"]
    recipe, labels = read_recipe("iot-ensemble", changes), np.array([0, 1] * 4, np.int32)
    pixels = np.broadcast_to(labels[:, None].astype(np.uint8), (8, 2))
    frames = Frames(pixels, pixels, labels, labels, labels)
    tuner = FineTuner(
        recipe, Schedule(recipe, labels, None), frames, np.float32, pixels, 1 - labels
    )

    def tuned(tuner, name):
        body = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(2, -1)])
        head = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, None, True, "zeros")])
        tuner.tune(body, head, tmp_path / name, frozen=True)
        return head.get_weights()[0]

    kernel = tuned(tuner, "line")
    assert (tmp_path / "line.losses.json").read_text().count(":") == 3
    assert np.abs(kernel).max() == pytest.approx(2 * 0.05, rel=0.1)  # two steps of Adam


def test_early_stopping_remembers_through_a_restart(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    epochs = [(1, 0.9), (2, 0.5), (3, 0.6), (2, 0.5), (3, 0.6), (4, 0.7)]
    due = [EarlyStop(model, 2, tmp_path / "line").is_due(*epoch) for epoch in epochs]
    assert due == [False] * 5 + [True]


@pytest.mark.parametrize(
    "name", [name for name in RECIPES if isinstance(read_recipe(name), Ensemble)]
)
def test_the_worker_pools_a_members_maps_to_what_its_head_was_trained_to_say(name):
    head = members.Classifier(read_recipe(name).head, (5, 5, 8), 3)
    grid = np.random.default_rng(0).normal(size=(2, 5, 5, 8)).astype(np.float32)
    maps = members.with_lesions(head.maps(ops.convert_to_tensor(grid), 7), normal=1)
    logits = scoring.pool(ops.convert_to_numpy(maps), label_count=3)
    assert logits[:, :-1] == pytest.approx(ops.convert_to_numpy(head.logits(grid)), abs=1e-4)
    probabilities = scoring.activate(logits, label_count=3)
    assert probabilities[:, -1] == pytest.approx(1 - probabilities[:, 1], abs=1e-4)


def test_fuzzy_colour_evens_out_a_dark_half_and_a_bright_one():
    grain = np.random.default_rng(0).normal(0, 0.05, (64, 64))
    evened = fuzzy_colour((grain + np.linspace(0.2, 0.8, 64)).astype(np.float32))
    left, right = evened[:, :32], evened[:, 32:]
    assert abs(left.mean() - right.mean()) < 0.12
    assert np.diff(evened, axis=0).std() > 2 * np.diff(grain, axis=0).std()


@pytest.mark.parametrize("text", ["vgg16,fitnet", " vgg16, fitnet", '["vgg16", "fitnet"]'])
def test_a_list_is_set_as_a_shell_leaves_it_or_as_toml(text):
    assert read_recipe("iot-ensemble", [f"members={text}"]).members == ("vgg16", "fitnet")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("epoch=2", "--set epoch: .* The keys of iot-ensemble are"),
        ("epochs=0", "greater than 0"),
        ("epochs", "valid number"),
        ("combiners=best", "Rules: vote"),
        ("head.dropout=1.5", "less than 1"),
        ("phases.rate=1", "Set it as a whole"),
    ],
)
def test_a_change_that_cannot_be_made_names_the_cause(change, cause):
    with pytest.raises(CxrelayError, match=cause):
        read_recipe("iot-ensemble", [change])
