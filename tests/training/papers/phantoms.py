"""Made-up CT slices: a body with two lungs, which may be hazy."""

import numpy as np

from tests.films import dataset, dicom, saved


def phantom(seed, *, hazy=False, side=256):
    """In Hounsfield units, and where its lungs are."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j] * rng.uniform(0.95, 1.1)
    lungs = ((np.abs(x) - 0.4) / 0.27) ** 2 + (y / 0.45) ** 2 < 1
    units = np.where((x / 0.85) ** 2 + (y / 0.65) ** 2 < 1, 40, -1000)
    haze = 180 * (1 + np.sin(40 * x) * np.sin(40 * y)) * hazy
    return np.where(lungs, haze - 880, units) + rng.normal(0, 15, units.shape), lungs


def as_dicom(units):
    """With a window for the heart, in which the lungs are plain black."""
    scale = {"RescaleSlope": 1, "RescaleIntercept": -1100, "WindowCenter": 40, "WindowWidth": 400}
    return dicom(dataset((units + 1100).astype(np.uint16), Modality="CT", **scale))


def as_picture(units):
    return saved(((units + 1350) / 1500 * 255).clip(0, 255).round().astype(np.uint8))
