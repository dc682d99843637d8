"""The findings that cxrelay knows by name. To add one, give it a line here and train a bundle."""

from collections.abc import Iterable

COVID = "covid"
PNEUMONIA = "pneumonia"  # any lung opacity, whatever its cause
PNEUMOTHORAX = "pneumothorax"
TUBERCULOSIS = "tuberculosis"

# Each with its name on screens.
FINDINGS = {
    COVID: "COVID-19",
    PNEUMONIA: "pneumonia",
    TUBERCULOSIS: "tuberculosis",
    "effusion": "pleural effusion",
    "cardiomegaly": "cardiomegaly",
    "nodule_or_mass": "nodule or mass",
    PNEUMOTHORAX: "pneumothorax",
}

OTHER = "other"  # the label of a film that is abnormal, and has none of a bundle's labels


def screen_names(keys: Iterable[str]) -> dict[str, str]:
    """A label that is not known here is shown as it is."""
    return {key: FINDINGS.get(key, key) for key in keys}
