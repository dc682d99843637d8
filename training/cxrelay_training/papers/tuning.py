"""Fine-tuning one member on a paper's schedule."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import special

from cxrelay.imaging.framing import Preprocessing
from cxrelay.runtime.files import exists, write_durably
from cxrelay_training.data.augment import augment
from cxrelay_training.data.frames import Frames, Pixels
from cxrelay_training.fitting.losses import TEMPERATURE
from cxrelay_training.loop import Batch, Objective, Tensor, Terms, descend, drawn_ahead, progress
from cxrelay_training.recipe import Ensemble, Phase

Array = NDArray[Any]
Labels = NDArray[np.int32]


class Schedule:
    """The films, phases and weights of labels that every member of a run shares."""

    def __init__(self, recipe: Ensemble, labels: Labels, normal: int | None) -> None:
        self.films = undersampled(labels) if recipe.undersample else np.arange(len(labels))
        self._labels, self._phases = labels, recipe.phases
        counts = np.bincount(labels[self.films])
        self._weights = counts.mean() / counts if recipe.class_weights else np.ones(len(counts))
        is_normal = np.arange(len(counts)) == normal
        self._alike = {False: np.eye(len(counts)), True: is_normal[:, None] == is_normal}
        films_a_share = recipe.epochs * len(self.films) / sum(each.share for each in self._phases)
        steps = [math.ceil(films_a_share * each.share / each.batch) for each in self._phases]
        self._ends, self.steps = np.cumsum(steps), sum(steps)
        epochs = np.repeat([each.batch for each in self._phases], steps).cumsum() // len(self.films)
        last_steps = (np.flatnonzero(np.diff(epochs)) + 1).tolist()
        # A coarse phase has not learnt the labels that `val` would judge it by.
        self.epoch_ends = {n + 1 for n in last_steps if not self.phase(n).coarse} | {self.steps}

    def phase(self, step: int) -> Phase:
        return self._phases[int(np.searchsorted(self._ends, step, "right"))]

    def rate(self) -> Any:
        # Keras gives a boundary to the phase before it, and wants one even for a single phase.
        rates = [phase.rate for phase in self._phases]
        boundaries = (self._ends - 1).tolist()
        return keras.optimizers.schedules.PiecewiseConstantDecay(boundaries, [*rates, rates[-1]])

    def draw(self, step: int, rng: Generator) -> tuple[Array, Array, Array]:
        """Films, the labels that count as right for each, and their weights."""
        phase = self.phase(step)
        films = rng.choice(self.films, phase.batch)
        labels = self._labels[films]
        right, weights = self._alike[phase.coarse][labels], self._weights[labels]
        return films, right.astype(np.float32), weights.astype(np.float32)


def undersampled(labels: Labels) -> NDArray[np.int64]:
    """The commonest label is cut down, at random, to the size of the next."""
    limit = np.sort(np.bincount(labels))[-2]
    shuffled = np.random.default_rng(0).permutation
    return np.concatenate([shuffled(np.flatnonzero(labels == n))[:limit] for n in set(labels)])


class EarlyStop:
    """Keeps the weights of the best epoch. Its record is on disk, so a resumed run carries on."""

    def __init__(self, model: keras.Model, patience: int, checkpoint: Path) -> None:
        self._model, self._patience = model, patience
        self._record = checkpoint.with_suffix(".losses.json")
        self._best = checkpoint.with_suffix(".best.weights.h5")

    def is_due(self, step: int, loss: float) -> bool:
        stored = json.loads(self._record.read_bytes()) if exists(self._record) else {}
        losses = {int(at): value for at, value in stored.items()} | {step: loss}
        best = min(losses, key=losses.__getitem__)
        if best == step:
            draft = self._best.with_suffix(".draft.weights.h5")
            self._model.save_weights(draft)
            draft.replace(self._best)
        write_durably(self._record, json.dumps(losses).encode())
        return sum(best < at <= step for at in losses) >= self._patience

    def restore(self) -> None:
        self._model.load_weights(self._best)


@dataclass(frozen=True)
class FineTuner:
    recipe: Ensemble
    schedule: Schedule
    train: Frames
    prepare: Callable[[Pixels], Array]  # a frame to what a member reads
    val_inputs: Array
    val_labels: Labels

    def tune(
        self,
        body: keras.Model,
        head: keras.Model,
        checkpoint: Path,
        *,
        frozen: bool = False,
        teacher: Callable[[Array], Array] | None = None,
    ) -> None:
        """The teacher gives logits for one input."""
        model = keras.Sequential([body, head])
        grids = None
        val = self.val_inputs
        if frozen:
            model = head
            grids = _in_batches(body, self.train.pixels, self.prepare)
            val = _in_batches(body, val) if self.recipe.patience else val

        def draw(step: int, rng: Generator) -> Batch:
            films, right, weights = self.schedule.draw(step, rng)
            if grids is not None:
                return grids[films], right, weights
            inputs = np.stack([self.prepare(self._varied(film, rng)) for film in films])
            if teacher is None:
                return inputs, right, weights
            taught = np.stack([teacher(each) for each in inputs])
            return inputs, right, weights, special.softmax(taught / TEMPERATURE, axis=-1)

        def terms(inputs: Tensor, right: Tensor, weights: Tensor, taught: Tensor = None) -> Terms:
            logits = model(inputs, training=True)
            misfit = -ops.logsumexp(ops.log_softmax(logits) - 1e4 * (1 - right), axis=-1)
            if taught is not None:
                misfit += ops.categorical_crossentropy(taught, logits / TEMPERATURE, True)
            called = ops.one_hot(ops.argmax(logits, axis=-1), logits.shape[-1])
            accuracy = ops.mean(ops.sum(called * right, axis=-1))
            return {"loss": ops.mean(weights * misfit), "accuracy": accuracy}

        stop = EarlyStop(model, self.recipe.patience, checkpoint) if self.recipe.patience else None

        def enough(steps: int) -> bool:
            if not stop or steps not in self.schedule.epoch_ends:
                return False
            log_probabilities = special.log_softmax(_in_batches(model, val), axis=-1)
            return stop.is_due(
                steps, float(-log_probabilities[range(len(val)), self.val_labels].mean())
            )

        optimizer = keras.optimizers.Adam(self.schedule.rate())
        steps = self.schedule.steps

        def batches(first_step: int) -> Iterator[Batch]:
            return drawn_ahead(draw, range(first_step, steps), checkpoint)

        descend(Objective([model], terms), optimizer, batches, steps, checkpoint, enough)
        if stop:
            stop.restore()

    def _varied(self, film: int, rng: Generator) -> Pixels:
        return augment(self.train.pixels[film], self.train.lesions[film], rng, Preprocessing())[0]


def _in_batches(
    model: keras.Model, items: Array, prepare: Callable[[Any], Array] = np.asarray
) -> Array:
    """The last batch is filled up, as a new shape would have the model traced again."""
    size, outputs = 32, []
    with progress("reading", len(items), keep=False) as bar:
        for first in range(0, len(items), size):
            batch = np.stack([prepare(each) for each in items[first : first + size]])
            filled = np.resize(batch, (size, *batch.shape[1:]))
            outputs.append(model.predict_on_batch(filled)[: len(batch)])
            bar.update(len(batch))
    return np.concatenate(outputs)
