"""The view check: only an upright, frontal chest X-ray is diagnosed. Tags are not trusted."""

from enum import IntEnum

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import Frame, Preprocessing, Thumbnail, frame_lungs, make_thumbnail
from cxrelay.runtime.litert import Model

MIN_FRONTAL = 0.5
SURELY_FRONTAL = 0.9  # for a second look to overturn a refusal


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


def checked_frame(film: Film, classifier: Model, finder: Model, settings: Preprocessing) -> Frame:
    """The film's lung frame, or a refusal with its reason."""
    thumbnail = make_thumbnail(film, settings)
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


def _view(thumbnail: Thumbnail, classifier: Model, needed: float = MIN_FRONTAL) -> View:
    probabilities = classifier(thumbnail.pixels / 255)
    return (
        View.FRONTAL
        if probabilities[View.FRONTAL] >= needed
        else max(REASONS, key=probabilities.__getitem__)
    )
