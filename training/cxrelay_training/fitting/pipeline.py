"""From labelled films to a bundle, stage by stage."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras

from cxrelay.errors import CxrelayError
from cxrelay.findings import screen_names
from cxrelay.imaging.framing import Preprocessing
from cxrelay.model import bundle
from cxrelay.model.manifest import Outputs
from cxrelay.runtime.files import write_durably
from cxrelay_training.data.batches import Batches
from cxrelay_training.data.dataset import NORMAL, Example
from cxrelay_training.data.frames import MAX_FINDINGS, Frames, lung_framer, pack_frames
from cxrelay_training.data.ground_truth import findings_to_learn, labels_to_learn
from cxrelay_training.finders import view_check
from cxrelay_training.finders.lungs import train_lung_finder
from cxrelay_training.fitting.card import model_card
from cxrelay_training.fitting.export import Export, Files, Scored
from cxrelay_training.fitting.job import Job, cached_file
from cxrelay_training.fitting.stages import Networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import BundleRecipe, Round
from cxrelay_training.thresholds import evidence_for_names, for_any_site

log = logging.getLogger(__name__)

SETTINGS = Preprocessing()
MIN_LUNG_MASKS = 100
TRIAL_NOTE = "This is a trial bundle. It suspects nothing, and sends every film to review."


@dataclass(frozen=True, kw_only=True)
class BundleJob(Job):
    """One training run of a whole bundle, stem and all."""

    views: list[Example]
    left_out: str | None  # the source that the first round does without
    unseen: list[Example]  # of a source that nothing trains on; they choose thresholds and names
    recipe: BundleRecipe

    def write_bundles(self, out: Path, left_out: Path) -> bundle.Bundle:
        """The bundle, and on the way one that has not seen the left-out source."""
        backbones, outputs = self.backbones, self.outputs  # fail now, not an hour from now
        keras.utils.set_random_seed(0)

        train, val = self.frames(self.train), self.frames(self.val)
        unseen = self.frames(self.unseen) if self.unseen else None
        with self.precision():
            finders = {bundle.LUNG_FINDER: self._lung_finder, bundle.VIEW_CHECK: self._view_check()}
            networks = Networks(self.recipe, backbones, SETTINGS, outputs)

        def teach(name: str, plan: Round, frames: Frames) -> None:
            batches = Batches(frames, self.labels.index(self.normal), SETTINGS)
            networks.train(batches, plan, self.work / name)

        def write(folder: Path, name: str, train: Frames, val: Frames, earlier: Scored) -> Export:
            log.info("Converting to int8, for %s.", folder)
            export = Export(networks, train, val, outputs, self.work / name)
            elsewhere = earlier.joined(export.scored(unseen))
            self._write(folder, finders, export, export.scored(val), elsewhere, set(train.sources))
            return export

        log.info("Two rounds follow, each of teachers, stem and members. The stems take longest.")
        left_out_films = Scored([], [])
        if self.left_out is None:
            teach("first", self.recipe.first, train)
        else:
            fewer, fewer_val = (each[each.sources != self.left_out] for each in (train, val))
            teach("first", self.recipe.first, fewer)
            export = write(left_out, "first", fewer, fewer_val, left_out_films)
            left_out_films = export.scored(train[train.sources == self.left_out])
        teach("second", self.recipe.second, train)
        write(out, "second", train, val, left_out_films)
        return bundle.Bundle(out)

    def frames(self, examples: list[Example]) -> Frames:
        cache = self.work / f"{examples[0].split}-frames"
        return pack_frames(examples, self.outputs, lung_framer(self._lung_finder, SETTINGS), cache)

    @cached_property
    def labels(self) -> list[str]:
        return labels_to_learn(self.train)

    @cached_property
    def outputs(self) -> Outputs:
        findings = findings_to_learn(self.train, self.val, self.normal)
        if len(findings) > MAX_FINDINGS:
            raise CxrelayError(
                f"A bundle has at most {MAX_FINDINGS} findings, and these films have "
                f"{len(findings)}. Choose the labels with --labels."
            )
        return Outputs(self.labels, self.normal, findings)

    @cached_property
    def backbones(self) -> dict[str, Pretrained]:
        return {
            name: self.pretrained(name) for name in (*self.recipe.teachers, *self.recipe.members)
        }

    @cached_property
    def work(self) -> Path:
        unusual: list[object] = [name for name, each in self.backbones.items() if not each.weights]
        unusual += {self.normal, self.weights} - {NORMAL, None}
        settings = self.recipe, self.left_out, *sorted(map(str, unusual))
        return self.folder_for(settings, [*self.views, *self.unseen])

    @cached_property
    def _lung_finder(self) -> bytes:
        if sum(bool(example.lung_mask) for example in self.train) < MIN_LUNG_MASKS:
            log.info("Keeping the shipped lung finder: a new one needs %d masks.", MIN_LUNG_MASKS)
            return bundle.Bundle().read(bundle.LUNG_FINDER)
        steps = self.recipe.lung_steps
        return self._cached("lungs", lambda at: train_lung_finder(self.train, SETTINGS, steps, at))

    def _view_check(self) -> bytes:
        if not self.views:
            log.info("Keeping the shipped view check: a new one needs --views.")
            return bundle.Bundle().read(bundle.VIEW_CHECK)
        steps, backbone = self.recipe.view_check_steps, self.pretrained(view_check.BACKBONE)
        return self._cached(
            "view-check",
            lambda at: view_check.train_view_check(
                self.train, self.views, backbone, SETTINGS, steps, at
            ),
        )

    def _cached(self, stage: str, train: Callable[[Path], bytes]) -> bytes:
        return cached_file(self.work / f"{stage}.tflite", lambda: train(self.work / stage))

    def _write(
        self,
        folder: Path,
        finders: Files,
        export: Export,
        held_out: Scored,
        unseen: Scored,
        sources: set[str],
    ) -> None:
        findings, evidence = self.outputs.findings, evidence_for_names(unseen.ensemble)
        proven = sorted({each.finding for each in evidence if each.holds})
        written = bundle.write_bundle(
            folder,
            finders | export.files,
            purpose=self.recipe.purpose,
            labels=screen_names(self.labels),
            normal=self.normal,
            findings=screen_names(findings),
            independent_findings=True,
            named=proven if self.unseen else findings,
            preprocessing=SETTINGS,
            feature_shape=export.feature_shape,
            members=self.recipe.members,
            thresholds=for_any_site(held_out.ensemble, unseen.ensemble),
            head_thresholds=for_any_site(held_out.head, unseen.head),
        )
        examples = [each for each in self.train + self.val if each.source in sources]
        origins = {name: backbone.origin for name, backbone in self.backbones.items()}
        rows = {name: (origins.get(name, ""), each) for name, each in export.accuracies().items()}
        note = TRIAL_NOTE * (self.recipe.purpose == "trial")
        card = model_card(written, examples, rows, note, evidence)
        write_durably(folder / bundle.MODEL_CARD, card.encode())
