"""From labelled films to a bundle, stage by stage: from nothing, or from another bundle."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras

from cxrelay.model.bundle import Bundle
from cxrelay_training.data.dataset import NORMAL
from cxrelay_training.data.frames import Frames
from cxrelay_training.fitting.export import Export, Scored
from cxrelay_training.fitting.fine_tuning import FineTuned
from cxrelay_training.fitting.stages import Networks
from cxrelay_training.fitting.stem_job import SETTINGS, StemJob
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import BundleRecipe, FineTuning

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BundleJob(StemJob[BundleRecipe]):
    """One training run of a whole bundle, stem and all."""

    left_out: str | None  # the source that the first round does without

    def write_bundles(self, out: Path, left_out: Path) -> Bundle:
        """The bundle, and on the way one that has not seen the left-out source."""
        backbones, outputs = self.backbones, self.outputs  # fail now, not an hour from now
        keras.utils.set_random_seed(0)

        train, val = self.frames(self.train), self.frames(self.val)
        unseen = self.frames(self.unseen) if self.unseen else None
        with self.precision():
            finders = self._finders()
            networks = Networks(self.recipe, backbones, SETTINGS, outputs)

        def write(folder: Path, name: str, train: Frames, val: Frames, earlier: Scored) -> Export:
            log.info("Converting to int8, for %s.", folder)
            export = Export(networks, train, val, outputs, self.work / name)
            elsewhere = earlier.joined(export.scored(unseen))
            self._write(folder, finders, export, elsewhere, set(train.sources))
            return export

        log.info("Two rounds follow, each of teachers, stem and members. The stems take longest.")
        left_out_films = Scored([], [])
        if self.left_out is None:
            networks.train(self._batches(train), self.recipe.first, self.work / "first")
        else:
            fewer, fewer_val = (each[each.sources != self.left_out] for each in (train, val))
            networks.train(self._batches(fewer), self.recipe.first, self.work / "first")
            export = write(left_out, "first", fewer, fewer_val, left_out_films)
            left_out_films = export.scored(train[train.sources == self.left_out])
        networks.train(self._batches(train), self.recipe.second, self.work / "second")
        write(out, "second", train, val, left_out_films)
        return Bundle(out)

    @cached_property
    def backbones(self) -> dict[str, Pretrained]:
        return {
            name: self.pretrained(name) for name in (*self.recipe.teachers, *self.recipe.members)
        }

    @property
    def origins(self) -> dict[str, str]:
        return {name: backbone.origin for name, backbone in self.backbones.items()}

    @cached_property
    def work(self) -> Path:
        unusual: list[object] = [name for name, each in self.backbones.items() if not each.weights]
        unusual += {self.normal, self.weights} - {NORMAL, None}
        settings = self.recipe, self.left_out, *sorted(map(str, unusual))
        return self.folder_for(settings, [*self.views, *self.unseen])


@dataclass(frozen=True, kw_only=True)
class FineTuningJob(StemJob[FineTuning]):
    """One run that carries on from the parent's networks.

    It leaves no source out, as the parent may have trained on any of them.
    """

    def write_bundle(self, out: Path) -> Bundle:
        outputs = self.outputs
        keras.utils.set_random_seed(0)

        train, val = self.frames(self.train), self.frames(self.val)
        unseen = self.frames(self.unseen) if self.unseen else None
        with self.precision():
            finders = self._finders()
            networks = FineTuned(self.recipe, self.parent, outputs)
        networks.train(self._batches(train), self.work / "tuned")

        log.info("Converting to int8, for %s.", out)
        export = Export(networks, train, val, outputs, self.work / "tuned")
        named = self.parent.manifest.named
        self._write(out, finders, export, export.scored(unseen), set(train.sources), named)
        return Bundle(out)

    @property
    def origins(self) -> dict[str, str]:
        return dict.fromkeys((*self.parent.manifest.members, "head"), f"bundle {self.parent.id}")

    @cached_property
    def work(self) -> Path:
        settings = self.recipe, self.parent.id, self.normal
        return self.folder_for(settings, [*self.views, *self.unseen])
