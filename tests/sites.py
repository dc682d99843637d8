"""A made-up site, whose features show disease better than its bundle's scores do."""

from dataclasses import replace

import numpy as np

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.calibration.films import SiteFilm, Truth
from cxrelay.findings import FINDINGS
from cxrelay.model.profile import sigmoid
from cxrelay.model.scoring import Prediction
from cxrelay.protocol.topics import Identity
from cxrelay_cloud.store import cases
from tests.stores import NORTH


def site_films(counts, seed=0, signal=1.0):
    """`counts` is by label. With no `signal`, the features are noise."""
    rng, films = np.random.default_rng(seed), []
    for label, count in counts.items():
        is_sick, truth = label != "normal", {each: each == label for each in FINDINGS}
        for _ in range(count):
            features = rng.normal(size=24) + signal * is_sick * (np.arange(24) < 8)
            scores = sigmoid(rng.normal([is_sick, *(2 * it - 2 for it in truth.values())]))
            abnormality, *findings = scores.round(6).tolist()
            said = Prediction({label: 1}, abnormality, dict(zip(FINDINGS, findings, strict=True)))
            known = Truth(is_sick, truth, is_sick and label != "tuberculosis")
            films.append(SiteFilm(features, said, said, known, group=str(len(films))))
    return films


def add_cases(store, bundle, features, labels, address=NORTH):
    """Stored cases with real features, in which a film that is not normal has a bright half."""
    rng, real, new = np.random.default_rng(0), bundle.codec.decode(features.coded), []
    for number, label in enumerate(labels):
        key = f"{0xCA5E << 64 | number:032x}"
        grain = rng.integers(0, 2, real.shape)
        grain[:7] += 2 * (label != "normal")
        coded = bundle.codec.encode((real + grain).clip(-128, 127).astype(np.int8))
        message = replace(features, case=key, coded=coded)
        scores = {
            "tuberculosis": rng.uniform(0, 0.01) + 0.9 * rng.random() * (label == "tuberculosis")
        }
        abnormality = rng.uniform(0.6, 0.99)  # it holds every film back, and ranks them by chance
        diagnosis = made_up_diagnosis(bundle, key, "normal", abnormality=abnormality, scores=scores)
        new.append(cases.NewCase(Identity(address, key), message.pack(), diagnosis))
    cases.add(store, new)
    return list(cases.find(store, [each.identity for each in new]).values())
