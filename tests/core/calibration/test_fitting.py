import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxrelay.calibration.films import SiteFilms, Truth
from cxrelay.calibration.fitting import Fitter, Goal, TooFewLabelsError
from cxrelay.calibration.outcomes import outcomes, told
from cxrelay.model.decision import decide
from cxrelay.model.profile import ABNORMALITY, Profile
from cxrelay.model.scoring import Scores
from cxrelay.result import NextStep
from tests.sites import site_films
from tests.stores import made_up_bundle

BUNDLE = made_up_bundle()
START = BUNDLE.starting_profile
GENERAL, TUBERCULOSIS = {"normal": 150, "effusion": 150}, {"normal": 150, "tuberculosis": 150}


def fit(films, start=START, **goal):
    return Fitter(SiteFilms(films), start).fit(Goal(**goal))


def on_new_films(profile, counts):
    films = SiteFilms(site_films(dict.fromkeys(counts, 1000), seed=99))
    scores = films.scores["ensemble"]
    scores = scores | profile.ensemble.corrected(scores, films.features)
    said = told(scores, profile.ensemble.thresholds, profile.named, films.doubtful)
    return outcomes(films, said), films.labels[ABNORMALITY], scores[ABNORMALITY]


def result_of(film, profile):
    scores, manifest = Scores(film.ensemble, {}, 0, [[0]]), profile.over(BUNDLE.manifest)
    return decide(scores, manifest.thresholds, manifest, under_15=False)


def test_a_correction_and_its_threshold_hold_on_new_films_after_the_trip_to_a_device():
    profile = Profile.model_validate_json(fit(site_films(GENERAL), sensitivity=0.9).profile.pack())
    _, labels, scores = on_new_films(profile, GENERAL)
    assert labels.auc(scores) > labels.auc(on_new_films(START, GENERAL)[2]) + 0.1
    reached = scores[labels.cases > 0] >= profile.ensemble.thresholds.abnormality
    assert 0.85 < reached.mean() < 0.95
    assert ABNORMALITY in profile.head.corrections


def test_features_that_say_nothing_give_no_correction():
    fitted = [fit(site_films(GENERAL, seed, signal=0), sensitivity=0.9) for seed in range(5)]
    assert not any(ABNORMALITY in each.profile.ensemble.corrections for each in fitted)


def test_a_patients_other_films_cannot_earn_a_correction():
    copies = site_films({"normal": 15, "effusion": 15}, signal=0) * 10
    apart = [replace(film, group=str(number)) for number, film in enumerate(copies)]
    assert ABNORMALITY in fit(apart, sensitivity=0.9).profile.ensemble.corrections
    assert ABNORMALITY not in fit(copies, sensitivity=0.9).profile.ensemble.corrections


def test_labels_of_tuberculosis_alone_move_only_the_sputum_threshold():
    profile = fit(site_films(TUBERCULOSIS), sensitivity=0.9).profile
    for end in ("ensemble", "head"):
        new, old = (getattr(each, end).model_dump() for each in (profile, START))
        assert new["thresholds"].pop("sputum") != old["thresholds"].pop("sputum")
        assert new == old
    assert 0.85 < on_new_films(profile, TUBERCULOSIS)[0].tuberculosis_sensitivity.value < 0.95


def test_a_site_that_screens_for_tuberculosis_only_lets_normal_films_pass_and_says_so():
    films = site_films(TUBERCULOSIS)
    profile = fit(films, sensitivity=0.9, screen_for="tuberculosis").profile
    found, before = (on_new_films(each, TUBERCULOSIS)[0] for each in (profile, START))
    assert found.normal_passing.value > 0.8 > 0.3 > before.normal_passing.value
    assert found.tuberculosis_sensitivity.value > 0.85

    def with_scores(**scores):
        quiet = dict.fromkeys(films[0].ensemble.findings, 0) | scores
        said = replace(films[0].ensemble, abnormality=0.99, findings=quiet)
        return result_of(replace(films[0], ensemble=said), profile)

    passed = with_scores(nodule_or_mass=0.99)
    assert passed.headline == "Nothing suspected; screened for tuberculosis only"
    assert with_scores(pneumothorax=0.99).needs_clinician


def test_too_few_labels_are_counted():
    films = site_films({"normal": 50, "tuberculosis": 7, "effusion": 3})
    with pytest.raises(TooFewLabelsError, match="2 more of tuberculosis, or 6 more of other"):
        fit(films, sensitivity=0.9)


@settings(max_examples=10)
@given(st.integers(1, 60))
def test_a_budget_needs_no_label_and_leaves_the_sensitivity_unknown(budget):
    films = [replace(each, truth=Truth(None, {})) for each in site_films(TUBERCULOSIS)]
    option = fit(films, tests_per_100=budget)
    tests = sum(result_of(each, option.profile).next_step is NextStep.SPUTUM_TEST for each in films)
    assert tests == 3 * budget == round(300 * option.outcomes.sputum_tests.value)
    assert option.outcomes.sensitivity is option.outcomes.tuberculosis_sensitivity is None


@settings(max_examples=25)
@given(st.floats(0, 1), st.none() | st.floats(0, 1), st.sampled_from([None, "tuberculosis"]))
def test_the_table_counts_what_the_clinic_is_told(abnormality, sputum, screen_for):
    films = site_films({"normal": 20, "tuberculosis": 20, "pneumothorax": 20})
    changes = {"abnormality": abnormality, "sputum": sputum, "screen_for": screen_for}
    limits = START.ensemble.thresholds.model_copy(update=changes)
    profile = START.changed(ensemble=START.ensemble.model_copy(update={"thresholds": limits}))
    said = told(SiteFilms(films).scores["ensemble"], limits, profile.named, np.zeros(60, bool))
    results = [result_of(film, profile) for film in films]
    assert list(said.passes) == [not each.needs_clinician for each in results]
    assert list(said.gets_sputum_test) == [it.next_step is NextStep.SPUTUM_TEST for it in results]


def test_a_name_needs_a_good_auc_on_enough_cases():
    films = site_films({"normal": 100, "covid": 40, "effusion": 29})
    evidence = Fitter(SiteFilms(films), START).evidence()
    holds = [evidence[each].supports_name(corrected=False) for each in ("covid", "effusion")]
    assert holds == [True, None]


def test_a_profile_keeps_the_id_that_it_was_stored_with():
    stored = json.loads(fit(site_films(GENERAL), sensitivity=0.9).profile.pack())
    del stored["head"]["thresholds"]["screen_for"]
    assert Profile.model_validate_json(json.dumps(stored)).id == stored["id"]
