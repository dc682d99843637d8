"""A recipe's combiners, fitted to what its members say of films that they did not train on."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from cxrelay_training.papers.classifiers import Samples
from cxrelay_training.papers.combiners import fit_combiner, most_accurate
from cxrelay_training.recipe import Committee, PaperRecipe

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    name: str
    members: tuple[str, ...]
    combiner: keras.Model


def fit_committees(
    recipe: PaperRecipe,
    logits: Mapping[str, NDArray[np.float32]],
    truth: NDArray[np.int32],
    labels: list[str],
) -> Iterator[Fitted]:
    """In the recipe's order, less those that too few members make the same as an earlier one."""
    if unused := recipe.emphasis.keys() - set(labels):
        log.warning("No film is labelled %s, so it gets no extra weight.", " or ".join(unused))
    weights = np.array([recipe.emphasis.get(label, 1) for label in labels], np.float32)[truth]
    known = Samples(np.stack(list(logits.values()), axis=1), truth, weights)
    names, done = list(logits), set()
    for name in recipe.combiners:
        rule, size = Committee.named(name)
        chosen = most_accurate(known, size)
        if (rule, len(chosen)) not in done:
            done.add((rule, len(chosen)))
            combiner = fit_combiner(rule, known.with_features(known.features[:, chosen]))
            yield Fitted(name, tuple(names[index] for index in chosen), combiner)
