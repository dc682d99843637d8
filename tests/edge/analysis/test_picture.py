from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks import names
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import crop
from cxrelay.model.bundle import write_bundle
from cxrelay.model.bundle_ids import STEM_FILES
from cxrelay_edge.analysis.picture import (
    MAX_BYTES,
    MAX_SHARP_BYTES,
    STRIPE_GREYS,
    PictureMaker,
    Pictures,
)
from tests.edge.analysis.test_burnt_in_text import marked, pretend
from tests.films import chest
from tests.processes import or_skip
from tests.stores import seven_findings


@pytest.fixture(scope="module", params=["small", "sharp"])
def picture_of(request, bundle, encoder):
    make_pictures = PictureMaker(bundle)

    def make(pixels):
        frame = encoder.frame(Film(np.asarray(pixels, np.float32)))
        pictures = make_pictures(frame)
        assert len(pictures.small) <= MAX_BYTES
        assert len(pictures.small) < len(pictures.sharp) <= MAX_SHARP_BYTES
        return frame, Image.open(BytesIO(getattr(pictures, request.param)))

    return make


def test_the_picture_shows_the_lungs_whole_in_their_true_shape(picture_of):
    frame, picture = picture_of(chest(1800))
    width, height = np.subtract(frame.box[2:], frame.box[:2]) * chest(1800).shape[::-1]
    assert picture.width / picture.height == pytest.approx(width / height, rel=0.01)
    assert not {"exif", "xmp", "icc_profile"} & set(picture.info)
    lungs = np.asarray(Image.fromarray(frame.lungs).resize((224, 224))) > 0.5
    error = np.asarray(picture.convert("L").resize((224, 224)), int) - frame.pixels
    assert np.percentile(np.abs(error[lungs]), 99) < 16


def test_a_grainy_film_still_fits(picture_of):
    _, picture = picture_of(chest(700) + np.random.default_rng(0).normal(0, 10, chest(700).shape))
    assert picture.width >= 224


@pytest.mark.parametrize("corner", [(80, 90), (300, 800), (800, 1450)])
@pytest.mark.parametrize(("size", "shade", "blur"), [(30, 255, 0), (80, 255, 5), (45, 0, 3)])
def test_a_burnt_in_name_is_striped_over_wherever_it_is(picture_of, corner, size, shade, blur):
    film = Image.fromarray(chest(1800))
    ink = Image.new("L", film.size)
    ImageDraw.Draw(ink).text(corner, "DOE^JANE 1961-04-02", 255, ImageFont.load_default(size))
    film.paste(shade, mask=ink.filter(ImageFilter.GaussianBlur(blur)))
    frame, picture = picture_of(film)
    written = crop(ink, frame.box, picture.size) > 64
    assert written.any()
    greys = np.asarray(picture.convert("L"), int)[written]
    off_stripes = np.abs(greys[:, None] - STRIPE_GREYS).min(axis=1)
    assert np.median(off_stripes) < 5
    assert np.mean(off_stripes < 25) > 0.98
    assert np.ptp(np.percentile(greys, (20, 80))) > 30, "a flat patch could pass for anatomy"


def test_a_reader_gets_the_names_only_while_nothing_is_hidden(data):
    """Too few films for the clinic guide's figures, which `benchmarks.names` gives."""
    figures = or_skip(names.measure, names.full_size(data)[::5], 20)
    for size in Pictures._fields:
        assert figures[f"names_read_unhidden_{size}"] >= 15
        assert figures[f"names_read_sent_{size}"] == 0
    assert figures["plain_lungs_hidden_percent"] < 1
    assert figures["plain_withheld_percent"] == 0
    assert figures["named_withheld_percent"] <= 10


@pytest.mark.parametrize(("log_odds", "is_sent"), [(1, False), (5, True)])
def test_only_the_clinic_gets_a_picture_that_is_in_doubt(bundle, encoder, log_odds, is_sent):
    make_pictures = PictureMaker(bundle)
    pretend(make_pictures._find_text, near=marked((np.s_[30:34, 20:44], log_odds)))
    pictures = make_pictures(encoder.frame(Film(chest(900).astype(np.float32))))
    assert pictures.small
    assert (pictures.sharp is not None) == is_sent


def test_a_bundles_own_text_finder_counts_for_nothing(bundle, encoder, tmp_path):
    own = write_bundle(
        tmp_path,
        dict.fromkeys([*STEM_FILES, "lettering.tflite"], b"no model"),
        **seven_findings() | {"preprocessing": bundle.manifest.preprocessing},
    )
    frame = encoder.frame(Film(chest().astype(np.float32)))
    assert PictureMaker(own)(frame) == PictureMaker(bundle)(frame)
