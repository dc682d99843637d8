"""A bundle's own networks, trained further: the stem and the head, and then the members."""

import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from cxrelay.model import bundle
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Losses, Truth
from cxrelay_training.fitting.student import Student
from cxrelay_training.loop import Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.models.convert import in_float32
from cxrelay_training.models.warm_start import Int8Weights
from cxrelay_training.recipe import FineTuning

SAMPLE_FILMS = 64  # give the batch norms their first statistics


class FineTuned(Student):
    def __init__(self, recipe: FineTuning, parent: bundle.Bundle, outputs: Outputs) -> None:
        members = {name: Pretrained(name, None) for name in parent.manifest.members}
        super().__init__(recipe, members, parent.manifest.preprocessing, outputs)
        self._recipe, self._parent = recipe, parent
        theirs = _map_names(parent.manifest.outputs)
        # The parent's number for each of our maps that it has too.
        self._shared = {
            number: theirs.index(name)
            for number, name in enumerate(_map_names(outputs))
            if name in theirs
        }

    def train(self, batches: Batches, checkpoints: Path) -> None:
        """`checkpoints` begins the name of each stage's."""
        self.inherit(batches.draw(np.random.default_rng(0), SAMPLE_FILMS)[0])
        parent = keras.Sequential([in_float32(self.stem), in_float32(self.head)])
        plan = self._recipe.plan
        for name, objective, stage, method in (
            ("stem", self._stem_objective, plan.stem, Muon),
            ("recall", lambda: self._recall_objective(parent), plan.recall, Muon),
            ("members", self._members_objective, plan.members, keras.optimizers.AdamW),
        ):
            fit(
                objective(),
                batches.drawing(stage.batch),
                steps=batches.steps(stage.epochs, stage.batch),
                rate=stage.rate,
                checkpoint=Path(f"{checkpoints}-{name}"),
                method=method,
                in_processes=True,
            )

    def inherit(self, frames: NDArray[np.uint8]) -> None:
        """Take the parent's weights, and its map for each output that it has too."""
        with tempfile.NamedTemporaryFile(suffix=bundle.FLOAT_STEM) as checked:
            Path(checked.name).write_bytes(self._parent.read(bundle.FLOAT_STEM))
            self.stem.load_weights(checked.name)
        features = np.asarray(networks.rounded(self.stem(networks.to_unit_range(frames))))
        files = {bundle.member_file(name): each for name, each in self.members.items()}
        for file, reader in (files | {bundle.HEAD: self.head}).items():
            weights, activations = Int8Weights(self._parent.read(file)), features
            _, *first_parts, last_part = reader.layers
            _, back, maps = last_part.layers
            for part in (*first_parts, back):
                activations = weights.load(part, activations)
            own = maps.get_weights()
            for ours, theirs in zip(own, weights.last, strict=True):
                ours[..., list(self._shared)] = theirs[..., list(self._shared.values())]
            maps.set_weights(own)

    def _stem_objective(self) -> Objective:
        parts, read = self._stem_and_head(self._recipe.plan)
        return Objective(
            parts, lambda frames, *truth: read(networks.to_unit_range(frames), Truth(*truth))[1]
        )

    def _recall_objective(self, parent: keras.Model) -> Objective:
        """The same, and the parent's maps on the films that have a label, which it has learnt."""
        plan, losses = self._recipe.plan, Losses(self._outputs)
        parts, read = self._stem_and_head(plan)
        is_shared = np.isin(range(self.head.output_shape[-1]), list(self._shared))

        def terms(frames: Tensor, *fields: Tensor) -> Terms:
            frames, truth = networks.to_unit_range(frames), Truth(*fields)
            own, shown = read(frames, truth)
            knows = ops.logical_and(truth.label[:, None, None, None] >= 0, is_shared)
            taught = ops.stop_gradient(ops.where(knows, parent(frames, training=False), own.maps))
            following = plan.distillation * losses.distillation(own.maps, taught)
            return shown | {"loss": shown["loss"] + following}

        return Objective(parts, terms)

    def _members_objective(self) -> Objective:
        """The head can read the new features, so it lends its trunk and its maps."""
        for member in self.members.values():
            member.layers[1].set_weights(self._trunk.get_weights())
        self.stem.trainable = self.head.trainable = False

        def terms(frames: Tensor, *truth: Tensor) -> Terms:
            features = networks.rounded(self.stem(networks.to_unit_range(frames)))
            taught = self.head(features)
            return self._following(self.members, features, taught, Truth(*truth), self._recipe.plan)

        return Objective([self.stem, self.head, *self.members.values()], terms)


def _map_names(outputs: Outputs) -> list[str]:
    labels = [f"label {name}" for name in outputs.labels]
    return [*labels, *(f"finding {name}" for name in outputs.findings), "abnormality"]
