from pathlib import Path

import pytest

from cxrelay.errors import CxrelayError
from cxrelay.imaging.framing import Box
from cxrelay.model.bundle import Bundle
from cxrelay_training.data.dataset import Example, Lesion
from cxrelay_training.evaluation.selection import Selection, in_names_of, plan

SPLIT = [Example(Path(each), "normal", each, each) for each in ("train", "test")]
UNSPLIT = [Example(Path(f"{n}"), "other", "train", f"{n // 2}", data_set=1) for n in range(40)]


def planned(examples, **choices):
    _, split, by_model = plan(Path("default"), examples, Selection([Path("data")], **choices))
    (chosen,) = by_model.values()
    return split, chosen


def test_each_data_set_gives_its_test_split_or_else_all_its_films():
    assert planned(SPLIT) == ("test", SPLIT[1:])
    assert planned(SPLIT + UNSPLIT) == (None, SPLIT[1:] + UNSPLIT)
    assert planned(SPLIT + UNSPLIT, split="test") == ("test", SPLIT[1:])


def test_the_two_halves_hold_every_film_and_share_no_patient():
    first, second = (planned(UNSPLIT, half=half)[1] for half in (1, 2))
    assert {each.half for each in second} == {2}
    assert len(first) + len(second) == len(UNSPLIT)
    assert not {each.patient for each in first} & {each.patient for each in second}
    with pytest.raises(CxrelayError, match="is in half 2"):
        planned(first, half=2)


@pytest.mark.parametrize(
    ("name", "key"),
    [("tb", "tuberculosis"), ("pleural effusion", "effusion"), ("other", "other")],
)
def test_labels_and_their_boxes_take_the_bundles_own_keys(manifest, name, key):
    bundle = Bundle()
    bundle.manifest = manifest
    example = Example(Path(), name, "test", "", lesions=(Lesion(Box(0, 0, 1, 1), name),))
    (renamed,) = in_names_of(bundle, [example])
    assert (renamed.label, renamed.lesions[0].finding) == (key, key)
