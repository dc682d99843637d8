"""What every run shares that writes a bundle with a stem of its own."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.findings import screen_names
from cxrelay.imaging.framing import Preprocessing
from cxrelay.model import bundle
from cxrelay.model.manifest import Outputs
from cxrelay.runtime.files import write_durably
from cxrelay_training.data.batches import Batches
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.frames import MAX_FINDINGS, Frames, lung_framer, pack_frames
from cxrelay_training.data.ground_truth import findings_to_learn, labels_to_learn
from cxrelay_training.finders import view_check
from cxrelay_training.finders.lungs import train_lung_finder
from cxrelay_training.fitting.card import model_card
from cxrelay_training.fitting.export import Export, Files, Scored
from cxrelay_training.fitting.job import Job, cached_file
from cxrelay_training.recipe import StemRecipe
from cxrelay_training.thresholds import evidence_for_names, for_any_site, to_name

log = logging.getLogger(__name__)

SETTINGS = Preprocessing()
MIN_LUNG_MASKS = 100
TRIAL_NOTE = "This is a trial bundle. It suspects nothing, and sends every film to review."


@dataclass(frozen=True, kw_only=True)
class StemJob[Kind: StemRecipe](Job, ABC):
    recipe: Kind
    views: list[Example]
    unseen: list[Example]  # of a source that nothing trains on; they choose thresholds and names
    parent: bundle.Bundle = field(default_factory=bundle.Bundle)  # lends what is not trained anew

    @property
    @abstractmethod
    def work(self) -> Path:
        """The folder of its checkpoints."""

    @property
    @abstractmethod
    def origins(self) -> dict[str, str]:
        """For each network, the weights that it starts from."""

    def _batches(self, frames: Frames) -> Batches:
        return Batches(frames, self.labels.index(self.normal), SETTINGS)

    def _finders(self) -> Files:
        return {bundle.LUNG_FINDER: self._lung_finder, bundle.VIEW_CHECK: self._view_check()}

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
    def _lung_finder(self) -> bytes:
        if sum(bool(example.lung_mask) for example in self.train) < MIN_LUNG_MASKS:
            log.info("Keeping the lung finder: a new one needs %d masks.", MIN_LUNG_MASKS)
            return self.parent.read(bundle.LUNG_FINDER)
        steps = self.recipe.lung_steps
        return self._cached("lungs", lambda at: train_lung_finder(self.train, SETTINGS, steps, at))

    def _view_check(self) -> bytes:
        if not self.views:
            log.info("Keeping the view check: a new one needs --views.")
            return self.parent.read(bundle.VIEW_CHECK)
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
        unseen: Scored,
        sources: set[str],
        named_before: Collection[str] = (),
    ) -> None:
        findings, evidence = self.outputs.findings, evidence_for_names(unseen.ensemble)
        held_out = export.scored_val()
        written = bundle.write_bundle(
            folder,
            finders | export.files,
            purpose=self.recipe.purpose,
            labels=screen_names(self.labels),
            normal=self.normal,
            findings=screen_names(findings),
            independent_findings=True,
            named=to_name(findings, evidence, named_before) if self.unseen else findings,
            preprocessing=SETTINGS,
            feature_shape=export.feature_shape,
            members=export.members,
            thresholds=for_any_site(held_out.ensemble, unseen.ensemble),
            head_thresholds=for_any_site(held_out.head, unseen.head),
        )
        examples = [each for each in self.train + self.val if each.source in sources]
        rows = {
            name: (self.origins.get(name, ""), each) for name, each in export.accuracies().items()
        }
        note = TRIAL_NOTE * (self.recipe.purpose == "trial")
        card = model_card(written, examples, rows, note, evidence)
        write_durably(folder / bundle.MODEL_CARD, card.encode())
