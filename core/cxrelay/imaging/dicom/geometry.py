"""What a DICOM header says of its image's shape: the shutters, the pixels' aspect, and its top."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydicom import Dataset

from cxrelay.imaging.dicom.header import numbers, text
from cxrelay.imaging.dicom.stored_values import Values
from cxrelay.imaging.film import MIN_SIDE, strips

SPACINGS = ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
NEARLY_SQUARE, MAX_ASPECT = 1.02, 4
EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")
# By where the rows and the columns run in the patient. A film with its feet down is left as it is,
# as machines often call it R\F whichever way round they show it.
TURNS = {
    "RH": Image.Transpose.ROTATE_180,
    "LH": Image.Transpose.FLIP_TOP_BOTTOM,
    "FR": Image.Transpose.ROTATE_270,
    "FL": Image.Transpose.TRANSPOSE,
    "HL": Image.Transpose.ROTATE_90,
    "HR": Image.Transpose.TRANSVERSE,
}


def pixel_aspect(header: Dataset) -> float:
    """A pixel's height over its width."""
    for keyword in SPACINGS:
        match numbers(header, keyword):
            case [height, width] if min(height, width) > 0:
                if NEARLY_SQUARE < max(height / width, width / height) <= MAX_ASPECT:
                    return height / width
    return 1


def turn(header: Dataset) -> Image.Transpose | None:
    directions = text(header, "PatientOrientation").upper().split("\\")
    return TURNS.get("".join(each[:1] for each in directions))


def inside_shutters(stored: Values, header: Dataset) -> tuple[Values, NDArray[np.bool] | None]:
    """PS3.3 C.7.6.11: the image cut to its rectangle, and where the other shutters leave it open.

    Rows and columns count from 1. A shutter that leaves no film open is a placeholder.
    """
    shapes, (height, width) = text(header, "ShutterShape").upper(), stored.shape[:2]
    box = slice(None), slice(None)
    edges = [int(edge) for name in EDGES for edge in numbers(header, f"Shutter{name}Edge")]
    if "RECTANGULAR" in shapes and len(edges) == len(EDGES):
        top, bottom, left, right = edges
        box = slice(max(top - 1, 0), max(bottom, 0)), slice(max(left - 1, 0), max(right, 0))
        if min(stored[box].shape[:2]) < MIN_SIDE:
            box = slice(None), slice(None)

    visible = None
    corners = numbers(header, "VerticesOfThePolygonalShutter")
    if "POLYGONAL" in shapes and len(corners) >= 6:
        visible = np.empty((height, width), bool)
        points = np.reshape(corners[: len(corners) // 2 * 2], (-1, 2))[:, ::-1] - 1
        for rows in strips(visible):
            strip = Image.new("1", visible[rows].shape[::-1])
            ImageDraw.Draw(strip).polygon((points - (0, rows.start)).ravel().tolist(), 1)
            visible[rows] = strip
    circle = numbers(header, "CenterOfCircularShutter") + numbers(header, "RadiusOfCircularShutter")
    if "CIRCULAR" in shapes and len(circle) == 3:
        visible = np.ones((height, width), bool) if visible is None else visible
        row, column, radius = circle
        down = ((np.arange(1, height + 1) - row) * pixel_aspect(header))[:, None]
        across = np.arange(1, width + 1) - column
        for rows in strips(visible):
            visible[rows] &= down[rows] ** 2 + across**2 <= radius**2
    is_open = visible is not None and np.count_nonzero(visible[box]) >= MIN_SIDE**2
    return stored[box], visible[box] if visible is not None and is_open else None
