"""Evaluated films as columns of numbers, and the figures of any resample of them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cxrelay.model.manifest import Manifest
from cxrelay.model.scoring import Prediction
from cxrelay_training import metrics
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm
from cxrelay_training.metrics import Figures, Flags, Floats, Json
from cxrelay_training.papers import run

type AnyManifest = Manifest | run.Manifest  # either gives the labels, and the one that is normal


class ScoreTable:
    """One model's predictions. A refused film counts as wrong.

    `truth`, `called` and `probabilities` have rows only for the films that are `labelled`: those
    with one of the model's labels. For a film labelled `other`, no label is the right one.
    """

    def __init__(
        self,
        films: Sequence[EvaluatedFilm],
        manifest: AnyManifest,
        prediction_of: Callable[[EvaluatedFilm], Prediction] = lambda film: film.prediction,
    ) -> None:
        labels = list(manifest.labels)
        self.films = films
        self._predictions = [prediction_of(film) if film.predictions else None for film in films]
        self.patients = [film.example.patient for film in films]
        self.sources = np.array([film.example.source for film in films])
        self.assessed = self.where(lambda film: film.predictions)
        self.passed = self.where(lambda film: film.passes)
        self.diseased = self.where(lambda film: film.example.label != manifest.normal)
        self.abnormality = self.scores(lambda each: each.abnormality, self.diseased)

        self.labelled = self.where(lambda film: film.example.label in labels)
        given = [film.example.label for film in films]
        self.truth = np.array([labels.index(each) for each in given if each in labels], np.int64)
        self.probabilities = np.column_stack(
            [self._probability(label, [each == label for each in given]) for label in labels]
        )[self.labelled]
        likeliest = self.probabilities.argmax(axis=1)
        self.called = np.where(self.assessed[self.labelled], likeliest, len(labels))

    def where(self, test: Callable[[EvaluatedFilm], object]) -> Flags:
        return np.array([bool(test(film)) for film in self.films])

    def scores(self, score: Callable[[Prediction], float], truth: Iterable[bool]) -> Floats:
        """A refused film gets a score that is worse than any that a model can give."""
        return np.array(
            [
                score(prediction) if prediction else -1.0 if is_case else 2.0
                for prediction, is_case in zip(self._predictions, truth, strict=True)
            ]
        )

    def estimate(self, measure: Callable[[Floats], Figures]) -> Json:
        return metrics.with_intervals(measure, self.patients)

    def all_labels(self, weights: Floats) -> Figures:
        weights = weights[:, self.labelled]
        return metrics.multiclass(weights, self.truth, self.called, self.probabilities)

    def one_label(self, index: int, flagged: Flags, weights: Floats) -> Figures:
        weights, its = weights[:, self.labelled], self.truth == index
        figures = metrics.binary(weights, its, self.called == index, self.probabilities[:, index])
        return figures | {"flagged": metrics.mean(weights, flagged[self.labelled], its)}

    def brief(self, weights: Floats) -> Figures:
        scored = weights, self.diseased, self.abnormality
        return {
            "accuracy": metrics.mean(weights[:, self.labelled], self.truth == self.called),
            "abnormality_auc": metrics.auc(*scored),
            "within_source_auc": metrics.within_source_auc(*scored, self.sources),
        }

    def screening(self, weights: Floats) -> Figures:
        held_back = np.where(self.assessed, ~self.passed, ~self.diseased)
        scored = weights, self.diseased, self.abnormality
        return metrics.binary(weights, self.diseased, held_back, self.abnormality) | {
            "specificity_at_90_sensitivity": metrics.specificity_at_who_sensitivity(*scored),
            "normal_passing": metrics.mean(weights, self.passed, ~self.diseased),
            "diseased_passing": metrics.mean(weights, self.passed, self.diseased),
        }

    def _probability(self, label: str, truth: Iterable[bool]) -> Floats:
        return self.scores(lambda each: each.probabilities[label], truth)
