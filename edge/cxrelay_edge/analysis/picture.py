"""The picture that a clinician sees: the lung frame alone, with no metadata or burnt-in text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.imaging.framing import WHOLE, Frame, crop, stretch
from cxrelay.imaging.image_file import image_file
from cxrelay.model.bundle import TEXT_FINDER, Bundle
from cxrelay.protocol.messages import MAX_PIECES, PIECE_BYTES
from cxrelay.runtime.litert import Model

MAX_BYTES, MAX_SHARP_BYTES = 12_000, MAX_PIECES * PIECE_BYTES
SHARP_SIDE = 768
CHEST_WALL = 0.1  # of the picture's side, kept around the lungs
MIN_TEXT_PROBABILITY = 0.5


class Pictures(NamedTuple):
    small: bytes
    sharp: bytes  # sent only if a clinician asks for it


class PictureMaker:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = bundle.manifest.preprocessing
        self._text_finder = Model(bundle.read(TEXT_FINDER))

    def __call__(self, frame: Frame) -> Pictures:
        """WebP images of exactly the frame, so that the heat map lies over them edge to edge."""
        small, sharp = (
            self._shrunk(frame, side) for side in (self._text_finder.input_shape[0], SHARP_SIDE)
        )
        hidden = Image.fromarray(
            self._burnt_in_text(np.asarray(small)) | ~_chest(frame.lungs, small.size)
        )
        for image in (small, sharp):
            image.paste(0, mask=hidden.resize(image.size))
        return Pictures(_compress(small, 75, MAX_BYTES), _compress(sharp, 90, MAX_SHARP_BYTES))

    def _shrunk(self, frame: Frame, longest: int) -> Image.Image:
        shrink = min(1, longest / max(frame.detail.size))
        width, height = (max(1, round(side * shrink)) for side in frame.detail.size)
        return Image.fromarray(stretch(crop(frame.detail, WHOLE, (width, height)), self._settings))

    def _burnt_in_text(self, pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
        (height, width), side = pixels.shape, self._text_finder.input_shape[0]
        padded = np.pad(pixels, ((0, side - height), (0, side - width)), "edge")
        probabilities = self._text_finder(padded / 255)[..., 0]
        found = (
            crop(Image.fromarray(probabilities), WHOLE, (side, side))[:height, :width]
            > MIN_TEXT_PROBABILITY
        )
        # Text runs across, so reach further that way to close the gaps between letters.
        return _dilated(found, (side // 50, side // 128))


def _chest(lungs: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.bool_]:
    """All but the corners above the shoulders, where machines print names."""
    lung = crop(Image.fromarray(lungs), WHOLE, size) > 0.3
    # Mirrored and filled downwards and inwards, so a lung that the finder missed still shows.
    below = np.maximum.accumulate(lung | lung[:, ::-1], axis=0)
    from_left = np.maximum.accumulate(below, axis=1)
    return _dilated(from_left & from_left[:, ::-1], (round(CHEST_WALL * max(size)),) * 2)


def _dilated(mask: NDArray[np.bool_], reach: tuple[int, int]) -> NDArray[np.bool_]:
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(reach))) > 0


def _compress(image: Image.Image, quality: int, max_bytes: int) -> bytes:
    while True:
        webp = image_file(image, "WEBP", quality=quality, method=2)
        if len(webp) <= max_bytes:
            return webp
        if quality > 30:
            quality -= 15
        else:
            image = image.resize((image.width * 4 // 5 + 1, image.height * 4 // 5 + 1))
