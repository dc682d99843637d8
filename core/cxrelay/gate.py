"""The gate: only an upright, frontal chest X-ray goes on to be diagnosed. Tags are not trusted."""

from enum import IntEnum

from cxrelay.errors import RefusedError
from cxrelay.framing import Thumbnail
from cxrelay.litert import Model

MIN_FRONTAL = 0.5


class View(IntEnum):
    """In the order of the gate's outputs."""

    FRONTAL = 0
    NEGATIVE = 1
    TURNED = 2
    LATERAL = 3
    OTHER = 4


REASONS = {
    View.NEGATIVE: "The film is a negative: its bones are dark. Export it with the bones bright.",
    View.TURNED: "The film is sideways or upside down. Turn it upright and send it again.",
    View.LATERAL: "This looks like a lateral view. Only frontal chest X-rays are assessed.",
    View.OTHER: "This does not look like a frontal chest X-ray.",
}


def check_view(thumbnail: Thumbnail, gate: Model) -> None:
    chances = gate(thumbnail.pixels / 255)
    if chances[View.FRONTAL] < MIN_FRONTAL:
        raise RefusedError(REASONS[max(REASONS, key=chances.__getitem__)])
