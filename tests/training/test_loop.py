import keras
import numpy as np
import pytest

from cxrelay_training import loop


def fitted_line(checkpoint, killed_at=None, **options):
    line = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    drawn = []

    def draw(rng):
        if len(drawn) == killed_at:
            raise KeyboardInterrupt
        drawn.append(x := rng.normal(size=(8, 1)).astype(np.float32))
        return x, 2 * x + 1

    objective = loop.Objective([line], lambda x, y: {"loss": keras.ops.mean((line(x) - y) ** 2)})
    loop.fit(objective, draw, steps=60, rate=0.2, checkpoint=checkpoint / "line", **options)
    return [weight.item() for weight in line.get_weights()], len(drawn)


def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    unbroken, _ = fitted_line(tmp_path_factory.mktemp("unbroken"))
    assert unbroken == pytest.approx([2, 1], abs=0.1)

    folder = tmp_path_factory.mktemp("broken")
    with pytest.raises(KeyboardInterrupt):
        fitted_line(folder, killed_at=25)
    assert fitted_line(folder) == (unbroken, 36)
    assert fitted_line(folder) == (unbroken, 0)


def test_echoes_take_as_many_steps_on_fewer_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "ECHO_GAP", 4)
    line, drawn = fitted_line(tmp_path, echoes=3)
    assert (line, drawn) == (pytest.approx([2, 1], abs=0.1), 20)
