"""The picture that a clinician sees: the lung frame alone, with no metadata and no writing."""

from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.bundle import LETTERING_FINDER, Bundle
from cxrelay.framing import WHOLE, Frame, crop, stretch
from cxrelay.litert import Model

MAX_BYTES = 12_000
CHEST_WALL = 0.1  # of the picture's side, kept around the lungs
MIN_LETTERING = 0.5


class PictureMaker:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = bundle.manifest.preprocessing
        self._finder = Model(bundle.read(LETTERING_FINDER))

    def __call__(self, frame: Frame) -> bytes:
        """A WebP image of exactly the frame, so that the heat map lies over it edge to edge."""
        shrink = min(1, self._finder.input_shape[0] / max(frame.detail.size))
        width, height = (max(1, round(side * shrink)) for side in frame.detail.size)
        pixels = stretch(crop(frame.detail, WHOLE, (width, height)), self._settings)
        pixels[self._lettering(pixels) | ~_chest(frame.lungs, (width, height))] = 0
        return _compress(Image.fromarray(pixels))

    def _lettering(self, pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
        (height, width), side = pixels.shape, self._finder.input_shape[0]
        padded = np.pad(pixels, ((0, side - height), (0, side - width)), "edge")
        chances = self._finder(padded / 255)[..., 0]
        found = crop(Image.fromarray(chances), WHOLE, (side, side))[:height, :width] > MIN_LETTERING
        # Writing runs across, so reach further that way to close the gaps between letters.
        return _grown(found, (side // 50, side // 128))


def _chest(lungs: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.bool_]:
    """All but the corners above the shoulders, where machines print names."""
    lung = crop(Image.fromarray(lungs), WHOLE, size) > 0.3
    # Mirrored and filled downwards and inwards, so a lung that the finder missed still shows.
    below = np.maximum.accumulate(lung | lung[:, ::-1], axis=0)
    from_left = np.maximum.accumulate(below, axis=1)
    return _grown(from_left & from_left[:, ::-1], (round(CHEST_WALL * max(size)),) * 2)


def _grown(mask: NDArray[np.bool_], reach: tuple[int, int]) -> NDArray[np.bool_]:
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(reach))) > 0


def _compress(image: Image.Image) -> bytes:
    quality = 75
    while True:
        image.save(saved := BytesIO(), "WEBP", quality=quality, method=2)
        if saved.tell() <= MAX_BYTES:
            return saved.getvalue()
        if quality > 30:
            quality -= 15
        else:
            image = image.resize((image.width * 4 // 5 + 1, image.height * 4 // 5 + 1))
