"""The one training loop: it shows progress, and carries on from its checkpoint after a kill."""

import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from cxrelay.runtime.files import exists

Tensor = Any  # the Keras backend's own type
Batch = tuple[NDArray[Any], ...]
Terms = dict[str, Tensor]

BATCH_SIZE = 32
SAVE_EVERY_S = 30
ECHO_GAP = 48  # steps


class Objective(keras.Model):
    """Trains `parts` on the "loss" among a batch's terms. The other terms are only shown."""

    def __init__(self, parts: Sequence[keras.Layer], terms: Callable[..., Terms]) -> None:
        super().__init__(dtype="float32")
        self.parts = list(parts)
        self._terms = terms
        self.built = True

    def call(self, batch: Sequence[Tensor]) -> Terms:
        return self._terms(*batch)

    def compute_loss(self, x: Any, y: Any, y_pred: Terms, *_: Any, **__: Any) -> Tensor:
        return y_pred["loss"]

    def compute_metrics(self, x: Any, y: Any, y_pred: Terms, *_: Any, **__: Any) -> Terms:
        return y_pred


class Muon(keras.optimizers.Muon):
    """Keras's Muon takes only matrices. This one takes a kernel as the matrix that it is."""

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return len(variable.shape) < 2

    def _muon_update_step(self, gradient: Tensor, kernel: Tensor, rate: Tensor, mean: Any) -> None:
        self.assign(mean, self.momentum * mean + gradient)
        matrix = ops.reshape(gradient + self.momentum * mean, (-1, kernel.shape[-1]))
        step = self.lr_adjust(rate * self.zeropower_via_newtonschulz5(matrix, self.ns_steps))
        self.assign_sub(kernel, ops.reshape(step, kernel.shape))


def fit(
    objective: Objective,
    draw: Callable[[Generator], Batch],
    *,
    steps: int,
    rate: float,
    checkpoint: Path,
    method: type[keras.Optimizer] = keras.optimizers.AdamW,
    echoes: int = 1,
) -> None:
    """One cycle of the rate. A finished checkpoint is just loaded.

    Each batch is used `echoes` times, some steps apart, which pays where one costs much to draw.
    """
    warm_up = max(1, steps // 12)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, max(1, steps - warm_up), alpha=0.002, warmup_target=rate, warmup_steps=warm_up
    )
    optimizer = method(schedule, weight_decay=0.05)
    optimizer.exclude_from_weight_decay(
        [weight for weight in objective.trainable_variables if len(weight.shape) < 2]
    )

    @lru_cache(ECHO_GAP if echoes > 1 else 0)
    def batch(number: int) -> Batch:
        return draw(_seeded(checkpoint, number))

    def echoed(step: int, _: Generator) -> Batch:
        return batch(step // (echoes * ECHO_GAP) * ECHO_GAP + step % ECHO_GAP)

    descend(objective, optimizer, echoed, steps, checkpoint)


def descend(
    objective: Objective,
    optimizer: keras.Optimizer,
    draw: Callable[[int, Generator], Batch],
    steps: int,
    checkpoint: Path,
    enough: Callable[[int], bool] = lambda _: False,
) -> None:
    """`draw` is told the step, and `enough` how many have been taken."""
    objective.compile(optimizer)
    optimizer.build(objective.trainable_variables)

    saved, draft = (checkpoint.with_suffix(end) for end in (".weights.h5", ".draft.weights.h5"))
    if exists(saved):
        objective.load_weights(saved)
    done = int(optimizer.iterations.numpy())
    saved_at = time.monotonic()
    shown: dict[str, float] = {}
    with progress(checkpoint.name, steps, done) as bar, ThreadPoolExecutor(1) as drawing:
        coming = (drawing.submit(draw, n, _seeded(checkpoint, n)) for n in range(done, steps))
        ahead = next(coming, None)
        for step in range(done, steps):
            assert ahead
            batch, ahead = ahead.result(), next(coming, None)
            for name, value in objective.train_on_batch(batch, return_dict=True).items():
                shown[name] = 0.98 * shown.get(name, value) + 0.02 * value
            bar.set_postfix(shown, refresh=False)
            bar.update()
            if enough(step + 1):
                return
            if step == steps - 1 or time.monotonic() - saved_at > SAVE_EVERY_S:
                objective.save_weights(draft)
                draft.replace(saved)
                saved_at = time.monotonic()


def _seeded(checkpoint: Path, step: int) -> Generator:
    """So that a resumed run draws the batches that it would have drawn."""
    return np.random.default_rng([zlib.crc32(checkpoint.name.encode()), step])


def progress(title: str, total: int, done: int = 0, *, keep: bool = True) -> tqdm:
    return tqdm(desc=title, total=total, initial=done, mininterval=2, leave=keep)
