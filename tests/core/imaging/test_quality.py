import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import Coverage
from cxrelay.imaging.reading import decode_film, read_film
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.protocol.messages import Features
from cxrelay.result import Result, Review
from tests.films import chest, saved

ROWS, COLUMNS = np.indices(chest().shape)


def test_a_whole_film_raises_no_doubt(encoder):
    assert not encoder.frame(Film(chest())).coverage


@pytest.mark.parametrize("kept", [np.s_[120:], np.s_[:260], np.s_[:, 110:], np.s_[:, :320]])
@pytest.mark.parametrize("fill", [None, 0, 128, 255])
def test_a_film_that_stops_inside_a_lung_is_to_be_taken_again(bundle, encoder, kept, fill):
    pixels = chest()[kept]
    if fill is not None:
        pixels = np.full_like(chest(), fill)
        pixels[kept] = chest()[kept]
    try:
        message = encoder.encode(film := Film(pixels), encoder.frame(film)).pack()
    except RefusedError as refusal:
        result = Result.refusal(str(refusal))
    else:
        result = Diagnoser(bundle).diagnose(Features.unpack(message)).result
    assert result.next_step == "repeat_film"
    assert "blank" in result.reason if result.reason else "cut off" in result.review_words


def test_a_film_that_is_cut_off_is_still_scored_as_it_can_show_disease(bundle, encoder):
    message = encoder.encode(film := Film(chest()[:, 110:]), encoder.frame(film))
    result = Diagnoser(bundle).diagnose(message).result
    assert (result.status, result.needs_review) == ("ok", True)
    assert result.abnormality >= bundle.manifest.thresholds.abnormality


@settings(max_examples=20)
@given(st.integers(90, 180), st.sampled_from([50, 270]), st.integers(0, 255))
def test_a_blank_patch_of_any_shade_over_a_lung_is_refused(encoder, top, left, shade):
    pixels = chest().copy()
    pixels[top : top + 110, left : left + 110] = shade
    with pytest.raises(RefusedError, match="blank"):
        encoder.frame(Film(pixels))


def white_out():
    fluid = np.exp(-(((ROWS - 240) / 110) ** 2) - ((COLUMNS - 120) / 70) ** 2)
    return np.minimum(chest() + 500 * fluid, 255)


def lead_apron():
    noise = np.random.default_rng(0).normal(245, 3, chest().shape)
    return np.where((ROWS > 200) & (COLUMNS < 190), noise, chest())


@pytest.mark.parametrize("film", [white_out, lead_apron])
@pytest.mark.parametrize("offline", [False, True])
def test_a_lung_that_may_be_white_with_disease_goes_to_a_clinician(bundle, encoder, film, offline):
    film = Film(film())
    message = Features.unpack(encoder.encode(film, encoder.frame(film)).pack())
    result = Diagnoser(bundle, offline=offline).diagnose(message).result
    assert result.needs_review
    assert Review.LUNG_IN_DOUBT in result.review_reasons


@pytest.mark.parametrize("layout", [(1, 2), (1, 3), (2, 1), (2, 2)])
def test_several_films_on_one_sheet_are_refused(encoder, layout):
    with pytest.raises(RefusedError, match="several films"):
        encoder.frame(Film(np.tile(np.pad(chest(), 6), layout)))


@pytest.mark.parametrize("size", [(700, 400), (400, 640)])
def test_one_long_film_is_not_several(encoder, size):
    assert not encoder.frame(Film(np.asarray(Image.fromarray(chest()).resize(size)))).coverage


@pytest.mark.parametrize(("row", "column"), [(150, 125), (220, 110), (140, 310)])
def test_glare_on_a_photograph_is_refused(encoder, row, column):
    def photograph(glare):
        lamp = glare * np.exp(-((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / 3000)
        colours = (0.75 * chest() + lamp)[..., None] * (1, 0.95, 0.85)
        return decode_film(saved(colours.clip(0, 255).astype(np.uint8), "JPEG"))

    encoder.frame(photograph(0))
    with pytest.raises(RefusedError, match="glare"):
        encoder.frame(photograph(100))


def test_few_normal_films_are_refused_or_doubted(encoder, data):
    with (data / "xray" / "manifest.csv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["split"] == "val"]
    paths = [row["path"] for row in rows if row["label"] == "normal"][::2]
    outcomes = []
    for path in paths:
        try:
            outcomes.append(encoder.frame(read_film(data / "xray" / path)).coverage)
        except RefusedError:
            outcomes.append("refused")
    assert outcomes.count("refused") + outcomes.count(Coverage.CUT_OFF) <= 0.02 * len(paths)
    assert outcomes.count(Coverage.IN_DOUBT) <= 0.06 * len(paths)
