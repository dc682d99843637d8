import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from cxrelay_edge.capture.tear import is_torn
from tests.films import chest


@settings(max_examples=30, deadline=None)
@given(st.floats(0.6, 0.99), st.floats(0.25, 0.75), st.booleans())
def test_a_copy_that_stops_inside_a_row_is_torn(down, across, is_inverted):
    pixels = chest().copy()
    height, width = pixels.shape
    pixels.ravel()[int(down * height) * width + int(across * width) :] = 255 * is_inverted
    assert is_torn(pixels)


@pytest.mark.parametrize("border", ["level", "slanting", "round", "written on"])
def test_a_whole_film_with_a_black_border_is_not(border):
    height, width = chest().shape
    film = Image.fromarray(np.pad(chest(), ((0, 100), (0, 0))))
    if border == "round":
        ImageDraw.Draw(mask := Image.new("1", film.size)).ellipse((0, 0, width, height), 1)
        film = Image.composite(film, Image.new("L", film.size), mask)
    if border == "written on":
        ImageDraw.Draw(film).text((5, height + 40), "Jyoti Anand, 1 March, North clinic", 255)
    angles = (-10, -2, -0.5, 0.5, 2, 10) if border == "slanting" else (0,)
    assert not any(is_torn(np.asarray(film.rotate(angle))) for angle in angles)
