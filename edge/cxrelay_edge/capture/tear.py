"""Tells a film whose copy stalled from a whole one with a black border. Both end in zeros.

A border has a level or a smooth edge. A copy stops anywhere, so nearly always inside a row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ROWS = 4  # above the last, to show where it should have ended
RUN = 16  # pixels on each side of the tear
LIKENESS = 0.25  # a row differs from the one above by less than this share of its brightness


def is_torn(pixels: NDArray[Any]) -> bool:
    """Whether its last row runs like those above it, and then stops dead where they go on."""
    is_filled = pixels != pixels[-1, -1]
    rows = np.flatnonzero(is_filled.any(axis=1))
    if len(rows) <= ROWS or rows[-1] == len(pixels) - 1:
        return False
    last = rows[-1]
    end = np.flatnonzero(is_filled[last])[-1] + 1
    above = is_filled[last - ROWS : last]
    ends = above.shape[1] - above[:, ::-1].argmax(axis=1)
    # Writing in a border fills little of a row, and a slanting edge ends each in another place.
    if above.mean() < 0.5 or ends.min() - end < max(RUN, 4 * np.ptp(ends)):
        return False
    before = pixels[last - 1 : last + 1, max(0, end - RUN) : end].astype(float) - pixels[-1, -1]
    is_alike = np.abs(before[1] - before[0]).sum() < LIKENESS * np.abs(before[0]).sum()
    return bool(is_alike and above[:, end : end + RUN].all())
