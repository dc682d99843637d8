"""The figures as one HTML file that needs no other, and as JSON beside it."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.imaging.heat_map import SIDE, heat_image
from cxrelay.imaging.image_file import image_file
from cxrelay.model.scoring import HeatMap
from cxrelay.result import REVIEW_WORDS
from cxrelay.runtime.files import write_durably
from cxrelay_training.evaluation import wording
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm, FilmsByModel, Model
from cxrelay_training.evaluation.inference import Inference, Saliency
from cxrelay_training.evaluation.localisation import activation_map
from cxrelay_training.evaluation.summary import FORMAT, typical, worst_errors
from cxrelay_training.metrics import Json

type Colours = NDArray[np.uint8]


class Illustrations(NamedTuple):
    errors: list[Colours]  # one for each of the worst
    by_member: dict[str, dict[str, Colours]]  # by label, and then by member


def write_report(path: Path, models: list[tuple[Json, Illustrations]]) -> None:
    """The JSON is the one model's figures, or those of several under `models`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["as_url"] = _as_url
    templates.globals |= {"wording": wording, "review_words": REVIEW_WORDS}
    page = templates.get_template("report.html").render(models=models)
    each = [figures for figures, _ in models]
    twin = each[0] if len(each) == 1 else {"format": FORMAT, "models": each}
    write_durably(path, page.encode(errors="replace"))
    write_durably(path.with_suffix(".json"), json.dumps(twin, indent=1).encode() + b"\n")


def illustrate(by_model: FilmsByModel, inferences: Mapping[Model, Inference]) -> Illustrations:
    """The worst errors under their heat maps, and where each member looks on typical films."""
    manifest = next(iter(by_model)).manifest
    films = [film for its in by_model.values() for film in its]
    model_of = {film.example: model for model, its in by_model.items() for film in its}

    def saliency(film: EvaluatedFilm) -> Saliency:
        return inferences[model_of[film.example]].saliency(film)

    by_member = {
        film.example.label: maps
        for film in typical(films)
        if (maps := _member_maps(saliency(film), list(manifest.labels).index(film.example.label)))
    }
    errors = map(saliency, worst_errors(films, manifest.normal))
    return Illustrations(list(map(_beside_heat_map, errors)), by_member)


def _beside_heat_map(saliency: Saliency) -> Colours:
    return np.hstack([_overlaid(saliency, [[0]]), _overlaid(saliency, saliency.heat_map)])


def _member_maps(saliency: Saliency, label: int) -> dict[str, Colours]:
    return {
        member: _overlaid(saliency, activation_map(maps, label))
        for member, maps in saliency.member_maps.items()
    }


def _overlaid(saliency: Saliency, heat_map: HeatMap) -> Colours:
    film = Image.fromarray(saliency.pixels).resize((SIDE, SIDE)).convert("RGBA")
    return np.asarray(Image.alpha_composite(film, heat_image(heat_map)).convert("RGB"))


def _as_url(image: Colours) -> str:
    jpeg = image_file(Image.fromarray(image), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
