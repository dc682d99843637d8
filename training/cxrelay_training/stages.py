"""The stages of training: a whole teacher, the stem with its first member, and further members."""

from pathlib import Path

import keras
from keras import ops

from cxrelay_training import networks
from cxrelay_training.backbones import Backbone
from cxrelay_training.fitting import Objective, Tensor, Terms, fit
from cxrelay_training.frames import Frames
from cxrelay_training.recipe import Recipe

TEMPERATURE = 2  # softens the teacher's verdicts, so that its doubts teach too


class Stages:
    def __init__(self, frames: Frames, label_count: int, recipe: Recipe, checkpoints: Path) -> None:
        self.frames = frames
        self.label_count = label_count
        self.recipe = recipe
        self.checkpoints = checkpoints

    def teacher(self, backbone: Backbone) -> tuple[keras.Model, keras.Model]:
        """The whole backbone, fitted to the labels, in its two halves."""
        front, back = self._halves(backbone)
        # The first layers find edges in any image, and cost a third of each step to train.
        for layer in front.layers:
            layer.trainable = layer.output.shape[1] < 2 * front.output_shape[1]

        def terms(frames: Tensor, labels: Tensor) -> Terms:
            return _verdict(_logits(back(front(frames, training=True), training=True)), labels)

        self._fit("teacher", Objective([front, back], terms), self.recipe.teacher_epochs, 1e-3)
        return front, back

    def stem_and_first_member(
        self, name: str, backbone: Backbone
    ) -> tuple[keras.Model, keras.Model]:
        """A stem and an adapter learn to stand in for the teacher's front, in few bytes."""
        front, teacher_back = self.teacher(backbone)
        _, back = self._halves(backbone)
        back.set_weights(teacher_back.get_weights())
        front.trainable = teacher_back.trainable = False
        stem, prior = networks.stem(self.frames.settings.side), networks.Prior()
        adapter = networks.adapter(stem.output_shape[1:], front.output_shape[-1])
        recipe = self.recipe

        def imitate(frames: Tensor) -> tuple[Tensor, Tensor, Terms]:
            features = networks.rounded(stem(frames, training=True))
            imitation, original = adapter(features, training=True), front(frames)
            error = _relative_error(imitation, original)
            size, nonzero = prior(features), networks.nonzero_share(stem)
            charged = size + 9 * ops.relu(size - recipe.byte_budget)
            too_dense = ops.relu(nonzero - recipe.nonzero_budget)
            loss = error + recipe.byte_cost * charged + recipe.nonzero_cost * too_dense
            shown = {"loss": loss, "error": error, "bytes": size, "zeros": 1 - nonzero}
            return imitation, original, shown

        def joint(frames: Tensor, labels: Tensor) -> Terms:
            imitation, original, costs = imitate(frames)
            logits = _logits(back(imitation, training=True))
            verdict = _verdict(logits, labels)
            taught = _distillation(logits, _logits(teacher_back(original)))
            return costs | verdict | {"loss": costs["loss"] + verdict["loss"] + taught}

        parts = [stem, prior, adapter, front]
        mimic = Objective(parts, lambda frames, _: imitate(frames)[2])
        self._fit("mimic", mimic, recipe.mimic_epochs, 4e-3)
        together = Objective([*parts, back, teacher_back], joint)
        self._fit("joint", together, recipe.joint_epochs, 7e-4)
        stem.trainable = False
        return stem, self._finish(name, stem, adapter, back, recipe.first_member_epochs)

    def member(self, name: str, backbone: Backbone, stem: keras.Model) -> keras.Model:
        """One more member on the frozen stem. No device has to change for it."""
        front, back = self._halves(backbone)
        front.trainable = False
        adapter = networks.adapter(stem.output_shape[1:], front.output_shape[-1])

        def mimic(frames: Tensor, _: Tensor) -> Terms:
            imitation = adapter(networks.rounded(stem(frames)), training=True)
            return {"loss": _relative_error(imitation, front(frames))}

        self._fit(
            f"{name}-adapter",
            Objective([stem, adapter, front], mimic),
            self.recipe.adapter_epochs,
            4e-3,
        )
        return self._finish(name, stem, adapter, back, self.recipe.member_epochs)

    def _finish(
        self, name: str, stem: keras.Model, adapter: keras.Model, back: keras.Model, epochs: float
    ) -> keras.Model:
        """Fit a member to the labels, on the features that the frozen stem really sends."""
        member = keras.Sequential([adapter.input, adapter, back])

        def terms(frames: Tensor, labels: Tensor) -> Terms:
            return _verdict(_logits(member(networks.rounded(stem(frames)), training=True)), labels)

        self._fit(name, Objective([stem, adapter, back], terms), epochs, 1e-3)
        return member

    def _halves(self, backbone: Backbone) -> tuple[keras.Model, keras.Model]:
        front, back = backbone.build(self.frames.settings.side)
        return front, networks.class_maps(back, self.label_count)

    def _fit(self, stage: str, objective: Objective, epochs: float, rate: float) -> None:
        steps, checkpoint = self.frames.steps(epochs), self.checkpoints / stage
        fit(objective, self.frames.draw, steps=steps, rate=rate, checkpoint=checkpoint)


def _logits(class_maps: Tensor) -> Tensor:
    return ops.mean(class_maps, axis=(1, 2))


def _verdict(logits: Tensor, labels: Tensor) -> Terms:
    targets = ops.one_hot(labels, logits.shape[-1])
    loss = keras.losses.categorical_crossentropy(targets, logits, True, label_smoothing=0.03)
    right = keras.metrics.categorical_accuracy(targets, logits)
    return {"loss": ops.mean(loss), "accuracy": ops.mean(right)}


def _distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    ours, theirs = (ops.log_softmax(each / TEMPERATURE) for each in (logits, teacher_logits))
    return TEMPERATURE**2 * ops.mean(ops.sum(ops.exp(theirs) * (theirs - ours), axis=-1))


def _relative_error(imitation: Tensor, original: Tensor) -> Tensor:
    imitation, original = ops.cast(imitation, "float32"), ops.cast(original, "float32")
    return ops.mean(ops.square(imitation - original)) / ops.mean(ops.square(original))
