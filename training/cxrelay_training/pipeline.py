"""From labelled films to a bundle, stage by stage."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras

from cxrelay import bundle
from cxrelay.files import make_folder, write_durably
from cxrelay.framing import Preprocessing
from cxrelay.litert import Model
from cxrelay_training.backbones import BACKBONES
from cxrelay_training.batches import Batches
from cxrelay_training.card import model_card
from cxrelay_training.dataset import NORMAL, Example
from cxrelay_training.export import Export, Files, Opinions
from cxrelay_training.frames import Frames, pack_frames
from cxrelay_training.gate import train_gate
from cxrelay_training.lettering import train_lettering_finder
from cxrelay_training.lungs import train_lung_finder
from cxrelay_training.recipe import Recipe, Round
from cxrelay_training.stages import Networks
from cxrelay_training.thresholds import for_any_site

log = logging.getLogger(__name__)

SETTINGS = Preprocessing()
MIN_LUNG_MASKS = 100
SCREEN_NAMES = {"covid": "COVID-19"}


@dataclass(frozen=True)
class Run:
    """One training run. It never sees a film of the test split."""

    train: list[Example]
    val: list[Example]
    views: list[Example]
    left_out: str | None  # the source that the first round does without
    recipe: Recipe
    checkpoints: Path
    bfloat16: bool

    def write_bundles(self, out: Path, left_out: Path) -> bundle.Bundle:
        """The bundle, and on the way one that has not seen the left-out source."""
        make_folder(out)
        make_folder(self.work, private=True)
        log.info("Training on %d films. Checkpoints are in %s.", len(self.train), self.work)
        for name in self.recipe.backbones:
            BACKBONES[name].weights()  # fail now, not an hour from now
        keras.utils.set_random_seed(0)

        train, val = self.frames(self.train), self.frames(self.val)
        keras.config.set_dtype_policy("mixed_bfloat16" if self.bfloat16 else "float32")
        guards = {bundle.LUNG_FINDER: self._lung_finder} | self._guards(train)
        networks = Networks(self.recipe, SETTINGS, len(self.labels))
        keras.config.set_dtype_policy("float32")

        def teach(plan: Round, frames: Frames) -> None:
            networks.train(Batches(frames, self.labels.index(NORMAL), SETTINGS), plan, self.work)

        def write(
            folder: Path, plan: Round, train: Frames, val: Frames, unseen: Opinions
        ) -> Export:
            log.info("Converting to int8, for %s.", folder)
            export = Export(networks, train, val, self.labels, self.work / plan.name)
            self._write(folder, guards, export, export.opinions(val), unseen, set(train.sources))
            return export

        unseen = Opinions([], [])
        if self.left_out is None:
            teach(self.recipe.first, train)
        else:
            fewer, fewer_val = (each[each.sources != self.left_out] for each in (train, val))
            teach(self.recipe.first, fewer)
            export = write(left_out, self.recipe.first, fewer, fewer_val, unseen)
            unseen = export.opinions(train[train.sources == self.left_out])
        teach(self.recipe.second, train)
        write(out, self.recipe.second, train, val, unseen)
        return bundle.Bundle(out)

    def frames(self, examples: list[Example]) -> Frames:
        cache = self.work / f"{examples[0].split}-frames"
        return pack_frames(examples, self.labels, Model(self._lung_finder), SETTINGS, cache)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({example.label for example in self.train})

    @cached_property
    def work(self) -> Path:
        """Checkpoints resume a run only on the same films, labels and recipe."""
        digest = hashlib.sha256(repr((self.recipe, self.left_out)).encode())
        for each in self.train + self.val + self.views:
            digest.update(repr((each.label, each.split, each.source, each.lesions)).encode())
            for file in filter(None, (each.path, each.lung_mask)):
                digest.update(file.read_bytes())
        return self.checkpoints / digest.hexdigest()[:12]

    @cached_property
    def _lung_finder(self) -> bytes:
        if sum(bool(example.lung_mask) for example in self.train) < MIN_LUNG_MASKS:
            log.info("Keeping the shipped lung finder: a new one needs %d masks.", MIN_LUNG_MASKS)
            return bundle.Bundle().read(bundle.LUNG_FINDER)
        steps = self.recipe.lung_steps
        return self._once("lungs", lambda at: train_lung_finder(self.train, SETTINGS, steps, at))

    def _guards(self, frames: Frames) -> Files:
        """What keeps wrong images from a diagnosis, and names from the cloud."""
        if not self.views:
            log.info("Keeping the shipped gate and lettering finder: new ones need --views.")
            return {
                name: bundle.Bundle().read(name) for name in (bundle.GATE, bundle.LETTERING_FINDER)
            }
        recipe = self.recipe
        return {
            bundle.GATE: self._once(
                "gate",
                lambda at: train_gate(self.train, self.views, SETTINGS, recipe.gate_steps, at),
            ),
            bundle.LETTERING_FINDER: self._once(
                "lettering",
                lambda at: train_lettering_finder(frames.pixels, recipe.lettering_steps, at),
            ),
        }

    def _once(self, stage: str, train: Callable[[Path], bytes]) -> bytes:
        if not (made := self.work / f"{stage}.tflite").exists():
            write_durably(made, train(self.work / stage))
        return made.read_bytes()

    def _write(
        self,
        folder: Path,
        guards: Files,
        export: Export,
        seen: Opinions,
        unseen: Opinions,
        sources: set[str],
    ) -> None:
        written = bundle.write_bundle(
            folder,
            guards | export.files,
            labels={label: SCREEN_NAMES.get(label, label) for label in self.labels},
            normal=NORMAL,
            preprocessing=SETTINGS,
            feature_shape=export.feature_shape,
            members=self.recipe.backbones,
            thresholds=for_any_site(seen.ensemble, unseen.ensemble, NORMAL),
            head_thresholds=for_any_site(seen.head, unseen.head, NORMAL),
        )
        examples = [each for each in self.train + self.val if each.source in sources]
        card = model_card(written, examples, export.accuracies())
        write_durably(folder / bundle.MODEL_CARD, card.encode())
