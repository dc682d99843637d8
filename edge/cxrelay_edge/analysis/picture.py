"""The picture that a clinician sees: the lung frame alone, with no metadata or burnt-in text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.imaging.framing import WHOLE, Frame, crop, stretch
from cxrelay.imaging.image_file import image_file
from cxrelay.model.bundle import Bundle
from cxrelay.protocol.messages import MAX_PIECES, PIECE_BYTES
from cxrelay_edge.analysis.burnt_in_text import TextFinder, dilated
from cxrelay_edge.analysis.text_lines import Mask

MAX_BYTES, MAX_SHARP_BYTES = 12_000, MAX_PIECES * PIECE_BYTES
SHARP_SIDE = 768
CHEST_WALL = 0.1  # of the picture's side, kept around the lungs
# What is hidden is striped, as black would pass for air, and white or grey for a lesion.
STRIPE_GREYS, STRIPE_WIDTH = (96, 144), 8


class Pictures(NamedTuple):
    small: bytes
    # Sent only if a clinician asks for it. None if writing may still show: then both pictures are
    # withheld from the cloud, and the small one is for the clinic alone.
    sharp: bytes | None


class PictureMaker:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = bundle.manifest.preprocessing
        self._find_text = TextFinder()

    def __call__(self, frame: Frame) -> Pictures:
        return self.hiding(frame, *self.to_hide(frame))

    def to_hide(self, frame: Frame) -> tuple[Mask, bool]:
        """A mask of the small picture, and whether it surely covers all the writing."""
        small = self._shrunk(frame, self._find_text.side)
        chest = _chest(frame.lungs, small.size)
        writing = self._find_text(np.asarray(small), chest)
        return writing.found | ~chest, writing.is_all_found

    def hiding(self, frame: Frame, hidden: Mask, is_sure: bool) -> Pictures:
        """WebP images of exactly the frame, so that the heat map lies over them edge to edge."""

        def picture(longest: int, quality: int, max_bytes: int) -> bytes:
            return _compress(_striped(self._shrunk(frame, longest), hidden), quality, max_bytes)

        small = picture(self._find_text.side, 75, MAX_BYTES)
        return Pictures(small, picture(SHARP_SIDE, 90, MAX_SHARP_BYTES) if is_sure else None)

    def _shrunk(self, frame: Frame, longest: int) -> Image.Image:
        shrink = min(1, longest / max(frame.detail.size))
        width, height = (max(1, round(side * shrink)) for side in frame.detail.size)
        return Image.fromarray(stretch(crop(frame.detail, WHOLE, (width, height)), self._settings))


def _chest(lungs: NDArray[np.float32], size: tuple[int, int]) -> Mask:
    """All but the corners above the shoulders, where machines print names."""
    lung = crop(Image.fromarray(lungs), WHOLE, size) > 0.3
    # Mirrored and filled downwards and inwards, so a lung that the finder missed still shows.
    below = np.maximum.accumulate(lung | lung[:, ::-1], axis=0)
    from_left = np.maximum.accumulate(below, axis=1)
    return dilated(from_left & from_left[:, ::-1], (round(CHEST_WALL * max(size)),) * 2)


def _striped(image: Image.Image, hidden: Mask) -> Image.Image:
    slant = np.add.outer(*(np.arange(side, dtype=np.uint16) for side in image.size[::-1]))
    stripes = np.where(slant // STRIPE_WIDTH & 1, *np.array(STRIPE_GREYS, np.uint8))
    image.paste(Image.fromarray(stripes), mask=Image.fromarray(hidden).resize(image.size))
    return image


def _compress(image: Image.Image, quality: int, max_bytes: int) -> bytes:
    while True:
        webp = image_file(image, "WEBP", quality=quality, method=2)
        if len(webp) <= max_bytes:
            return webp
        if quality > 30:
            quality -= 15
        else:
            image = image.resize((image.width * 4 // 5 + 1, image.height * 4 // 5 + 1))
