"""A bundle's own networks, trained further with no teacher: the stem and head, then the members."""

import tempfile
from pathlib import Path

import keras
import numpy as np
from numpy.typing import NDArray

from cxrelay.model import bundle
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Truth
from cxrelay_training.fitting.student import Student
from cxrelay_training.loop import Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.models.warm_start import Int8Weights
from cxrelay_training.recipe import FineTuning, Plan

SAMPLE_FILMS = 64  # give the batch norms their first statistics


class FineTuned(Student):
    def __init__(self, recipe: FineTuning, parent: bundle.Bundle, outputs: Outputs) -> None:
        members = {name: Pretrained(name, None) for name in parent.manifest.members}
        super().__init__(recipe, members, parent.manifest.preprocessing, outputs)
        self._parent = parent

    def train(self, batches: Batches, plan: Plan, checkpoints: Path) -> None:
        """`checkpoints` begins the name of each stage's."""
        self.inherit(batches.draw(np.random.default_rng(0), SAMPLE_FILMS)[0])
        for name, objective, stage, method in (
            ("stem", self._stem_objective, plan.stem, Muon),
            ("members", self._members_objective, plan.members, keras.optimizers.AdamW),
        ):
            fit(
                objective(plan),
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
        theirs = _map_names(self._parent.manifest.outputs)
        for file, reader in (files | {bundle.HEAD: self.head}).items():
            weights, activations = Int8Weights(self._parent.read(file)), features
            _, *first_parts, last_part = reader.layers
            _, back, maps = last_part.layers
            for part in (*first_parts, back):
                activations = weights.load(part, activations)
            own = maps.get_weights()
            for number, name in enumerate(_map_names(self._outputs)):
                for ours, inherited in zip(own, weights.last, strict=True):
                    if name in theirs:
                        ours[..., number] = inherited[..., theirs.index(name)]
            maps.set_weights(own)

    def _stem_objective(self, plan: Plan) -> Objective:
        parts, read = self._stem_and_head(plan)
        return Objective(
            parts, lambda frames, *truth: read(networks.to_unit_range(frames), Truth(*truth))[1]
        )

    def _members_objective(self, plan: Plan) -> Objective:
        """The head can read the new features, so it lends its trunk and its maps."""
        for member in self.members.values():
            member.layers[1].set_weights(self._trunk.get_weights())
        self.stem.trainable = self.head.trainable = False

        def terms(frames: Tensor, *truth: Tensor) -> Terms:
            features = networks.rounded(self.stem(networks.to_unit_range(frames)))
            taught = self.head(features)
            return self._following(self.members, features, taught, Truth(*truth), plan)

        return Objective([self.stem, self.head, *self.members.values()], terms)


def _map_names(outputs: Outputs) -> list[str]:
    labels = [f"label {name}" for name in outputs.labels]
    return [*labels, *(f"finding {name}" for name in outputs.findings), "abnormality"]
