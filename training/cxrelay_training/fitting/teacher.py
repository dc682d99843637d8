"""The teacher: a whole pretrained backbone, which reads the frame itself."""

from pathlib import Path

import keras
from keras import ops

from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Activations, Losses, Truth
from cxrelay_training.loop import Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import Stage


class Teacher:
    def __init__(self, backbone: Pretrained, side: int, outputs: Outputs) -> None:
        self.side = side
        self._losses = Losses(outputs)
        front, back = backbone.halves(side)
        *_, finer = (layer.output for layer in front.layers if layer.output.shape[1] == side // 8)
        self.front = keras.Model(front.input, [finer, front.output])
        self.back = networks.with_maps(back, outputs)
        self.parts = [self.front, self.back]

    def __call__(self, frames: Tensor, *, training: bool = False) -> Activations:
        small = ops.image.resize(frames, (self.side, self.side), antialias=True)
        early, middle = self.front(small, training=training)
        return Activations(early, middle, self.back(middle, training=training))

    def reader(self, side: int) -> keras.Model:
        """From frames of that side to the fields of `Activations`."""
        frames = keras.Input((side, side, 1))
        return keras.Model(frames, list(self(frames)))

    def train(self, batches: Batches, stage: Stage, checkpoint: Path) -> None:
        self.front.trainable = self.back.trainable = True
        # The first layers find edges in any image, and cost a third of each step to train.
        for layer in self.front.layers:
            layer.trainable = layer.output.shape[1] < self.side // 4

        def terms(frames: Tensor, *truth: Tensor) -> Terms:
            return self._losses.supervision(self(frames, training=True).maps, Truth(*truth))

        objective, steps = Objective(self.parts, terms), batches.steps(stage.epochs)
        fit(objective, batches.draw, steps=steps, rate=stage.rate, checkpoint=checkpoint)
