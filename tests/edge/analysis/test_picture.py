from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import crop
from cxrelay_edge.analysis.picture import MAX_BYTES, MAX_SHARP_BYTES, PictureMaker
from tests.films import chest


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
@pytest.mark.parametrize(("size", "shade"), [(30, 255), (80, 255), (45, 0)])
def test_a_burnt_in_name_is_blacked_out_wherever_it_is(picture_of, corner, size, shade):
    film = Image.fromarray(chest(1800))
    ink = Image.new("L", film.size)
    ImageDraw.Draw(ink).text(corner, "DOE^JANE 1961-04-02", 255, ImageFont.load_default(size))
    film.paste(shade, mask=ink)
    frame, picture = picture_of(film)
    # Black ink is told from blacking-out by what lies around it.
    written = crop(ink.filter(ImageFilter.MaxFilter(5)), frame.box, picture.size) > 64
    assert written.any()
    assert (np.asarray(picture.convert("L"))[written] < 20).mean() > 0.98
