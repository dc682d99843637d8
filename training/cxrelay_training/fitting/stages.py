"""One round of training: the teachers, then the stem and head, then the members."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
from keras import layers

from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Activations, Losses, Truth, hint_error
from cxrelay_training.fitting.teacher import Teacher, committee
from cxrelay_training.loop import Batch, Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import BundleRecipe, Round, Stage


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
        self.teachers = [
            Teacher(backbones[name], recipe.teacher_side, outputs) for name in recipe.teachers
        ]
        self._committee = committee(self.teachers, settings.side)
        self.stem = networks.stem(settings.side)
        self._prior = networks.Prior()
        shape = self.stem.output_shape[1:]
        self._trunk = networks.trunk(shape)
        early, middle, _ = (each[-1] for each in self._committee.output_shape)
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
        for teacher in self.teachers:
            rate = plan.teacher.rate * self._recipe.teacher_rates.get(teacher.name, 1)
            stage = plan.teacher.model_copy(update={"rate": rate})
            teacher.train(batches, stage, Path(f"{checkpoints}-teacher-{teacher.name}"))
        # Muon suits small networks that start from nothing. It is slow on large ones.
        stem = self.stem_objective(plan)
        self._distil(stem, batches, plan.stem, Path(f"{checkpoints}-stem"), method=Muon)
        self.start_members()
        members = self.members_objective(plan)
        self._distil(members, batches, plan.members, Path(f"{checkpoints}-members"))

    def stem_objective(self, plan: Round) -> Objective:
        """Stem and head learn the truth, the teachers' maps, and the first teacher's hints."""
        recipe, losses = self._recipe, Losses(self._outputs, plan.label_weight)
        self.stem.trainable = True
        *_, finer, _ = (each.output for each in self.stem.layers if isinstance(each, layers.ReLU))
        before_relus = [norm.output for norm in networks.norms_of(self.stem)]
        stem = keras.Model(self.stem.input, [finer, self.stem.output, *before_relus])

        def terms(frames: Tensor, taught: Activations, truth: Truth) -> Terms:
            early, exact, *inside = stem(frames, training=True)
            features = networks.rounded(exact)
            middle = self._trunk(features, training=True)
            maps = self._head_back(middle, training=True)
            error = hint_error(self._early_hint(early), self._hint(middle), taught)
            size = self._prior(features)
            nonzero = networks.nonzero_share(self.stem)
            costs = (
                plan.hint * error
                + plan.distillation * losses.distillation(maps, taught.maps)
                + recipe.byte_cost * keras.ops.relu(size - recipe.byte_budget)
                + recipe.nonzero_cost * keras.ops.relu(nonzero - recipe.nonzero_budget)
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

        return _student([stem, self._prior, self.head, self._early_hint, self._hint], terms)

    def start_members(self) -> None:
        """The head's trunk can read the features already, and for the first teacher's own back."""
        for name, member in self.members.items():
            _, trunk, adapter, back = member.layers
            trunk.set_weights(self._trunk.get_weights())
            if name == self.teachers[0].name:
                adapter.set_weights(self._hint.get_weights())
                back.set_weights(self.teachers[0].back.get_weights())

    def members_objective(self, plan: Round) -> Objective:
        """On the frozen stem, the head and each member learn the truth and the teachers' maps."""
        losses = Losses(self._outputs, plan.label_weight)
        readers = self.members | {"head": self.head}
        self.stem.trainable = False

        def terms(frames: Tensor, taught: Activations, truth: Truth) -> Terms:
            features = networks.rounded(self.stem(frames))
            shown: Terms = {"loss": 0}
            for name, reader in readers.items():
                maps = reader(features, training=True)
                own = losses.supervision(maps, truth, self._recipe.focus.get(name, 0))
                following = plan.distillation * losses.distillation(maps, taught.maps)
                shown |= {name: own["accuracy"], "loss": shown["loss"] + own["loss"] + following}
            return shown

        return _student([self.stem, *readers.values()], terms)

    def _distil(
        self, objective: Objective, batches: Batches, stage: Stage, checkpoint: Path, **options: Any
    ) -> None:
        def with_teachers(batch: Batch) -> Batch:
            frames, *truth = batch
            return frames, *self._committee.predict_on_batch(frames), *truth

        fit(
            objective,
            batches.drawing(stage.batch),
            steps=batches.steps(stage.epochs, stage.batch),
            rate=stage.rate,
            checkpoint=checkpoint,
            in_processes=True,
            annotate=with_teachers,
            echoes=self._recipe.echoes,
            **options,
        )


def _student(
    parts: list[keras.Layer], terms: Callable[[Tensor, Activations, Truth], Terms]
) -> Objective:
    """For batches that hold the teachers' activations between the frames and the truth."""
    count = len(Activations._fields)

    def unpacked(frames: Tensor, *rest: Tensor) -> Terms:
        taught, truth = Activations(*rest[:count]), Truth(*rest[count:])
        return terms(networks.to_unit_range(frames), taught, truth)

    return Objective(parts, unpacked)
