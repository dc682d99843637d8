import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from keras import ops
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from cxrelay.imaging.film import Film
from cxrelay.model.bundle import DEFAULT_BUNDLE, STACKER, Bundle, write_bundle
from cxrelay.model.scoring import Scorer, pool
from cxrelay.runtime.litert import Model
from cxrelay_training import recipe
from cxrelay_training.models import convert
from cxrelay_training.papers import classifiers
from cxrelay_training.papers.classifiers import Samples
from cxrelay_training.papers.combiners import RULES, fit_combiner, most_accurate
from cxrelay_training.papers.committees import fit_committees
from cxrelay_training.papers.ensembles import as_stacker
from tests.films import chest


def predictions(skills, labels=4, films=400, seed=0):
    """Members whose errors are their own. Each leans towards the truth by its skill."""
    rng = np.random.default_rng(seed)
    truth = (np.arange(films) % labels).astype(np.int32)
    logits = rng.normal(size=(films, len(skills), labels)).astype(np.float32)
    logits[np.arange(films), :, truth] += np.array(skills, np.float32)
    return Samples(logits, truth, np.ones(films, np.float32))


def called(model, samples):
    return ops.convert_to_numpy(model(samples.features)).argmax(axis=-1)


def test_recipes_can_name_every_rule():
    assert set(recipe.RULES) == set(RULES)


@pytest.mark.parametrize("rule", RULES)
def test_a_combiner_beats_its_members_and_runs_in_the_worker(rule, encoder, tmp_path):
    bundle = Bundle(DEFAULT_BUNDLE.with_name("0.1"))  # its members give labels, as a paper's do
    skills, labels = [1.5] * len(bundle.manifest.members), list(bundle.manifest.labels)
    combiner, unseen = fit_combiner(rule, predictions(skills)), predictions(skills, seed=1)
    alone = (unseen.features.argmax(axis=-1) == unseen.labels[:, None]).mean(axis=0)
    assert np.mean(called(combiner, unseen) == unseen.labels) > alone.max() + 0.05

    stacker = convert.to_float(as_stacker(combiner, labels.index("normal")))
    files = {name: bundle.read(name) for name in bundle.manifest.sha256} | {STACKER: stacker}
    write_bundle(tmp_path, files, **bundle.manifest.model_dump(exclude={"sha256"}))
    score, features = Scorer(Bundle(tmp_path)), encoder.stem(encoder.frame(Film(chest())).tensor)
    logits = pool(np.stack(list(score.maps(features).values())), len(labels))[None, :, :-1]
    stacked, (expected,) = score(features).stacked, ops.convert_to_numpy(combiner(logits))
    assert list(stacked.probabilities.values()) == pytest.approx(expected, abs=1e-4)
    assert sum(expected) == pytest.approx(1, abs=1e-4)
    assert stacked.abnormality == pytest.approx(1 - stacked.probabilities["normal"], abs=1e-4)


@pytest.fixture(scope="module")
def vote():
    return Model(convert.to_float(fit_combiner("vote", predictions([0] * 5, labels=3))))


@given(arrays(np.float32, (5, 3), elements=st.integers(-40, 40), unique=True))
def test_no_confidence_outweighs_a_majority(vote, logits):
    votes = np.bincount(logits.argmax(axis=-1), minlength=3)
    assert votes[vote(logits).argmax()] == votes.max()


def test_slsqp_gives_a_member_that_guesses_no_say():
    combiner = fit_combiner("weighted", predictions([3, 0], labels=2))
    sure_against_each_other = np.array([[[9, -9], [-9, 9]]], np.float32)
    assert combiner(sure_against_each_other)[0, 0] > 0.97


def test_top_n_takes_the_most_accurate():
    assert most_accurate(predictions([0.5, 3, 0, 2]), 2) == [1, 3]


def test_extra_weight_on_a_label_finds_more_of_it():
    known, recall = predictions([1, 1], labels=3), []
    for emphasis in ("{}", "{ covid = 4 }"):
        rules = recipe.read_recipe("stacked-ensemble", [f"emphasis={emphasis}"])
        logits = dict(zip("ab", known.features.swapaxes(0, 1), strict=True))
        fitted = next(fit_committees(rules, logits, known.labels, ["covid", "normal", "other"]))
        recall.append(np.mean(called(fitted.combiner, known)[known.labels == 0] == 0))
    assert recall[1] > recall[0] + 0.1


def test_committees_run_from_two_to_thirteen_and_none_is_fitted_twice():
    paper = recipe.read_recipe("stacked-ensemble")
    names = [name.replace("stacker", "average") for name in paper.combiners[:6]]
    paper = paper.model_copy(update={"combiners": names})
    for count, sizes in ((13, [13, 10, 7, 5, 3, 2]), (4, [4, 3, 2])):
        known = predictions(np.linspace(0, 3, count))
        logits = dict(zip(paper.members, known.features.swapaxes(0, 1), strict=False))
        fitted = fit_committees(paper, logits, known.labels, ["covid", "b", "c", "d"])
        assert [len(each.members) for each in fitted] == sizes


def test_the_svm_and_the_neighbours_are_scikit_learns():
    known, unseen = (predictions([1.5], labels=2, seed=seed) for seed in (0, 1))
    known, unseen = known.with_features(known.features[:, 0]), unseen.features[:, 0]
    x = keras.Input((2,))
    ours = classifiers.svm_margins(x, [known]), classifiers.nearest_neighbours(x, known)
    margins, shares = map(ops.convert_to_numpy, keras.Model(x, ours)(unseen))
    assert margins[:, 1] == pytest.approx(SVC().fit(*known).decision_function(unseen), abs=5e-3)
    neighbours = KNeighborsClassifier(classifiers.NEIGHBOURS).fit(known.features, known.labels)
    assert shares == pytest.approx(neighbours.predict_proba(unseen), abs=1e-5)
