"""DICOM's pixel pipeline: stored values, modality LUT, VOI, then one inversion."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_windowing

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom.geometry import inside_shutters
from cxrelay.imaging.dicom.header import numbers, stored_bytes
from cxrelay.imaging.dicom.stored_values import Values, drop_unused_bits
from cxrelay.imaging.film import NOT_NUMBERS, grey_levels, strips

LUNG_WINDOW = (-1350, 150)  # in Hounsfield units: 1,500 wide, around -600
MAX_CLIPPED = 0.8  # a window that leaves more of the film pure black or white has missed it
MAX_DETAIL_LOST = 0.1  # and so has one that wipes out more of the detail in the film's middle
RESCALE, WINDOW = ("RescaleSlope", "RescaleIntercept"), ("WindowCenter", "WindowWidth")

Mask = NDArray[np.bool]


def presented(stored: Values, header: Dataset, *, ct: bool) -> Values:
    """Grey levels that count up from black, so that a film and its inverted twin have the same.

    It writes over `stored`.
    """
    _read_numbers(header)
    stored, visible = inside_shutters(stored, header)
    if stored.ndim == 2 and not ct:
        visible = _without_padding(stored, visible, header)
    if visible is None or not visible.any():
        return _grey(stored, header, ct)
    # What is hidden takes no part in the film's range, and then shows as black.
    anywhere = np.unravel_index(visible.argmax(), visible.shape)
    for rows in strips(stored):
        stored[rows][~visible[rows]] = stored[anywhere]
    pixels = _grey(stored, header, ct)
    pixels *= visible
    return pixels


def _read_numbers(header: Dataset) -> None:
    """pydicom takes no decimal comma. An empty element counts as none."""
    for keyword in (*RESCALE, *WINDOW):
        values = numbers(header, keyword)
        if keyword in RESCALE and not values and stored_bytes(header, keyword):
            raise ValueError(f"its {keyword} is not a number")
        header.pop(keyword, None)
        if values:
            setattr(header, keyword, values[0])


def _without_padding(stored: Values, visible: Mask | None, header: Dataset) -> Mask | None:
    """PS3.3 C.7.5.1.1.2: the values that fill an image out to a rectangle."""
    ends = [header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # A signed value is often written as an unsigned one, and the other way round.
    padding = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)
    black = 2**header.BitsStored - 1 if _is_inverted(header) else 0
    if (padding == black).all():
        return visible
    visible = np.ones(stored.shape, bool) if visible is None else visible
    for rows in strips(stored):
        visible[rows] &= (stored[rows] < padding.min()) | (stored[rows] > padding.max())
    return visible


def _grey(stored: Values, header: Dataset, ct: bool) -> Values:
    lowest, highest = drop_unused_bits(stored, header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, header)
    if stored.ndim == 3:
        scale = 1 if stored.dtype == np.uint8 else 255 / max(1, stored.max())
        grey = np.empty(stored.shape[:2], np.uint8)
        for rows in strips(stored):
            grey[rows] = grey_levels(Image.fromarray((stored[rows] * scale).astype(np.uint8)))
        return grey

    # The file's own window is often for the heart, and shows the lungs as plain black.
    if ct and header.BitsStored > 8:
        units = np.asarray(_modality(stored, header), np.float32)
        return np.asarray(units.clip(*LUNG_WINDOW) - LUNG_WINDOW[0])

    sample = stored[::8, ::8]
    if stored.itemsize > 2:
        return _shown(stored, sample, header)
    # Transform each grey level once, not each of the millions of pixels.
    levels = np.arange(lowest, highest + 1)
    shown = _shown(levels, sample, header)
    if not np.isfinite(shown).all():
        raise RefusedError(NOT_NUMBERS)
    if shown.max() >= 2**16 or (shown % 1).any():
        shown = (shown * ((2**16 - 1) / shown.max())).round()
    return _mapped(stored, levels, shown)


def _mapped(stored: Values, levels: Values, shown: Values) -> NDArray[np.uint16]:
    table = np.zeros(2**16, np.uint16)
    table[levels] = shown  # a negative level counts from the table's end, here and below
    pixels = stored.view(np.uint16) if stored.itemsize == 2 else np.empty(stored.shape, np.uint16)
    for rows in strips(stored):
        table.take(stored[rows].astype(np.intp), out=pixels[rows], mode="wrap")
    return pixels


def _shown(levels: Values, sample: Values, header: Dataset) -> NDArray[np.float32]:
    shown, sample = _modality(levels, header), _modality(sample, header)
    for voi in _vois(header):
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):  # invalid
            if _shows_film(sample, voi(sample)):
                shown = voi(shown)
                break
    shown = shown.max() - shown if _is_inverted(header) else shown - shown.min()
    return np.asarray(shown, np.float32)


def _is_inverted(header: Dataset) -> bool:
    return bool(
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )


def _modality(stored: Values, header: Dataset) -> Values:
    if tables := header.get("ModalityLUTSequence"):
        return _looked_up(stored, tables[0], header)
    slope = float(header.get("RescaleSlope", 1))
    return np.asarray(stored * slope + float(header.get("RescaleIntercept", 0)))


def _vois(header: Dataset) -> Iterator[Callable[[Values], Values]]:
    """The first VOI LUT, then the first window."""
    if tables := header.get("VOILUTSequence"):
        yield partial(_looked_up, lut=tables[0], header=header)
    if "WindowWidth" in header:
        yield partial(_windowed, header=header)


def _windowed(values: Values, header: Dataset) -> Values:
    windowed: Values = apply_windowing(values, header)
    # pydicom rescales the window's output too, which a falling slope turns into a negative.
    is_turned = header.get("RescaleSlope", 1) < 0 and "RescaleIntercept" in header
    return -windowed if is_turned else windowed


def _shows_film(sample: Values, shown: Values) -> bool:
    # Margins are pure black or white under any window, so they do not count against it.
    inner = shown[(sample > sample.min()) & (sample < sample.max())]
    clipped = (inner == shown.min()) | (inner == shown.max())
    if clipped.sum() > MAX_CLIPPED * clipped.size:
        return False
    # A sound window may clip air and unexposed plate, which hold little detail.
    middle = tuple(slice(side // 5, side - side // 5) for side in sample.shape)
    detail = np.abs(np.diff(sample[middle]))
    ends = np.abs((shown[middle] - shown.min()) / (np.ptp(shown) or 1) - 0.5) > 0.495
    lost = detail.sum(where=ends[:, 1:] & ends[:, :-1])
    return bool(lost <= MAX_DETAIL_LOST * detail.sum())


def _looked_up(values: Values, lut: Dataset, header: Dataset) -> Values:
    """PS3.3 C.11.1.1.1. pydicom's own lookup scrambles or refuses a table of 8-bit entries."""
    count, first, _ = lut.LUTDescriptor
    count = count % 2**16 or 2**16
    if isinstance(lut.LUTData, bytes):
        is_big_endian = header.original_encoding[1] is False
        table = np.frombuffer(lut.LUTData, ">u2" if is_big_endian else "<u2")
    else:
        table = np.array(lut.LUTData, np.uint16, ndmin=1)
    if len(table) == (count + 1) // 2:  # two entries to a word
        table = table.astype("<u2").view(np.uint8)
    table = table[:count].astype(float)
    return np.asarray(table.take((values - float(first)).round().astype(int), mode="clip"))
