"""The teachers: whole pretrained backbones, which read the frame itself."""

from pathlib import Path

import keras
from keras import ops

from cxrelay.errors import CxrelayError
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Losses, Truth
from cxrelay_training.loop import Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import Stage


class Teacher:
    def __init__(self, backbone: Pretrained, side: int, outputs: Outputs) -> None:
        self.name, self._side = backbone.name, side
        self._losses = Losses(outputs)
        self.front, back = backbone.halves(side)
        self.back = networks.with_maps(back, outputs)

    def __call__(self, frames: Tensor, *, training: bool = False) -> Tensor:
        """Its maps."""
        middle = self.front(self._resized(frames), training=training)
        return self.back(middle, training=training)

    def with_hints(self, frames: Tensor) -> list[Tensor]:
        """The fields of `Activations`."""
        finer = [each.output for each in self._layers_at(self._side // 8)]
        if not finer:
            raise CxrelayError(f"{self.name} has no early grid, so it cannot be the first teacher.")
        front = keras.Model(self.front.input, [finer[-1], self.front.output])
        early, middle = front(self._resized(frames))
        return [early, middle, self.back(middle)]

    def train(self, batches: Batches, stage: Stage, checkpoint: Path) -> None:
        # The first layers find edges in any image, and cost a third of each step to train.
        for layer in self._layers_at(self._side // 2) + self._layers_at(self._side // 4):
            layer.trainable = False

        def terms(frames: Tensor, *truth: Tensor) -> Terms:
            maps = self(networks.to_unit_range(frames), training=True)
            return self._losses.supervision(maps, Truth(*truth))

        fit(
            Objective([self.front, self.back], terms),
            batches.drawing(stage.batch),
            steps=batches.steps(stage.epochs, stage.batch),
            rate=stage.rate,
            checkpoint=checkpoint,
            in_processes=True,
        )

    def _resized(self, frames: Tensor) -> Tensor:
        if frames.shape[1] == self._side:
            return frames
        return ops.image.resize(frames, (self._side, self._side), antialias=True)

    def _layers_at(self, grid: int) -> list[keras.Layer]:
        return [each for each in self.front.layers if each.output.shape[1:-1] == (grid, grid)]


def committee(teachers: list[Teacher], side: int) -> keras.Model:
    """From frames to the fields of `Activations`: the first teacher's hints, and the mean maps."""
    frames = keras.Input((side, side, 1), dtype="uint8")
    scaled = networks.to_unit_range(frames)
    first, *others = teachers
    early, middle, maps = first.with_hints(scaled)
    total = sum((teacher(scaled) for teacher in others), maps)
    return keras.Model(frames, [early, middle, total / len(teachers)])
