"""A whole film as the papers' networks see it: with no view check before it, and no lung frame."""

import numpy as np
from numpy.typing import NDArray

from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import Box, Preprocessing, make_thumbnail
from cxrelay_training.recipe import Ensemble

WINDOWS = 4  # along each side
WANTED_SPREAD = 0.25
MAX_GAIN = 3  # or a blank corner's noise would fill the range

Floats = NDArray[np.float32]


def whole_picture(film: Film, side: int) -> tuple[NDArray[np.uint8], Box]:
    """The film without its plain margins, and where that lies."""
    thumbnail = make_thumbnail(film, Preprocessing(finder_side=side))
    return thumbnail.pixels, thumbnail.box


def member_input(picture: NDArray[np.uint8], recipe: Ensemble) -> Floats:
    grey = np.asarray(picture / 255, np.float32)
    stacked = (grey + fuzzy_colour(grey)) / 2 if recipe.fuzzy_colour else grey
    return np.asarray(stacked[..., None], np.float32)


def fuzzy_colour(grey: Floats) -> Floats:
    """Each of a grid of overlapping windows gets the same mean and spread.

    A pixel belongs to every window in some degree, and takes their results in those shares.
    """
    along = np.linspace(0, WINDOWS, len(grey))
    centres = np.arange(WINDOWS)[:, None] + 0.5
    degrees = np.exp(-2 * (along - centres) ** 2)
    degrees /= degrees.sum(axis=0)
    over = degrees / degrees.sum(axis=1, keepdims=True)
    mean = over @ grey @ over.T
    spread = np.sqrt(np.maximum(over @ grey**2 @ over.T - mean**2, 0))
    gain = WANTED_SPREAD / np.maximum(spread, WANTED_SPREAD / MAX_GAIN)
    evened = grey * (degrees.T @ gain @ degrees) + degrees.T @ (0.5 - gain * mean) @ degrees
    return np.asarray(evened.clip(0, 1), np.float32)
