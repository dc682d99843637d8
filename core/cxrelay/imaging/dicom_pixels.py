"""DICOM's pixel pipeline: stored values, modality LUT, VOI, then one inversion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_windowing, pixel_array

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import NOT_NUMBERS, grey_levels

LUNG_WINDOW = (-1350, 150)  # in Hounsfield units: 1,500 wide, around -600
MAX_CLIPPED = 0.8  # a window that leaves more of the film pure black or white has missed it
STRIP_ROWS = 64  # so that NumPy's wide copy of the indices stays in the processor's cache

Values = NDArray[Any]


def presented(dataset: Dataset, *, ct: bool) -> Values:
    """Grey levels that count up from black, so that a film and its inverted twin have the same."""
    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if dataset.get(keyword) is None:  # an empty one counts as none
            dataset.pop(keyword, None)
    stored, lowest, highest = _stored(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        colour = stored if stored.dtype == np.uint8 else stored * (255 / max(1, stored.max()))
        return grey_levels(Image.fromarray(colour.astype(np.uint8)))

    # The file's own window is often for the heart, and shows the lungs as plain black.
    if ct and dataset.BitsStored > 8:
        units = np.asarray(_modality(stored, dataset), np.float32)
        return np.asarray(units.clip(*LUNG_WINDOW) - LUNG_WINDOW[0])

    sample = stored[::8, ::8]
    if stored.itemsize > 2:
        return _shown(stored, sample, dataset)
    # Transform each grey level once, not each of the millions of pixels.
    levels = np.arange(lowest, highest + 1)
    shown = _shown(levels, sample, dataset)
    if not np.isfinite(shown).all():
        raise RefusedError(NOT_NUMBERS)
    if shown.max() >= 2**16 or (shown % 1).any():
        shown = (shown * ((2**16 - 1) / shown.max())).round()
    return _mapped(stored, levels, shown)


def _stored(dataset: Dataset) -> tuple[Values, int, int]:
    """The values, with their lowest and highest. They are copied only to mask an overlay out."""
    stored = pixel_array(dataset, view_only=True, correct_unused_bits=False)
    lowest, highest = int(stored.min()), int(stored.max())
    limit = 2 ** (dataset.BitsStored - dataset.PixelRepresentation)
    if lowest < -limit or highest >= limit:
        stored = pixel_array(dataset)
        lowest, highest = int(stored.min()), int(stored.max())
    return stored, lowest, highest


def _mapped(stored: Values, levels: Values, shown: Values) -> NDArray[np.uint16]:
    table = np.zeros(2**16, np.uint16)
    table[levels] = shown  # a negative level counts from the table's end, here and below
    pixels = np.empty(stored.shape, np.uint16)
    for top in range(0, len(stored), STRIP_ROWS):
        rows = slice(top, top + STRIP_ROWS)
        table.take(stored[rows], out=pixels[rows], mode="wrap")
    return pixels


def _shown(levels: Values, sample: Values, dataset: Dataset) -> NDArray[np.float32]:
    shown = _modality(levels, dataset)
    if _voi_suits(_modality(sample, dataset), dataset):
        shown = _voi(shown, dataset)
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return np.asarray(shown.max() - shown if inverted else shown - shown.min(), np.float32)


def _modality(stored: Values, dataset: Dataset) -> Values:
    if tables := dataset.get("ModalityLUTSequence"):
        return _looked_up(stored, tables[0], dataset)
    slope = float(dataset.get("RescaleSlope", 1))
    return np.asarray(stored * slope + float(dataset.get("RescaleIntercept", 0)))


def _voi(values: Values, dataset: Dataset) -> Values:
    if tables := dataset.get("VOILUTSequence"):
        return _looked_up(values, tables[0], dataset)
    if "WindowWidth" not in dataset:
        return values
    windowed: Values = apply_windowing(values, dataset)
    # pydicom rescales the window's output too, which a falling slope turns into a negative.
    is_turned = dataset.get("RescaleSlope", 1) < 0 and "RescaleIntercept" in dataset
    return -windowed if is_turned else windowed


def _voi_suits(sample: Values, dataset: Dataset) -> bool:
    """Whether the first VOI LUT, or else the first window, is valid and shows this film."""
    try:
        shown = _voi(sample, dataset)
    except ValueError, TypeError, LookupError, AttributeError:
        return False
    # Margins are pure black or white under any window, so they do not count against it.
    inner = shown[(sample > sample.min()) & (sample < sample.max())]
    clipped = (inner == shown.min()) | (inner == shown.max())
    return bool(clipped.sum() <= MAX_CLIPPED * clipped.size)


def _looked_up(values: Values, lut: Dataset, dataset: Dataset) -> Values:
    """PS3.3 C.11.1.1.1. pydicom's own lookup scrambles or refuses a table of 8-bit entries."""
    count, first, _ = lut.LUTDescriptor
    count = count % 2**16 or 2**16
    if isinstance(lut.LUTData, bytes):
        is_big_endian = dataset.original_encoding[1] is False
        table = np.frombuffer(lut.LUTData, ">u2" if is_big_endian else "<u2")
    else:
        table = np.array(lut.LUTData, np.uint16, ndmin=1)
    if len(table) == (count + 1) // 2:  # two entries to a word
        table = table.astype("<u2").view(np.uint8)
    table = table[:count].astype(float)
    return np.asarray(table.take((values - float(first)).round().astype(int), mode="clip"))
