"""From evaluated films to all the figures of a report, as its JSON holds them."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from cxrelay.model.bundle import Bundle
from cxrelay.model.manifest import Manifest
from cxrelay.model.scoring import Prediction
from cxrelay_training import metrics
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm, FilmsByModel
from cxrelay_training.evaluation.localisation import Hit
from cxrelay_training.evaluation.score_table import AnyManifest, ScoreTable
from cxrelay_training.evaluation.selection import is_folds
from cxrelay_training.evaluation.triage import triage_figures
from cxrelay_training.metrics import Flags, Floats, Json, plain

FORMAT = 1
WORST_ERRORS = 12
ROC_POINTS = 200

type Films = Sequence[EvaluatedFilm]


def summarise(by_model: FilmsByModel, folder: Path) -> Json:
    """The figures of the model in this folder. Those of folds pool all their films."""
    model = next(iter(by_model))
    manifest = model.rules if isinstance(model, Bundle) else model.manifest
    figures = figures_of([film for films in by_model.values() for film in films], manifest)
    kind = "bundle" if isinstance(model, Bundle) else model.manifest.name
    if not isinstance(model, Bundle):
        figures |= {"recipe": kind, "starting_weights": model.manifest.members}
    if is_folds(folder):
        folds = {
            fold.folder.name: {"films": len(films)} | _brief(ScoreTable(films, fold.manifest))
            for fold, films in by_model.items()
        }
        return figures | {"name": f"{folder} ({kind}, in folds)", "folds": folds}
    if isinstance(model, Bundle):
        figures["thresholds"] = model.rules.thresholds.model_dump()
        figures["profile"] = model.profile and model.profile.id
    return figures | {"name": f"{folder} ({kind} {model.id})", "bundle": model.id}


def figures_of(films: Films, manifest: AnyManifest) -> Json:
    table = ScoreTable(films, manifest)
    predictions = [film.predictions for film in films if film.predictions]
    # Folds can differ in the members that they chose.
    parts = [name for name in predictions[0] if all(name in each for each in predictions)]
    sources = sorted({film.example.source for film in films})
    return {
        "format": FORMAT,
        "label_names": manifest.labels,
        **_main_figures(films, manifest),
        "sources": {
            source: _main_figures([f for f in films if f.example.source == source], manifest)
            for source in sources
            if any(sources)
        },
        "members": {
            name: _brief(ScoreTable(films, manifest, partial(_part, name))) for name in parts
        },
        **(_use_of_lungs(films, manifest) if isinstance(manifest, Manifest) else {}),
        "calibration": _calibration(table, manifest),
        "roc": {
            "abnormality": _curve(table.diseased, table.abnormality),
            "labels": {
                label: _curve(table.truth == index, table.probabilities[:, index])
                for index, label in enumerate(manifest.labels)
            },
        },
        "worst_errors": [_error(film) for film in worst_errors(films, manifest.normal)],
        "refusals": [
            {"file": str(film.example.path), "reason": film.result.reason}
            for film in films
            if not film.predictions
        ],
    }


def worst_errors(films: Films, normal: str | None) -> list[EvaluatedFilm]:
    """Diseased films that passed, and then wrong labels: each with the most confident first."""
    ranks = {}
    for index, film in enumerate(films):
        if not film.predictions:
            continue
        label, prediction = film.example.label, film.prediction
        is_missed = film.passes and normal not in (label, None)
        if is_missed or (label in prediction.probabilities and label != film.result.label):
            belief = prediction.probabilities.get(label, prediction.abnormality)
            ranks[index] = not is_missed, belief
    return [films[index] for index in sorted(ranks, key=ranks.__getitem__)[:WORST_ERRORS]]


def typical(films: Films) -> list[EvaluatedFilm]:
    """For each label, the rightly labelled film whose probability is the median."""
    right = [film for film in films if film.result.label == film.example.label]
    right.sort(
        key=lambda film: (film.example.label, film.prediction.probabilities[film.example.label])
    )
    by_label = (list(its) for _, its in groupby(right, lambda film: film.example.label))
    return [its[len(its) // 2] for its in by_label]


def _main_figures(films: Films, manifest: AnyManifest) -> Json:
    """What is given for all the films, and again for each source's."""
    table, labels = ScoreTable(films, manifest), list(manifest.labels)
    once = np.ones((1, len(table.truth)))
    (counts,) = metrics.confusion(once, table.truth, table.called, len(labels) + 1).astype(int)

    def one_label(index: int) -> Json:
        flagged = table.where(lambda film: labels[index] in film.result.flagged)
        figures = table.estimate(partial(table.one_label, index, flagged))
        return {"films": int(counts[index].sum())} | figures

    return {
        "films": len(films),
        "patients": len(set(table.patients)),
        "refused": int((~table.assessed).sum()),
        "diseased_films": int(table.diseased.sum()) if manifest.normal else None,
        "screening": table.estimate(table.screening) if manifest.normal else None,
        **(triage_figures(films, manifest) if isinstance(manifest, Manifest) else {}),
        "films_with_a_model_label": len(table.truth),
        **table.estimate(table.all_labels),
        "labels": {labels[index]: one_label(index) for index in np.unique(table.truth)},
        "confusion": {labels[index]: counts[index].tolist() for index in np.unique(table.truth)},
        "confusion_columns": [*labels, "refused"],
    }


def _use_of_lungs(films: Films, manifest: Manifest) -> Json:
    diseased = [f.output for f in films if f.output and f.example.label != manifest.normal]
    return {
        "lungs_blanked": _brief(ScoreTable(films, manifest, _lungs_blanked)),
        "heat_map_peak": {
            "in_lungs": _hits([each.peak_in_lungs for each in diseased]),
            "in_lesion": _hits([each.peak_in_lesion for each in diseased if each.peak_in_lesion]),
        },
    }


def _calibration(table: ScoreTable, manifest: AnyManifest) -> Json:
    has_label, assessed = table.assessed[table.labelled], table.assessed
    right, claimed = table.truth == table.called, table.probabilities.max(axis=1)
    of_abnormality = metrics.calibration(table.diseased[assessed], table.abnormality[assessed])
    return {
        "label": metrics.calibration(right[has_label], claimed[has_label]),
        "abnormality": of_abnormality if manifest.normal else None,
    }


def _part(name: str, film: EvaluatedFilm) -> Prediction:
    return film.predictions[name]


def _lungs_blanked(film: EvaluatedFilm) -> Prediction:
    assert film.output
    return film.output.lungs_blanked


def _brief(table: ScoreTable) -> Json:
    return table.estimate(table.brief)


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


def _error(film: EvaluatedFilm) -> Json:
    told = film.result.model_dump(include={"headline", "label", "probabilities", "abnormality"})
    example = film.example
    return {"file": str(example.path), "source": example.source, "truth": example.label} | told
