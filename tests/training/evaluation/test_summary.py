import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cxrelay.findings import FINDINGS
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.result import Result
from cxrelay_training.data.dataset import Example
from cxrelay_training.evaluation.evaluated_film import BundleOutput, EvaluatedFilm
from cxrelay_training.evaluation.localisation import Hit
from cxrelay_training.evaluation.summary import figures_of
from cxrelay_training.evaluation.wording import terminal_lines

HIT, MISS = Hit(True, 0.1), Hit(False, 0.3)
FEATURES = np.zeros((2, 2, 1), np.int8)
EFFUSION, NO_EFFUSION = (("effusion", True),), (("effusion", False),)


@pytest.fixture(scope="module")
def films(manifest):
    """The likeliest label is always normal, and the head gives every film the same score."""
    made = []

    def film(label, abnormality, stated=(), hit=None, **findings):
        labels = dict.fromkeys(manifest.labels, 0.1) | {"normal": 0.7}
        ours = Prediction(labels, abnormality, dict.fromkeys(FINDINGS, 0.01) | findings)
        head, size = replace(ours, abnormality=0.5), 100 * (len(made) + 1)
        hits = {"effusion": hit} if hit else {}
        output = BundleOutput(
            Scores(ours, {}, 0, [[0]]), head, head, False, size, HIT, hit, hits, FEATURES
        )
        source = "general" if stated else "programme"
        example = Example(Path(f"{size}"), label, "test", f"{size}", source, findings=stated)
        made.append(EvaluatedFilm.decided(example, output, manifest))

    film("normal", 0.1)
    film("normal", 0.1, nodule_or_mass=0.9)
    film("normal", 0.1, nodule_or_mass=0.9, tuberculosis=0.4)
    film("normal", 0.6, effusion=0.6)
    film("tuberculosis", 0.9, tuberculosis=0.9, effusion=0.99)
    film("tuberculosis", 0.9, tuberculosis=0.4)
    film("other", 0.9, EFFUSION, HIT, effusion=0.7)
    film("effusion", 0.2, EFFUSION, MISS, effusion=0.4)
    film("other", 0.9, NO_EFFUSION, effusion=0.5)
    return made


@pytest.fixture(scope="module")
def figures(films, manifest):
    return json.loads(json.dumps(figures_of(films, manifest), allow_nan=False))


def shares(figures, *names):
    return pytest.approx([figures[name] for name in names], abs=1e-4)


def test_what_the_clinic_is_told_is_counted_from_the_results(figures):
    assert shares(figures["screening"], "normal_passing", "diseased_passing") == [1 / 4, 1 / 5]
    triage = figures["triage"]
    assert shares(triage, "tuberculosis_sputum_test", "normal_sputum_test") == [1, 1 / 4]
    assert shares(triage, "normal_named", "normal_held_by_high_scores") == [1 / 4, 1 / 4]
    assert shares(figures["findings"]["tuberculosis"], "flagged", "passing") == [1 / 2, 0]
    assert figures["review_reasons"]["abnormal"] == 3
    assert shares(figures["review_shares"], "abnormal") == [3 / 9]


def test_a_finding_is_judged_only_on_films_known_to_show_or_to_lack_it(figures):
    effusion = figures["findings"]["effusion"]
    assert (effusion["cases"], effusion["controls"], effusion["named"]) == (2, 5, True)
    assert shares(effusion, "auc", "flagged", "passing") == [8 / 10, 1 / 2, 1 / 2]
    assert shares(effusion, "boxed_cases", "peak_in_box", "peak_by_chance") == [2, 1 / 2, 0.2]
    unseen = figures["findings"]["pneumothorax"]
    assert (unseen["cases"], unseen["named"], unseen["auc"]) == (0, False, None)


def test_a_film_with_no_right_label_counts_for_abnormality_alone(figures):
    assert (figures["films"], figures["films_with_a_model_label"]) == (9, 6)
    assert figures["confusion"] == {"normal": [0, 4, 0, 0, 0], "tuberculosis": [0, 2, 0, 0, 0]}
    assert figures["accuracy"] == figures["members"]["head"]["accuracy"] == round(4 / 6, 4)
    assert figures["screening"]["auc"] == 19 / 20
    assert [each["truth"] for each in figures["worst_errors"]][:2] == ["effusion", "tuberculosis"]


def test_a_source_with_no_right_label_still_has_its_other_figures(figures):
    general = figures["sources"]["general"]
    assert (general["accuracy"], general["auc"], general["confusion"]) == (None, None, {})
    assert general["findings"]["effusion"]["auc"] == 1 / 2


def test_the_ensembles_lead_over_the_head_has_its_own_interval(figures):
    aucs = figures["ensemble_against_head"]
    assert shares(aucs, "ensemble_auc", "head_auc", "auc_difference") == [0.95, 0.5, 0.45]
    ends = [end - 0.5 for end in aucs["intervals"]["ensemble_auc"]]
    assert aucs["intervals"]["auc_difference"] == pytest.approx(ends, abs=2e-4)


def test_a_refused_film_has_the_worst_score_and_no_payload(films, manifest):
    example = replace(films[6].example, source="refused", data_set=1)
    figures = figures_of([*films, EvaluatedFilm(example, Result.refusal("Blank."))], manifest)
    assert figures["patients"] == 10
    assert shares(figures["findings"]["effusion"], "auc", "passing") == [8 / 15, 1 / 3]
    assert shares(figures["payload_bytes"], "mean", "p95", "largest") == [500, 900, 900]
    assert figures["sources"]["refused"]["payload_bytes"]["mean"] is None
    assert "From refused: 1 films, 1 of them refused." in terminal_lines(figures | {"name": ""})


def test_the_terminal_begins_with_what_the_clinic_is_told(figures):
    _, first, *rest = terminal_lines(figures | {"name": "model"})
    assert first.strip().startswith("25.0% (0.0 to ")
    assert first.endswith("of normal films pass with no flag and no review: the specificity.")
    assert any("Of 2 with pleural effusion: 50.0%" in line for line in rest)
