"""One round of training: a whole teacher, then the stem and head, then the members."""

from collections.abc import Mapping
from pathlib import Path

import keras
from keras import layers, ops
from numpy.random import Generator

from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Activations, Losses, Truth
from cxrelay_training.fitting.teacher import Teacher
from cxrelay_training.loop import Batch, Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import BundleRecipe, Round


class Networks:
    """All that reads a frame for disease. A second round carries on from the first."""

    def __init__(
        self,
        recipe: BundleRecipe,
        backbones: Mapping[str, Pretrained],
        settings: Preprocessing,
        outputs: Outputs,
    ) -> None:
        self._recipe = recipe
        self._outputs = outputs
        self.teacher = Teacher(backbones[recipe.teacher], recipe.teacher_side, outputs)
        self.stem = networks.stem(settings.side)
        self._prior = networks.Prior()
        shape = self.stem.output_shape[1:]
        self._trunk = networks.trunk(shape)
        early, middle = (each[-1] for each in self.teacher.front.output_shape)
        self._early_hint = networks.adapter(networks.STEM_LAYERS[-2][-1], early, kernel=3)
        self._hint = networks.adapter(networks.TRUNK_WIDTH, middle)
        self._head_back = networks.with_maps(networks.head_back(), outputs)
        self.head = networks.chain(shape, self._trunk, self._head_back)
        self.members = {}
        for name in recipe.members:
            back = networks.with_maps(backbones[name].halves(settings.side)[1], outputs)
            adapter = networks.adapter(networks.TRUNK_WIDTH, back.input_shape[-1])
            self.members[name] = networks.chain(shape, networks.trunk(shape), adapter, back)

    def train(self, batches: Batches, plan: Round, checkpoints: Path) -> None:
        """`checkpoints` begins the name of each stage's."""
        self.teacher.train(batches, plan.teacher, Path(f"{checkpoints}-teacher"))
        self._train_stem(batches, plan, Path(f"{checkpoints}-stem"))
        self._train_members(batches, plan, Path(f"{checkpoints}-members"))

    def _train_stem(self, batches: Batches, plan: Round, checkpoint: Path) -> None:
        """Stem and head learn the labels, and to follow the teacher at three depths."""
        recipe, losses = self._recipe, Losses(self._outputs, plan.label_weight)
        self.stem.trainable = True
        *_, finer, _ = (each.output for each in self.stem.layers if isinstance(each, layers.ReLU))
        before_relus = [norm.output for norm in networks.norms_of(self.stem)]
        stem = keras.Model(self.stem.input, [finer, self.stem.output, *before_relus])
        teacher = self.teacher.reader(self.stem.input_shape[1])

        def draw(rng: Generator) -> Batch:
            frames, *truth = batches.draw(rng)
            return frames, *teacher.predict_on_batch(frames), *truth

        def terms(frames: Tensor, *rest: Tensor) -> Terms:
            taught, truth = Activations(*rest[:3]), Truth(*rest[3:])
            early, exact, *inside = stem(frames, training=True)
            features = networks.rounded(exact)
            middle = self._trunk(features, training=True)
            maps = self._head_back(middle, training=True)
            imitation = Activations(self._early_hint(early), self._hint(middle), maps)
            error = losses.imitation_error(imitation, taught)
            size = self._prior(features)
            nonzero = networks.nonzero_share(self.stem)
            costs = (
                plan.hint * error
                + recipe.byte_cost * ops.relu(size - recipe.byte_budget)
                + recipe.nonzero_cost * ops.relu(nonzero - recipe.nonzero_budget)
            )
            if plan.dead_cost:
                costs += plan.dead_cost * sum(map(networks.deadness, inside))
            shown = losses.supervision(maps, truth)
            return shown | {
                "loss": shown["loss"] + costs,
                "error": error,
                "bytes": size,
                "zeros": 1 - nonzero,
            }

        fit(
            Objective([stem, self._prior, self.head, self._early_hint, self._hint], terms),
            draw,
            steps=batches.steps(plan.stem.epochs),
            rate=plan.stem.rate,
            checkpoint=checkpoint,
            method=Muon,  # suits small networks that start from nothing; it is slow on large ones
            echoes=recipe.echoes,
        )

    def _train_members(self, batches: Batches, plan: Round, checkpoint: Path) -> None:
        """On the frozen stem, each member learns alone, and the head learns from them all."""
        recipe, losses = self._recipe, Losses(self._outputs, plan.label_weight)
        self.stem.trainable = False
        # The head's trunk can read the features already, and for the teacher's own late stages.
        for name, member in self.members.items():
            _, trunk, adapter, back = member.layers
            trunk.set_weights(self._trunk.get_weights())
            if name == recipe.teacher:
                adapter.set_weights(self._hint.get_weights())
                back.set_weights(self.teacher.back.get_weights())

        def terms(frames: Tensor, *truth: Tensor) -> Terms:
            features = networks.rounded(self.stem(frames))
            readers = self.members | {"head": self.head}
            maps = {name: reader(features, training=True) for name, reader in readers.items()}
            alone = {
                name: losses.supervision(each, Truth(*truth), recipe.focus.get(name, 0))
                for name, each in maps.items()
            }
            *members, head = map(losses.pool, maps.values())
            taught = losses.distillation(head, sum(members) / len(members))
            shown = {name: each["accuracy"] for name, each in alone.items()}
            return shown | {"loss": sum(each["loss"] for each in alone.values()) + taught}

        fit(
            Objective([self.stem, self.head, *self.members.values()], terms),
            batches.draw,
            steps=batches.steps(plan.members.epochs),
            rate=plan.members.rate,
            checkpoint=checkpoint,
        )
