"""Observations to the figures of a report, as JSON holds them. A refused film counts as wrong."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from cxrelay.model.manifest import Manifest
from cxrelay.model.scoring import Prediction
from cxrelay.result import Review
from cxrelay_training import metrics
from cxrelay_training.evaluation.observation import Hit, Observation
from cxrelay_training.metrics import Figures, Flags, Floats, plain
from cxrelay_training.papers import run

FORMAT = 1
WORST_ERRORS = 12
ROC_POINTS = 200

Json = dict[str, Any]


Task = Manifest | run.Manifest  # either gives the labels, and the one that is normal


class Sheet:
    """One model's predictions of some films, in columns."""

    def __init__(
        self,
        films: Sequence[Observation],
        task: Task,
        view: Callable[[Observation], Prediction] = lambda film: film.prediction,
    ) -> None:
        labels = list(task.labels)
        self.patients = [film.example.group for film in films]
        self.sources = np.array([film.example.source for film in films])
        self.truth = np.array([labels.index(film.example.label) for film in films])
        self.sick = np.array([film.example.label != task.normal for film in films])
        self.read = np.array([bool(film.predictions) for film in films])
        # A refusal keeps these scores: worse than any that a model can give.
        self.probabilities = np.where(np.eye(len(labels))[self.truth], -1.0, 2.0)
        self.abnormality = np.where(self.sick, -1.0, 2.0)
        for row, film in enumerate(films):
            if film.predictions:
                prediction = view(film)
                self.probabilities[row] = [prediction.probabilities[label] for label in labels]
                self.abnormality[row] = prediction.abnormality
        self.called = np.where(self.read, self.probabilities.argmax(axis=1), len(labels))
        self.once = np.ones((1, len(films)))

    def overall(self, weights: Floats) -> Figures:
        return metrics.multiclass(weights, self.truth, self.called, self.probabilities)

    def brief(self, weights: Floats) -> Figures:
        scored = weights, self.sick, self.abnormality
        return {
            "accuracy": weights @ (self.truth == self.called) / weights.sum(axis=1),
            "abnormality_auc": metrics.auc(*scored),
            "within_source_auc": metrics.within_source_auc(*scored, self.sources),
        }

    def one_label(self, index: int, flagged: Flags, weights: Floats) -> Figures:
        its = self.truth == index
        figures = metrics.binary(weights, its, self.called == index, self.probabilities[:, index])
        return figures | {"flagged": _share(weights, flagged, its)}

    def screening(self, passed: Flags, weights: Floats) -> Figures:
        held_back = np.where(self.read, ~passed, ~self.sick)
        scored = weights, self.sick, self.abnormality
        return metrics.binary(weights, self.sick, held_back, self.abnormality) | {
            "specificity_at_90_sensitivity": metrics.specificity_at_who_sensitivity(*scored),
            "normal_passing": _share(weights, passed, ~self.sick),
            "diseased_passing": _share(weights, passed, self.sick),
        }


def summarise(films: Sequence[Observation], task: Task) -> Json:
    sheet = Sheet(films, task)
    read = [film for film in films if film.predictions]
    # Folds can differ in the members that they chose.
    parts = [name for name in read[0].predictions if all(name in film.predictions for film in read)]
    by_abnormality = sheet.sick[sheet.read], sheet.abnormality[sheet.read]
    return {
        "format": FORMAT,
        "label_names": task.labels,
        **_figures(films, task),
        "members": {name: _brief(Sheet(films, task, partial(_part, name))) for name in parts},
        "sources": {
            source: _figures([film for film in films if film.example.source == source], task)
            for source in sorted(set(sheet.sources.tolist()))
            if sheet.sources.any()
        },
        "calibration": {
            "label": metrics.calibration(
                (sheet.truth == sheet.called)[sheet.read],
                sheet.probabilities.max(axis=1)[sheet.read],
            ),
            "abnormality": metrics.calibration(*by_abnormality) if task.normal else None,
        },
        "roc": {
            "abnormality": _curve(sheet.sick, sheet.abnormality),
            "labels": {
                label: _curve(sheet.truth == index, sheet.probabilities[:, index])
                for index, label in enumerate(task.labels)
            },
        },
        "worst_errors": [_error(film) for film in worst_errors(films)],
        "refusals": [
            {"file": str(film.example.path), "reason": film.result.reason}
            for film in films
            if not film.predictions
        ],
    }


def of_the_relay(films: Sequence[Observation], manifest: Manifest) -> Json:
    """The figures that only a bundle has."""
    of_the_sick = [f.reading for f in films if f.reading and f.example.label != manifest.normal]
    reviews = Counter(reason for film in films for reason in film.result.review_reasons)
    sizes = [film.reading.payload_bytes for film in films if film.reading]
    return {
        "review_reasons": {reason.value: reviews[reason] for reason in Review},
        "payload_bytes": {"mean": plain(sum(sizes) / len(sizes)), "largest": max(sizes)},
        "lungs_blanked": _brief(Sheet(films, manifest, _lungs_blanked)),
        "heat_map_peak": {
            "in_lungs": _hits([each.peak_in_lungs for each in of_the_sick]),
            "in_lesion": _hits([e.peak_in_lesion for e in of_the_sick if e.peak_in_lesion]),
        },
    }


def in_brief(films: Sequence[Observation], task: Task) -> Json:
    return {"films": len(films)} | _brief(Sheet(films, task))


def worst_errors(films: Sequence[Observation]) -> list[Observation]:
    """Diseased films that passed, then the rest by how little their true label was believed."""
    ranks = {}
    for index, film in enumerate(films):
        result, label = film.result, film.example.label
        if result.probabilities and result.label != label:
            ranks[index] = result.needs_clinician, result.probabilities[label]
    return [films[index] for index in sorted(ranks, key=ranks.__getitem__)[:WORST_ERRORS]]


def typical(films: Sequence[Observation]) -> list[Observation]:
    """For each label, the rightly labelled film whose probability is the median."""
    right = [film for film in films if film.result.label == film.example.label]
    right.sort(
        key=lambda film: (film.example.label, film.prediction.probabilities[film.example.label])
    )
    by_label = (list(its) for _, its in groupby(right, lambda film: film.example.label))
    return [its[len(its) // 2] for its in by_label]


def _figures(films: Sequence[Observation], task: Task) -> Json:
    """What is given for all the films, and again for each source's."""
    sheet, labels = Sheet(films, task), list(task.labels)
    results = [film.result for film in films]
    passed = sheet.read & ~np.array([result.needs_clinician for result in results])
    screening = partial(sheet.screening, passed)
    (counts,) = metrics.confusion(sheet.once, sheet.truth, sheet.called, len(labels) + 1)

    def one_label(index: int) -> Json:
        flagged = np.array([labels[index] in result.flagged for result in results])
        figures = metrics.with_intervals(partial(sheet.one_label, index, flagged), sheet.patients)
        return {"films": int(counts[index].sum())} | figures

    return {
        "films": len(films),
        "patients": len(set(sheet.patients)),
        "refused": int((~sheet.read).sum()),
        **metrics.with_intervals(sheet.overall, sheet.patients),
        "screening": metrics.with_intervals(screening, sheet.patients) if task.normal else None,
        "labels": {labels[index]: one_label(index) for index in np.unique(sheet.truth)},
        "confusion": {
            labels[index]: [int(count) for count in counts[index]]
            for index in np.unique(sheet.truth)
        },
        "confusion_columns": [*labels, "refused"],
    }


def _part(name: str, film: Observation) -> Prediction:
    return film.predictions[name]


def _lungs_blanked(film: Observation) -> Prediction:
    assert film.reading
    return film.reading.lungs_blanked


def _brief(sheet: Sheet) -> Json:
    return metrics.with_intervals(sheet.brief, sheet.patients)


def _share(weights: Floats, counted: Flags, among: Flags) -> Floats:
    return np.asarray((weights @ (counted & among)) / (weights @ among))


def _hits(hits: list[Hit]) -> Json | None:
    if not hits:
        return None
    inside, by_chance = np.mean(hits, axis=0)
    return {"films": len(hits), "share": plain(inside), "by_chance": plain(by_chance)}


def _curve(truth: Flags, scores: Floats) -> list[list[float]] | None:
    """Pairs of false and true positive rate."""
    if truth.all() or not truth.any():
        return None
    points = np.concatenate(metrics.roc(np.ones((1, len(truth))), truth, scores)).T
    # Even steps along the curve keep its corner, however lopsided the labels are.
    kept = np.searchsorted(points.sum(axis=1), np.linspace(0, 2, ROC_POINTS))
    return list(points[np.unique(kept)].round(4).tolist())


def _error(film: Observation) -> Json:
    told = film.result.model_dump(include={"headline", "label", "probabilities", "abnormality"})
    example = film.example
    return {"file": str(example.path), "source": example.source, "truth": example.label} | told
