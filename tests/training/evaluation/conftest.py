import pytest

from cxrelay.findings import FINDINGS, screen_names
from cxrelay.model.manifest import Thresholds


@pytest.fixture(scope="session")
def manifest(bundle):
    """With seven findings, whichever bundle is shipped."""
    thresholds = Thresholds(
        abnormality=0.3,
        findings=dict.fromkeys(FINDINGS, 0.5),
        high=dict.fromkeys(FINDINGS, 0.8),
        sputum=0.3,
    )
    fields = {
        "labels": screen_names(["covid", "normal", "pneumonia", "tuberculosis"]),
        "findings": screen_names(sorted(FINDINGS)),
        "independent_findings": True,
        "named": ("effusion", "pneumonia", "tuberculosis"),
        "thresholds": thresholds,
    }
    return bundle.manifest.model_copy(update=fields)
