"""The figures that only a bundle has: what the clinic is told, each finding, and the payload."""

from collections.abc import Sequence

import numpy as np

from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.manifest import Manifest
from cxrelay.result import NextStep, Review
from cxrelay_training import metrics
from cxrelay_training.data.ground_truth import presence
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm
from cxrelay_training.evaluation.score_table import ScoreTable
from cxrelay_training.metrics import Figures, Flags, Floats, Json


def triage_figures(films: Sequence[EvaluatedFilm], manifest: Manifest) -> Json:
    table = ScoreTable(films, manifest)
    # Folds can differ in the findings that they learnt.
    scored = [film.prediction.findings for film in films if film.predictions]
    findings = [each for each in manifest.findings if all(each in its for its in scored)]
    return {
        "triage": _triage(table, manifest),
        "findings": {finding: _finding(table, manifest, finding) for finding in findings},
        "ensemble_against_head": _ensemble_against_head(table, manifest),
        **_reviews(table),
        "payload_bytes": _payload(table),
    }


def _triage(table: ScoreTable, manifest: Manifest) -> Json:
    normal = ~table.diseased
    named = table.where(lambda film: film.result.flagged)
    held = table.where(lambda film: film.held_only_by_high_scores)
    sputum = table.where(lambda film: film.result.next_step == NextStep.SPUTUM_TEST)
    tuberculosis, _ = _cases_and_controls(table, manifest, TUBERCULOSIS)
    can_send = TUBERCULOSIS in manifest.findings
    return table.estimate(
        lambda weights: {
            "tuberculosis_sputum_test": metrics.mean(weights, sputum, tuberculosis & can_send),
            "normal_sputum_test": metrics.mean(weights, sputum, normal & can_send),
            "normal_named": metrics.mean(weights, named, normal),
            "normal_held_by_high_scores": metrics.mean(weights, held, normal),
        }
    )


def _finding(table: ScoreTable, manifest: Manifest, finding: str) -> Json:
    cases, controls = _cases_and_controls(table, manifest, finding)
    scores = table.scores(lambda each: each.findings[finding], cases)
    flagged = table.where(lambda film: finding in film.result.flagged)
    hits = [film.output and film.output.peak_in_own_boxes.get(finding) for film in table.films]
    boxed = cases & np.array([hit is not None for hit in hits])
    inside, by_chance = np.array([hit or (0, 0) for hit in hits], float).T

    def figures(weights: Floats) -> Figures:
        return {
            "auc": metrics.auc(weights * (cases | controls), cases, scores),
            "flagged": metrics.mean(weights, flagged, cases),
            "passing": metrics.mean(weights, table.passed, cases),
            "peak_in_box": metrics.mean(weights, inside, boxed),
            "peak_by_chance": metrics.mean(weights, by_chance, boxed),
        }

    return {
        "name": manifest.findings[finding],
        "named": finding in manifest.named,
        "cases": int(cases.sum()),
        "controls": int(controls.sum()),
        "boxed_cases": int(boxed.sum()),
    } | table.estimate(figures)


def _cases_and_controls(table: ScoreTable, manifest: Manifest, finding: str) -> tuple[Flags, Flags]:
    """The films that are known to show the finding, and those that are known not to."""
    shown = [
        presence(film.example, finding, manifest.labels, manifest.normal) for film in table.films
    ]
    return np.array([each is True for each in shown]), np.array([each is False for each in shown])


def _ensemble_against_head(table: ScoreTable, manifest: Manifest) -> Json:
    """Both are measured on the same resamples, so the difference has an interval of its own."""
    head = ScoreTable(table.films, manifest, lambda film: film.predictions["head"])

    def figures(weights: Floats) -> Figures:
        ours, heads = (metrics.auc(weights, of.diseased, of.abnormality) for of in (table, head))
        return {"ensemble_auc": ours, "head_auc": heads, "auc_difference": ours - heads}

    return table.estimate(figures)


def _reviews(table: ScoreTable) -> Json:
    given = {
        reason.value: np.array([reason in film.result.review_reasons for film in table.films])
        for reason in Review
    }
    return {
        "review_reasons": {reason: int(films.sum()) for reason, films in given.items()},
        "review_shares": table.estimate(
            lambda weights: {reason: metrics.mean(weights, its) for reason, its in given.items()}
        ),
    }


def _payload(table: ScoreTable) -> Json:
    """The largest has no interval, as no resample can hold a larger one."""
    sizes = np.array([film.output.payload_bytes if film.output else 0 for film in table.films])
    return {"largest": int(sizes.max()) or None} | table.estimate(
        lambda weights: {
            "mean": metrics.mean(weights, sizes, table.assessed),
            "p95": metrics.quantile(weights * table.assessed, sizes, 0.95),
        }
    )
