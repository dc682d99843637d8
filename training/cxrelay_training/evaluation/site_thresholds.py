"""A copy of a bundle, with thresholds that suit one site's films."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.model.bundle_copy import copy_for_site
from cxrelay.model.manifest import Thresholds
from cxrelay.model.scoring import Prediction
from cxrelay_training.data.ground_truth import known_findings
from cxrelay_training.evaluation.evaluated_film import BundleOutput, EvaluatedFilm
from cxrelay_training.thresholds import ScoredFilm, films_needed, for_sensitivity

CHANGE = (
    "Its thresholds were set on {count} diseased films, for a sensitivity of {sensitivity:.1%}. "
    "The shares of films that pass, below, were measured before that."
)


def check_enough(labels: Sequence[str], normal: str, sensitivity: float) -> None:
    counts = Counter(label for label in labels if label != normal)
    needed = films_needed(sensitivity)
    if not counts or min(counts.values()) < needed:
        found = ", ".join(f"{count} {label}" for label, count in counts.items()) or "none"
        raise CxrelayError(
            f"A sensitivity of {sensitivity:.1%} takes at least {needed} readable films of each "
            f"finding that it is set for. Found: {found}."
        )


def write_for_site(
    bundle: Bundle, films: Sequence[EvaluatedFilm], sensitivity: float, folder: Path
) -> Bundle:
    manifest = bundle.manifest
    diseased = [
        (film.output, film.example)
        for film in films
        if film.output and film.example.label != manifest.normal
    ]
    check_enough([example.label for _, example in diseased], manifest.normal, sensitivity)

    def fitted(base: Thresholds, prediction: Callable[[BundleOutput], Prediction]) -> Thresholds:
        scored = [
            ScoredFilm(prediction(output), True, known_findings(example, manifest.outputs))
            for output, example in diseased
        ]
        return for_sensitivity(
            scored, base, sensitivity, manifest.labels.keys() - {manifest.normal}
        )

    return copy_for_site(
        bundle,
        folder,
        CHANGE.format(count=len(diseased), sensitivity=sensitivity),
        thresholds=fitted(manifest.thresholds, attrgetter("ensemble.stacked")),
        head_thresholds=fitted(manifest.head_thresholds, attrgetter("head")),
    )
