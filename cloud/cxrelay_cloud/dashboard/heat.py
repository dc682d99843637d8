"""A heat map as a see-through image, to lie over the film edge to edge."""

from io import BytesIO

import numpy as np
from PIL import Image

SIDE = 224
# Heat, then red, green, blue and opacity. The weakest third is clear, so the film shows there.
STOPS = np.array([[0.3, 255, 214, 64, 0], [0.65, 255, 140, 20, 110], [1.0, 235, 30, 30, 150]])


def heat_png(heat_map: list[list[float]]) -> bytes:
    grid = Image.fromarray(np.array(heat_map, np.float32))
    heat = np.asarray(grid.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    colours = np.dstack([np.interp(heat, STOPS[:, 0], channel) for channel in STOPS[:, 1:].T])
    Image.fromarray(colours.astype(np.uint8)).save(saved := BytesIO(), "PNG")
    return saved.getvalue()
