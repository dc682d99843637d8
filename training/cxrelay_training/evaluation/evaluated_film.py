"""One labelled film, with what a model made of it."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cxrelay.imaging.framing import Coverage
from cxrelay.model.bundle import Bundle
from cxrelay.model.decision import decide
from cxrelay.model.manifest import Manifest
from cxrelay.model.profile import Profile
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.result import Result
from cxrelay_training.data.dataset import Example
from cxrelay_training.evaluation.localisation import Hit
from cxrelay_training.papers.run import Run

type Model = Bundle | Run


@dataclass(frozen=True)
class BundleOutput:
    """What a bundle gives for one film before any threshold. A research run has none of it."""

    ensemble: Scores
    head: Prediction
    lungs_blanked: Prediction
    under_15: bool
    payload_bytes: int
    peak_in_lungs: Hit
    peak_in_lesion: Hit | None  # None where the film has no boxes
    peak_in_own_boxes: dict[str, Hit]  # for each finding that has a heat map and a box
    features: NDArray[np.int8] = field(compare=False)
    coverage: Coverage = Coverage.WHOLE


@dataclass(frozen=True)
class EvaluatedFilm:
    example: Example
    result: Result
    # The whole model's, then each part's own, such as a member's. A refused film has none.
    predictions: dict[str, Prediction] = field(default_factory=dict)
    output: BundleOutput | None = None
    held_only_by_high_scores: bool = False  # it would pass if no finding had a `high` threshold

    @classmethod
    def decided(
        cls,
        example: Example,
        output: BundleOutput,
        manifest: Manifest,
        profile: Profile | None = None,
    ) -> Self:
        """With the result that the cloud gives under this manifest and profile."""
        scores, head = output.ensemble, output.head
        if profile:
            manifest = profile.over(manifest)
            stacked = scores.stacked.corrected(profile.ensemble, output.features)
            scores, head = (
                replace(scores, stacked=stacked),
                head.corrected(profile.head, output.features),
            )
        thresholds = manifest.thresholds
        result_under = partial(
            decide, scores, manifest=manifest, under_15=output.under_15, coverage=output.coverage
        )
        result = result_under(thresholds)
        without_high = result_under(thresholds.model_copy(update={"high": {}}))
        return cls(
            example,
            result,
            {"ensemble": scores.stacked, **scores.members, "head": head},
            output,
            held_only_by_high_scores=result.needs_clinician and not without_high.needs_clinician,
        )

    @property
    def prediction(self) -> Prediction:
        return next(iter(self.predictions.values()))

    @property
    def passes(self) -> bool:
        """It was assessed, and has no flag and no review."""
        return bool(self.predictions) and not self.result.needs_clinician


type FilmsByModel = dict[Model, list[EvaluatedFilm]]  # one model, or one for each fold
