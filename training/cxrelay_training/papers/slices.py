"""A CT slice's lungs, and their textures as numbers."""

# scikit-image says that it is typed, and these functions are not.
# mypy: disable-error-code="no-untyped-call"

import numpy as np
import pywt
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage import feature, filters, measure, morphology

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import WHOLE, Box, Preprocessing, crop, stretch
from cxrelay.runtime.litert import Model

SIDE = 224
NETWORK, NETWORK_SIDE = "network", 160  # the member that reads pixels
MIN_LUNG_SHARE = 0.01  # of the body; the windpipe alone is less
MIN_WALLED = 0.6  # of a lung's rim is tissue; the hollow beside a neck is half open
MARGIN = 0.04
GREY_LEVELS = 32
DISTANCES = (1, 2, 4, 8)
HARALICK = ("contrast", "dissimilarity", "homogeneity", "ASM", "correlation", "mean", "entropy")
WAVELET, WAVELET_LEVELS = "db2", 4

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]


def frame_slice(film: Film) -> tuple[Pixels, Mask]:
    """The slice cropped to its lungs, so that the scanner's field of view says nothing."""
    image = Image.fromarray(film.pixels.astype(np.float32))
    lungs = segment(crop(image, WHOLE, (SIDE, SIDE)))
    rows, columns = np.nonzero(lungs)
    edges = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / SIDE
    box = Box(*np.clip(edges + MARGIN * np.array([-1, -1, 1, 1]), 0, 1).tolist())
    inside = crop(Image.fromarray(lungs.astype(np.float32)), box, (SIDE, SIDE)) > 0.5
    return stretch(crop(image, box, (SIDE, SIDE)), Preprocessing()), inside


def segment(pixels: Floats) -> Mask:
    """The air inside the body, closed over the vessels and opacities that lie in it."""
    smooth = ndimage.gaussian_filter(pixels, 1)
    tissue = smooth > filters.threshold_otsu(smooth)
    # Opening parts the body from the table. A tight crop can leave its front and back apart.
    parts = measure.label(morphology.isotropic_opening(tissue, 2))
    sizes = np.bincount(parts.ravel(), parts.ravel() > 0)
    if sizes.any():
        body = morphology.convex_hull_image((sizes > sizes.max() / 4)[parts])
        air = morphology.isotropic_erosion(np.pad(body, 1), 4)[1:-1, 1:-1] & ~tissue
        pockets = measure.label(morphology.isotropic_opening(air, 2))
        lungs = np.zeros_like(air)
        for number in np.flatnonzero(np.bincount(pockets.ravel()) > MIN_LUNG_SHARE * body.sum()):
            pocket = pockets == number
            if number and tissue[ndimage.maximum_filter(pocket, 7) & ~pocket].mean() > MIN_WALLED:
                lungs |= pocket
        if lungs.any():
            return np.asarray(ndimage.binary_fill_holes(morphology.isotropic_closing(lungs, 6)))
    raise RefusedError("No lungs were found: this does not look like a CT slice of the chest.")


def describe(pixels: Pixels, lungs: Mask, backbone: Model) -> dict[str, Floats]:
    """What each member reads."""
    return {
        "glcm": glcm_features(pixels, lungs),
        "wavelet": wavelet_features(pixels, lungs),
        "cnn": cnn_features(backbone(pixels / 255), lungs),
        NETWORK: np.asarray(Image.fromarray(pixels).resize((NETWORK_SIDE,) * 2), np.float32),
    }


def cnn_features(grid: Floats, lungs: Mask) -> Floats:
    """Each channel's mean over the lungs. Cells at their edge, where haze gathers, count fully."""
    weights = np.minimum(1, 3 * cover(lungs, len(grid)))
    return np.asarray(np.tensordot(weights / weights.sum(), grid), np.float32)


def glcm_features(pixels: Pixels, lungs: Mask) -> Floats:
    """Haralick's measures of the pairs of lung pixels at each distance, and the lungs' tones."""
    levels = np.where(lungs, pixels // (256 // GREY_LEVELS) + 1, 0).astype(np.uint8)
    pairs = feature.graycomatrix(levels, DISTANCES, np.arange(4) * np.pi / 4, GREY_LEVELS + 1, True)
    within = pairs[1:, 1:]  # level 0 is all that is not lung
    measures = [feature.graycoprops(within, name).mean(axis=1) for name in HARALICK]
    tones = np.percentile(pixels[lungs], (5, 25, 50, 75, 90, 95))
    return np.concatenate([*measures, tones], dtype=np.float32)


def wavelet_features(pixels: Pixels, lungs: Mask) -> Floats:
    """How strong each band of the discrete wavelet transform is within the lungs."""
    _, *levels = pywt.wavedec2(pixels, WAVELET, "periodization", WAVELET_LEVELS)
    strengths = [
        np.quantile(np.abs(band[cover(lungs, len(band)) > 0]), (0.25, 0.5, 0.75, 0.95))
        for level in levels
        for band in level
    ]
    return np.asarray(np.log1p(np.concatenate(strengths)), np.float32)


def cover(lungs: Mask, side: int) -> Floats:
    """The share of each cell of a coarser grid that is lung."""
    image = Image.fromarray(lungs.astype(np.float32))
    return np.asarray(image.resize((side, side), Image.Resampling.BOX))
