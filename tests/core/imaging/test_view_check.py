import csv

import numpy as np
import pytest

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.reading import decode_film, read_film
from cxrelay.imaging.samples import sample_film
from tests.films import chest, photographed


def is_taken(encoder, path):
    try:
        encoder.frame(read_film(path))
    except RefusedError:
        return False
    return True


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.invert, "negative"),
        (np.rot90, "sideways"),
        (lambda pixels: np.rot90(pixels, 2), "upside down"),
        (lambda pixels: np.random.default_rng(0).random(pixels.shape), "not look like"),
    ],
)
def test_a_wrong_image_is_refused_by_name(encoder, change, cause):
    with pytest.raises(RefusedError, match=cause):
        encoder.frame(Film(change(chest()).astype(np.float32)))


@pytest.mark.parametrize("seed", range(8))
def test_a_photograph_of_a_film_on_a_light_box_is_framed_like_the_film(encoder, seed):
    film, photograph = Film(chest().astype(np.float32)), decode_film(photographed(chest(), seed))
    frames = [encoder.frame(each).lungs.ravel() for each in (film, photograph)]
    assert np.corrcoef(frames)[0, 1] > 0.8


def test_a_leg_is_refused_and_a_chest_is_not(encoder):
    assert not is_taken(encoder, sample_film("RG3"))
    assert is_taken(encoder, sample_film())


def test_of_the_vendors_files_only_the_upright_chests_are_taken(encoder, data):
    taken = {path.stem for path in (data / "dicom").iterdir() if is_taken(encoder, path)}
    assert taken == {"chest_fuji_cr_no_preamble", "chest_philips_cr_j2k", "chest_rsna_jpeg"}


def test_the_gate_sorts_one_hospitals_radiographs(encoder, data):
    with (data / "views" / "manifest.csv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["split"] == "test"]
    taken = np.array([is_taken(encoder, data / "views" / row["path"]) for row in rows])
    frontal = np.array([row["label"] == "frontal_chest" for row in rows])
    print(
        f"taken: {taken[frontal].sum()} of {frontal.sum()} chests, {taken[~frontal].sum()} others"
    )
    assert taken[frontal].mean() >= 0.96
    assert taken[~frontal].mean() <= 0.04
