"""The figures as one HTML file that needs nothing else, and their JSON twin."""

import base64
import json
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.imaging.heat_map import SIDE, heat_image
from cxrelay.imaging.image_file import image_file
from cxrelay.result import REVIEW_WORDS
from cxrelay.runtime.files import write_durably
from cxrelay_training.evaluation.observation import Look, activation_map
from cxrelay_training.evaluation.summary import FORMAT

Colours = NDArray[np.uint8]


class Pictures(NamedTuple):
    errors: list[Colours]  # one for each of the worst
    by_member: dict[str, dict[str, Colours]]  # by label, and then by member


def write_report(path: Path, models: list[tuple[dict[str, Any], Pictures]]) -> None:
    """The JSON is the one model's figures, or those of several under `models`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["as_url"] = _as_url
    page = templates.get_template("report.html").render(models=models, review_words=REVIEW_WORDS)
    each = [figures for figures, _ in models]
    twin = each[0] if len(each) == 1 else {"format": FORMAT, "models": each}
    write_durably(path, page.encode(errors="replace"))
    write_durably(path.with_suffix(".json"), json.dumps(twin, indent=1).encode() + b"\n")


def film_beside_heat_map(look: Look) -> Colours:
    return np.hstack([_heated(look, [[0]]), _heated(look, look.heat_map)])


def maps_by_member(look: Look, label: int) -> dict[str, Colours]:
    return {name: _heated(look, activation_map(maps, label)) for name, maps in look.maps.items()}


def _heated(look: Look, heat_map: list[list[float]]) -> Colours:
    film = Image.fromarray(look.picture).resize((SIDE, SIDE)).convert("RGBA")
    return np.asarray(Image.alpha_composite(film, heat_image(heat_map)).convert("RGB"))


def _as_url(picture: Colours) -> str:
    jpeg = image_file(Image.fromarray(picture), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
