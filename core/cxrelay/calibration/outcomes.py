"""What a site's clinic would be told under given thresholds, in the figures to choose by."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from cxrelay.calibration.films import SiteFilms
from cxrelay.calibration.weighted import Flags, Share, share_of
from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.decision import reaches_abnormal, reaches_sputum
from cxrelay.model.manifest import Thresholds
from cxrelay.model.profile import ABNORMALITY, Floats


class Outcomes(BaseModel):
    """A share is None where no film can give it."""

    sensitivity: Share | None  # of diseased films, those that do not pass
    tuberculosis_sensitivity: Share | None  # of films with it, those sent for a sputum test
    normal_passing: Share | None
    sputum_tests: Share | None  # of all films


class Told(NamedTuple):
    passes: Flags
    gets_sputum_test: Flags


def told(
    scores: Mapping[str, Floats], limits: Thresholds, named: Collection[str], doubtful: Flags
) -> Told:
    """As `decide` would, for many films at once."""
    abnormal = np.asarray(reaches_abnormal(scores, limits))
    tested = np.zeros_like(abnormal) | reaches_sputum(scores, limits)
    if TUBERCULOSIS in named:
        tested |= abnormal & (scores[TUBERCULOSIS] >= limits.findings[TUBERCULOSIS])
    return Told(~abnormal & ~doubtful, tested)


def outcomes(films: SiteFilms, told: Told) -> Outcomes:
    def sensitivity(score: str, caught: Flags) -> Share | None:
        its = films.labels.get(score)
        return share_of(its.cases, caught, its.blind_spot) if its else None

    labels = films.labels[ABNORMALITY]
    return Outcomes(
        sensitivity=sensitivity(ABNORMALITY, ~told.passes),
        tuberculosis_sensitivity=sensitivity(TUBERCULOSIS, told.gets_sputum_test),
        normal_passing=None
        if labels.unread
        else share_of(labels.controls, told.passes, labels.rarest),
        sputum_tests=share_of(films.counted, told.gets_sputum_test),
    )
