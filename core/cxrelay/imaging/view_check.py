"""The view check: only an upright, frontal chest X-ray is diagnosed. Tags only give hints."""

from dataclasses import replace
from enum import IntEnum
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film, turned
from cxrelay.imaging.framing import (
    Box,
    Frame,
    Preprocessing,
    Thumbnail,
    frame_lungs,
    make_thumbnail,
    part_of,
)
from cxrelay.imaging.quality import check_lungs, cut_edges
from cxrelay.runtime.litert import Model

MIN_FRONTAL = 0.5
SURELY_FRONTAL = 0.9  # for a second look to overturn a refusal
LONG = 1.3  # an image whose sides are further apart than this may hold several films
MAX_FILMS = 4
MEDIASTINUM = 40  # grey levels above both lungs
BLANK_END = 0.25  # of the image, more at one end than at the other
KEEPING_AXES = (Image.Transpose.ROTATE_180, Image.Transpose.FLIP_TOP_BOTTOM)


class View(IntEnum):
    """In the order of the classifier's outputs."""

    FRONTAL = 0
    NEGATIVE = 1
    TURNED = 2
    LATERAL = 3
    OTHER = 4


REASONS = {
    View.NEGATIVE: "The film is a negative: its bones are dark. Export it with the bones bright.",
    View.TURNED: "The film is sideways or upside down. Turn it upright and send it again.",
    View.LATERAL: "This looks like a lateral view. Only frontal chest X-rays are assessed.",
    View.OTHER: "This does not look like a frontal chest X-ray. CT slices and other parts of the "
    "body are not assessed.",
}
CUT_SHORT = (
    "One end of the image is blank, so part of a lung may be missing. Send the whole film, or take "
    "it again."
)


def checked_frame(film: Film, classifier: Model, finder: Model, settings: Preprocessing) -> Frame:
    """The film's lung frame, or a refusal with its reason."""
    thumbnail = make_thumbnail(film, settings)
    if film.turn is not None:  # a header can be stale, so the pixels have the last word
        upright = replace(film, pixels=turned(film.pixels, film.turn))
        if film.turn not in KEEPING_AXES:
            upright = replace(upright, pixel_aspect=1 / film.pixel_aspect)
        both = make_thumbnail(upright, settings), thumbnail
        thumbnail = max(both, key=lambda each: classifier(each.pixels / 255)[View.FRONTAL])
    if _holds_several(thumbnail, classifier, finder, settings):
        raise RefusedError("The image holds several films. Save each film in a file of its own.")
    end = _blank_end(thumbnail.box)
    try:
        frame = _frontal_frame(thumbnail, classifier, finder, settings)
    except RefusedError as refusal:
        if end is None:
            raise
        # What is left of a film that is cut short may look like anything.
        raise RefusedError(f"{CUT_SHORT} {refusal}") from None
    if end is not None:  # the finder may round a lung off just short of it
        fault, measure = list(cut_edges(frame.lungs[1:-1, 1:-1]))[end]
        if measure >= fault.sure:
            raise RefusedError(CUT_SHORT)
    return replace(frame, coverage=check_lungs(frame, photograph=film.tinted))


def _frontal_frame(
    thumbnail: Thumbnail, classifier: Model, finder: Model, settings: Preprocessing
) -> Frame:
    view = _view(thumbnail, classifier)
    if view in (View.FRONTAL, View.OTHER):
        frame = frame_lungs(thumbnail, finder, settings)
        # A photograph may be mostly room, and look like a chest only from closer up.
        if (
            view is View.FRONTAL
            or _view(frame.found_in, classifier, SURELY_FRONTAL) is View.FRONTAL
        ):
            return frame
    raise RefusedError(REASONS[view])


def _blank_end(content: Box) -> int | None:
    """The box's edge, if any, beyond which much more is blank than beyond the opposite one."""
    margins = np.array([content.left, content.top, 1 - content.right, 1 - content.bottom])
    excess = margins - np.roll(margins, 2)
    return int(excess.argmax()) if excess.max() >= BLANK_END else None


def _holds_several(
    thumbnail: Thumbnail, classifier: Model, finder: Model, settings: Preprocessing
) -> bool:
    """Whether the image is a row, a column or a square of chests."""

    def is_chest(part: Thumbnail) -> bool:
        # Part of one chest can pass the classifier too.
        return (
            _has_mediastinum(part.pixels)
            and _view(part, classifier) is View.FRONTAL
            and all(
                measure < fault.sure
                for fault, measure in cut_edges(finder(part.pixels / 255)[..., 0])
            )
        )

    for columns, rows in _layouts(thumbnail.aspect):
        cells = product(*(pairwise(np.linspace(0, 1, count + 1)) for count in (columns, rows)))
        parts = (part_of(thumbnail, Box(x0, y0, x1, y1), settings) for (x0, x1), (y0, y1) in cells)
        if rows > 1:
            if all(map(is_chest, parts)):
                return True
            continue
        row = list(parts)  # in which a lateral view may stand beside the frontal one
        views = [_view(part, classifier) for part in row]
        if any(map(is_chest, row)) and views.count(View.FRONTAL) + views.count(View.LATERAL) > 1:
            return True
    return False


def _layouts(aspect: float) -> set[tuple[int, int]]:
    """The columns and rows of films that would give an image this shape."""
    length = max(aspect, 1 / aspect)
    if length <= LONG:
        return {(2, 2)}
    counts = {2, min(max(2, round(length)), MAX_FILMS)}
    return {(count, 1) if aspect > 1 else (1, count) for count in counts}


def _has_mediastinum(pixels: NDArray[np.uint8]) -> bool:
    side = len(pixels)
    across = pixels[side // 4 : side * 3 // 5].mean(axis=0)
    _, left, middle, right, _ = np.split(across, [side * part // 20 for part in (3, 8, 12, 17)])
    return bool(middle.max() - max(left.min(), right.min()) > MEDIASTINUM)


def _view(thumbnail: Thumbnail, classifier: Model, needed: float = MIN_FRONTAL) -> View:
    probabilities = classifier(thumbnail.pixels / 255)
    return (
        View.FRONTAL
        if probabilities[View.FRONTAL] >= needed
        else max(REASONS, key=probabilities.__getitem__)
    )
