"""Whether a model looks in the right place: heat maps against lungs and lesion boxes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.imaging.framing import Frame
from cxrelay.imaging.heat_map import smoothed
from cxrelay.model.scoring import HeatMap
from cxrelay_training.data.dataset import Lesion


class Hit(NamedTuple):
    """Whether a heat map's peak lies in a region, and how often a blind guess would."""

    inside: bool
    by_chance: float


def peak_hit(heat_map: HeatMap, region: NDArray[np.bool_]) -> Hit:
    peak = smoothed(heat_map, len(region)).argmax()
    return Hit(bool(region.flat[peak]), float(region.mean()))


def hits_by_finding(
    maps: dict[str, HeatMap], frame: Frame, lesions: tuple[Lesion, ...]
) -> dict[str, Hit]:
    """Each finding's own heat map against that finding's boxes, and no others."""
    return {
        finding: peak_hit(heat_map, lesion_mask(frame, own))
        for finding, heat_map in maps.items()
        if (own := [lesion for lesion in lesions if lesion.finding == finding])
    }


def lung_mask(frame: Frame) -> NDArray[np.bool_]:
    return np.asarray(Image.fromarray(frame.lungs).resize(frame.pixels.shape)) > 0.5


def lesion_mask(frame: Frame, lesions: Iterable[Lesion]) -> NDArray[np.bool_]:
    y, x = (np.indices(frame.pixels.shape, sparse=True)[axis] + 0.5 for axis in (0, 1))
    mask = np.zeros(frame.pixels.shape, bool)
    for lesion in lesions:
        left, top, right, bottom = np.multiply(lesion.box.seen_from(frame.box), len(mask))
        mask |= (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
    return mask


def without_lungs(frame: Frame) -> NDArray[np.uint8]:
    """The frame with its lungs, and a rim around them, painted in one flat grey."""
    cover = Image.fromarray(frame.lungs > 0.3).convert("L").filter(ImageFilter.MaxFilter(3))
    covered = np.asarray(cover.resize(frame.pixels.shape)) > 127
    return np.where(covered, np.uint8(frame.pixels.mean()), frame.pixels)


def activation_map(maps: NDArray[np.float32], label: int) -> HeatMap:
    """Where a member finds more of this label than of the others, from 0 to 1."""
    lead = maps[..., label] - maps.mean(axis=-1)
    return list(((lead - lead.min()) / max(np.ptp(lead), 1e-6)).tolist())
