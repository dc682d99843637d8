"""A heat map as a see-through image, to lie over the frame edge to edge."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.imaging.image_file import image_file

SIDE = 224
# Heat, then red, green, blue and opacity. The weakest third is clear, so the film shows there.
STOPS = np.array([[0.3, 255, 214, 64, 0], [0.65, 255, 140, 20, 110], [1.0, 235, 30, 30, 150]])


def smoothed(heat_map: list[list[float]], side: int) -> NDArray[np.float32]:
    grid = Image.fromarray(np.array(heat_map, np.float32))
    return np.asarray(grid.resize((side, side), Image.Resampling.BICUBIC))


def heat_image(heat_map: list[list[float]], side: int = SIDE) -> Image.Image:
    heat = smoothed(heat_map, side)
    colours = np.dstack([np.interp(heat, STOPS[:, 0], channel) for channel in STOPS[:, 1:].T])
    return Image.fromarray(colours.astype(np.uint8))


def heat_png(heat_map: list[list[float]]) -> bytes:
    return image_file(heat_image(heat_map), "PNG")
