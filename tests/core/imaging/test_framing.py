import numpy as np
import pytest
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import frame_box
from tests.films import chest


def framed(encoder, pixels):
    return encoder.frame(Film(pixels.astype(np.float32)))


@pytest.mark.parametrize("shades", [[0], [255], [0, 255], [128]])
def test_margins_change_neither_the_frame_nor_its_place_on_the_film(encoder, shades):
    mounted, margin = chest(), np.array([[30, 90], [200, 10]])
    for shade in shades:
        mounted = np.pad(mounted, margin, constant_values=shade)
    plain, frame = framed(encoder, chest()), framed(encoder, mounted)

    assert np.abs(frame.pixels.astype(int) - plain.pixels).mean() < 0.5
    corner = np.multiply(frame.box[:2], mounted.shape[::-1]) - len(shades) * margin[::-1, 0]
    assert np.allclose(corner, np.multiply(plain.box[:2], chest().shape[::-1]), atol=1)


def test_a_flat_export_gives_the_full_contrast_frame(encoder):
    difference = (
        framed(encoder, chest() * 0.3 + 90).pixels.astype(int) - framed(encoder, chest()).pixels
    )
    assert np.abs(difference).max() <= 1


def test_an_enlarged_film_gets_the_same_box(encoder):
    large = np.asarray(Image.fromarray(chest()).resize((2000, 2000)))
    assert np.allclose(framed(encoder, large).box, framed(encoder, chest()).box, atol=0.01)


def test_a_lung_that_the_finder_misses_stays_in_the_frame():
    one_lung = np.zeros((24, 24), np.float32)
    one_lung[4:19, 3:11] = 1
    box = frame_box(one_lung, margin=0)
    assert (box.left, box.right) == pytest.approx((3 / 24, 21 / 24), abs=0.01)


def test_a_white_out_lung_stays_in_the_frame(encoder):
    filled, (height, width) = chest().copy(), chest().shape
    side = np.s_[height // 10 :, width // 2 : -width // 12]
    filled[side] = 200 + filled[side] // 8
    assert framed(encoder, filled).box.right > framed(encoder, chest()).box.right - 0.06


def test_a_blank_picture_is_never_scored(encoder):
    with pytest.raises(RefusedError, match="blank"):
        framed(encoder, np.full((300, 300), 77))
