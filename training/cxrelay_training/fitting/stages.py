"""One round of training: the teachers, then the stem and head, then the members."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.batches import Batches
from cxrelay_training.fitting.losses import Activations, Losses, Truth, hint_error
from cxrelay_training.fitting.student import Student
from cxrelay_training.fitting.teacher import Teacher, committee
from cxrelay_training.loop import Batch, Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import BundleRecipe, Round, Stage


class Networks(Student):
    """A student and its teachers. A second round carries on from the first."""

    def __init__(
        self,
        recipe: BundleRecipe,
        backbones: Mapping[str, Pretrained],
        settings: Preprocessing,
        outputs: Outputs,
    ) -> None:
        super().__init__(
            recipe, {name: backbones[name] for name in recipe.members}, settings, outputs
        )
        self._recipe = recipe
        self.teachers = [
            Teacher(backbones[name], recipe.teacher_side, outputs) for name in recipe.teachers
        ]
        self._committee = committee(self.teachers, settings.side)
        early, middle, _ = (each[-1] for each in self._committee.output_shape)
        self._early_hint = networks.adapter(networks.STEM_LAYERS[-2][-1], early, kernel=3)
        self._hint = networks.adapter(networks.TRUNK_WIDTH, middle)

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
        parts, read = self._stem_and_head(plan)
        losses = Losses(self._outputs)

        def terms(frames: Tensor, taught: Activations, truth: Truth) -> Terms:
            own, shown = read(frames, truth)
            error = hint_error(self._early_hint(own.early), self._hint(own.middle), taught)
            following = plan.distillation * losses.distillation(own.maps, taught.maps)
            return shown | {"loss": shown["loss"] + plan.hint * error + following, "error": error}

        return _taught([*parts, self._early_hint, self._hint], terms)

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
        readers = self.members | {"head": self.head}
        self.stem.trainable = False

        def terms(frames: Tensor, taught: Activations, truth: Truth) -> Terms:
            features = networks.rounded(self.stem(frames))
            return self._following(readers, features, taught.maps, truth, plan)

        return _taught([self.stem, *readers.values()], terms)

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


def _taught(
    parts: list[keras.Layer], terms: Callable[[Tensor, Activations, Truth], Terms]
) -> Objective:
    """For batches that hold the teachers' activations between the frames and the truth."""
    count = len(Activations._fields)

    def unpacked(frames: Tensor, *rest: Tensor) -> Terms:
        taught, truth = Activations(*rest[:count]), Truth(*rest[count:])
        return terms(networks.to_unit_range(frames), taught, truth)

    return Objective(parts, unpacked)
