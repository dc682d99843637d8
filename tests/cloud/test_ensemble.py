import hashlib

import numpy as np
import pytest

from cxrelay_cloud.ensemble import decide

LABELS = ("covid", "normal", "pneumonia", "tuberculosis")


@pytest.mark.parametrize(
    ("chances", "flagged", "needs_review", "headline"),
    [
        ((0.02, 0.90, 0.04, 0.04), (), False, "None of the three suspected"),
        ((0.10, 0.70, 0.10, 0.10), (), True, "Abnormal film: needs review"),
        ((0.00, 0.75, 0.00, 0.25), ("tuberculosis",), False, "Tuberculosis suspected"),
        ((0.40, 0.30, 0.20, 0.10), ("covid",), False, "COVID-19 suspected"),
        (
            (0.10, 0.05, 0.60, 0.25),
            ("pneumonia", "tuberculosis"),
            False,
            "Pneumonia or tuberculosis suspected",
        ),
    ],
)
def test_a_film_passes_only_when_nothing_at_all_looks_wrong(
    bundle, chances, flagged, needs_review, headline
):
    thresholds = {"covid": 0.5, "pneumonia": 0.5, "tuberculosis": 0.2}
    manifest = bundle.manifest.model_copy(
        update={"abnormality_threshold": 0.2, "finding_thresholds": thresholds}
    )
    result = decide("case", dict(zip(LABELS, chances, strict=True)), manifest)
    assert (result.flagged, result.needs_review, result.headline) == (
        flagged,
        needs_review,
        headline,
    )


def test_a_diagnosis_describes_the_message_that_it_came_from(bundle, features, diagnosis):
    result, sent = diagnosis.result, bundle.codec.decode(features.coded)
    assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert result.features_sha256 == hashlib.sha256(sent.tobytes()).hexdigest()
    assert (result.payload_bytes, result.bundle) == (len(features.pack()), bundle.id)
    assert 0 <= np.min(diagnosis.heat_map) < np.max(diagnosis.heat_map) <= 1


def test_a_film_with_masses_reaches_a_clinician(diagnosis):
    assert diagnosis.result.needs_clinician
