import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageFont

from cxrelay.errors import CxrelayError
from cxrelay.runtime.litert import Model
from cxrelay_edge.analysis.burnt_in_text import WEIGHTS
from cxrelay_training.finders.burnt_in_text import main
from cxrelay_training.finders.writing import burn_in, lines_of_writing
from tests.films import another_chest, saved


@pytest.fixture(scope="module")
def fonts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fonts")
    (folder / "pillow.ttf").write_bytes(ImageFont.load_default().font_bytes)
    return folder


@pytest.fixture(scope="module")
def lines(fonts):
    return lines_of_writing(fonts, 20, np.random.default_rng(0))


@given(st.integers(0, 2**32), st.integers(0, 255))
def test_writing_can_be_seen_and_lies_in_its_box(lines, seed, grey):
    pixels = np.full((128, 128), grey, np.float32)
    box = burn_in(pixels, lines[seed % len(lines)], np.random.default_rng(seed))
    change = np.abs(pixels - grey)
    assert np.ptp(pixels.clip(0, 255)[box]) >= 1
    assert change[box].sum() > change[~box].sum() / 2


def test_a_folder_with_no_fonts_is_refused(tmp_path):
    with pytest.raises(CxrelayError, match="no font"):
        lines_of_writing(tmp_path, 1, np.random.default_rng(0))


@pytest.mark.slow
def test_the_command_makes_a_finder_of_the_shipped_ones_shape(fonts, tmp_path):
    (tmp_path / "1.png").write_bytes(saved(another_chest(1)))
    (films := tmp_path / "films.csv").write_text("path,label,split\n1.png,normal,train")
    out = tmp_path / "finder.tflite"
    words = films, "--fonts", fonts, "--out", out, "--checkpoints", tmp_path, "--steps", 2
    assert CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).exit_code == 0
    made, shipped = (Model(each.read_bytes()) for each in (out, WEIGHTS))
    assert made(np.zeros(shipped.input_shape)).shape == shipped(np.zeros(made.input_shape)).shape
