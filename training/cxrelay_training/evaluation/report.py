"""The figures as one HTML file that needs nothing else, and their JSON twin."""

import base64
import json
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.bundle import Manifest
from cxrelay.errors import CxrelayError
from cxrelay.files import write_durably
from cxrelay.heat import heat_image
from cxrelay.result import REVIEW_WORDS


def write_report(
    path: Path, figures: dict[str, Any], manifest: Manifest, pictures: list[bytes]
) -> None:
    """`pictures` go with the worst errors."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html").render(
        all=figures,
        names=manifest.labels,
        normal=manifest.normal,
        review_words=REVIEW_WORDS,
        pictures=[base64.b64encode(picture).decode() for picture in pictures],
    )
    try:
        write_durably(path, page.encode(errors="replace"))
        write_durably(path.with_suffix(".json"), json.dumps(figures, indent=1).encode() + b"\n")
    except OSError as error:
        raise CxrelayError(f"The report {path} cannot be written: {error.strerror}.") from error


def film_beside_heat_map(frame: NDArray[np.uint8], heat_map: list[list[float]]) -> bytes:
    film = Image.fromarray(frame).convert("RGBA")
    heated = Image.alpha_composite(film, heat_image(heat_map, film.width))
    pair = np.hstack([np.asarray(film), np.asarray(heated)])
    Image.fromarray(pair).convert("RGB").save(saved := BytesIO(), "JPEG", quality=85)
    return saved.getvalue()
