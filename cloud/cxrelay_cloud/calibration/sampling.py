"""How many of a site's films each label stands for: one over its chance of being read."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cxrelay.calibration.films import Coverage
from cxrelay.calibration.weighted import Flags
from cxrelay.model.profile import Floats


class Route(NamedTuple):
    """How a film could come to be read."""

    passed: bool
    spot_share: float | None  # the site's, when the film came
    is_spot_check: bool


class Weights(NamedTuple):
    each: Floats  # 0 for a film that was not read
    coverage: Coverage


def weigh(routes: Sequence[Route], is_read: Flags) -> Weights:
    """The chance is the share that were in fact read, as clinicians fall behind with some kinds.

    A passed film that was no spot check was read for a reason, so it stands for itself alone,
    unless most like it were read too.
    """
    passed = np.array([each.passed for each in routes])
    is_drawn = np.array([each.is_spot_check or not each.passed for each in routes])
    _, kinds = np.unique(
        [(each.spot_share or 0) if each.passed else -1 for each in routes], return_inverse=True
    )
    weights, is_sampled, is_left = is_read.astype(float), *np.zeros((2, len(routes)), bool)
    for kind in (kinds == each for each in range(kinds.max() + 1)):
        sample = kind & is_read & (is_drawn | (is_read[kind].mean() > 0.5))
        if sample.any():
            weights[sample] += (kind & ~is_read).sum() / sample.sum()
            is_sampled |= sample
        else:
            is_left |= kind & ~is_read
    # Passed films from a time with no spot checks are taken to be like those that had them.
    if (standing_in := is_sampled & passed).any():
        weights[standing_in] *= 1 + (is_left & passed).sum() / weights[standing_in].sum()
        is_left &= ~passed
    return Weights(weights, Coverage(float(is_left.sum()), float(weights.max(initial=1))))


def thinned(kinds: Sequence[Hashable], most: int) -> Floats:
    """Keeps about `most`, evenly spread, and all of a rare kind. Gives how many each stands for."""
    places = defaultdict(list)
    for place, kind in enumerate(kinds):
        places[kind].append(place)
    stands_for, room = np.zeros(len(kinds)), most
    for done, its in enumerate(sorted(places.values(), key=len)):
        count = min(len(its), max(1, room // (len(places) - done)))
        stands_for[np.take(its, np.arange(count) * len(its) // count)] = len(its) / count
        room -= count
    return stands_for
