"""The one training loop: it shows progress, and carries on from its checkpoint after a kill."""

import math
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from cxrelay.runtime.files import exists
from cxrelay.runtime.parallel import in_parallel

Tensor = Any  # the Keras backend's own type
Batch = tuple[NDArray[Any], ...]
Terms = dict[str, Tensor]

BATCH_SIZE = 32
SAVE_EVERY_S = 30
ECHO_GAP = 24  # batches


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
    in_processes: bool = False,
    annotate: Callable[[Batch], Batch] = lambda batch: batch,
    echoes: int = 1,
) -> None:
    """One cycle of the rate. A finished checkpoint is just loaded.

    `draw` can run `in_processes` if it needs no Keras, and `annotate` adds to its batch what does.
    Each batch is used `echoes` times, some steps apart, which pays where one costs much to make.
    """
    warm_up = max(1, steps // 12)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, max(1, steps - warm_up), alpha=0.002, warmup_target=rate, warmup_steps=warm_up
    )
    optimizer = method(schedule, weight_decay=0.05)
    optimizer.exclude_from_weight_decay(
        [weight for weight in objective.trainable_variables if len(weight.shape) < 2]
    )

    def batches(first_step: int) -> Iterator[Batch]:
        first = max(0, first_step // echoes - (echoes - 1) * ECHO_GAP)
        numbers = range(first, math.ceil(steps / echoes))
        drawn = drawn_ahead(lambda _, rng: draw(rng), numbers, checkpoint, in_processes)
        with ThreadPoolExecutor(1) as annotating:
            fresh = annotating.map(annotate, drawn, buffersize=1)
            yield from _echoed(enumerate(fresh, first), echoes, range(first_step, steps))

    descend(objective, optimizer, batches, steps, checkpoint)


def descend(
    objective: Objective,
    optimizer: keras.Optimizer,
    batches: Callable[[int], Iterator[Batch]],
    steps: int,
    checkpoint: Path,
    enough: Callable[[int], bool] = lambda _: False,
) -> None:
    """`batches` is told the first step to take, and `enough` how many have been taken."""
    objective.compile(optimizer)
    optimizer.build(objective.trainable_variables)

    saved, draft = (checkpoint.with_suffix(end) for end in (".weights.h5", ".draft.weights.h5"))
    if exists(saved):
        objective.load_weights(saved)
    done = int(optimizer.iterations.numpy())
    saved_at = time.monotonic()
    shown: dict[str, float] = {}
    with progress(checkpoint.name, steps, done) as bar:
        for taken, batch in enumerate(batches(done) if done < steps else (), done + 1):
            for name, value in objective.train_on_batch(batch, return_dict=True).items():
                shown[name] = 0.98 * shown.get(name, value) + 0.02 * value
            bar.set_postfix(shown, refresh=False)
            bar.update()
            if enough(taken):
                return
            if taken == steps or time.monotonic() - saved_at > SAVE_EVERY_S:
                objective.save_weights(draft)
                draft.replace(saved)
                saved_at = time.monotonic()


def drawn_ahead(
    draw: Callable[[int, Generator], Batch],
    numbers: range,
    checkpoint: Path,
    in_processes: bool = False,
) -> Iterator[Batch]:
    """The batches of those numbers, each drawn while the ones before it train."""

    def numbered(number: int) -> Batch:
        return draw(number, _seeded(checkpoint, number))

    if in_processes:
        yield from in_parallel(numbered, numbers, streaming=True)
    else:
        with ThreadPoolExecutor(1) as drawing:
            yield from drawing.map(numbered, numbers, buffersize=1)


def _echoed(fresh: Iterator[tuple[int, Batch]], echoes: int, steps: range) -> Iterator[Batch]:
    """Each fresh batch, and after it those from one gap earlier, two gaps earlier, and so on."""
    recent: deque[Batch] = deque(maxlen=1 + (echoes - 1) * ECHO_GAP)
    for number, batch in fresh:
        recent.appendleft(batch)
        for echo in range(echoes):
            if number * echoes + echo in steps:
                yield recent[echo * ECHO_GAP % (number + 1)]


def _seeded(checkpoint: Path, step: int) -> Generator:
    """So that a resumed run draws the batches that it would have drawn."""
    return np.random.default_rng([zlib.crc32(checkpoint.name.encode()), step])


def progress(title: str, total: int, done: int = 0, *, keep: bool = True) -> tqdm:
    return tqdm(desc=title, total=total, initial=done, mininterval=2, leave=keep)
