"""What is hidden and what is withheld, for made-up outputs of the network."""

import numpy as np
import pytest

from cxrelay_edge.analysis.burnt_in_text import TextFinder
from cxrelay_edge.analysis.text_lines import CLEAR, lines_in

ROWS, COLUMNS = np.ogrid[-32:32, -32:32]
EVERYWHERE = np.ones((512, 512), bool)


def marked(*marks):
    log_odds = np.full((64, 64), CLEAR, np.float32)
    for where, value in marks:
        log_odds[where] = value
    return log_odds


def pretend(finder, near, afar=None):
    finder._model = lambda _: near[..., None]
    finder._from_afar = lambda _: marked() if afar is None else afar


def look(near, afar=None, shown=EVERYWHERE):
    """Which cells are hidden, and whether the picture may be sent."""
    pretend(finder := TextFinder(), near, afar)
    writing = finder(np.zeros((512, 512), np.uint8), shown)
    return writing.found[4::8, 4::8], writing.is_all_found


@pytest.mark.parametrize("seed", range(20))
def test_a_line_at_any_angle_is_hidden_with_little_else(seed):
    angle, length, height, shift = np.random.default_rng(seed).uniform(
        (0, 10, 1.5, -9), (np.pi, 40, 5, 9)
    )
    along = COLUMNS * np.cos(angle) + ROWS * np.sin(angle) + shift
    across = ROWS * np.cos(angle) - COLUMNS * np.sin(angle) + shift
    line = (abs(along) < length / 2) & (abs(across) < height / 2)
    hidden, _ = look(marked((line, 5)))
    assert hidden[line].all()
    assert not hidden[abs(across) > height / 2 + 4].any()


def test_a_short_upright_word_is_taken_for_a_line_too():
    (line,) = lines_in(marked((np.s_[20:28, 30:32], 2)), EVERYWHERE[:64, :64])
    assert (line.length, line.height, line.angle) == (8, 2, np.pi / 2)


def test_a_name_is_followed_across_the_bone_in_which_it_fades():
    hidden, is_sent = look(marked((np.s_[30:32, 10:24], 5), (np.s_[30:32, 29:50], -3)))
    assert is_sent
    assert hidden[30:32, 10:50].all()


def test_the_fainter_lines_of_a_block_are_hidden_with_the_first():
    hidden, _ = look(marked((np.s_[20:22, 20:40], 5), (np.s_[22:30, 20:28], -1.2)))
    assert hidden[20:30, 20:28].all()


def test_a_soft_patch_stays_in_view_where_a_line_as_faint_is_hidden():
    patch = CLEAR + 5.5 * np.exp(-(ROWS**2 + COLUMNS**2) / 60, dtype=np.float32)
    hidden, is_sent = look(patch)
    assert is_sent
    assert not hidden.any()
    assert look(marked((np.s_[30, 20:32], 0.5)))[0][30, 20:32].all()


@pytest.mark.parametrize(
    ("near", "afar"),
    [
        pytest.param(marked((np.s_[30:35, 15:45], 1)), None, id="large and faint"),
        pytest.param(marked(), marked((np.s_[28:38, 10:54], 3)), id="seen only from afar"),
        pytest.param(marked((np.s_[10:54, 10:54], -0.5)), None, id="much is uncertain"),
    ],
)
def test_a_picture_is_withheld_if_writing_may_still_show(near, afar):
    assert not look(near, afar)[1]
    assert look(near, afar, shown=~EVERYWHERE)[1]
