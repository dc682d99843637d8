from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.errors import CxrelayError
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.folds import make_folds


def patients(films_each, split="train"):
    return [
        Example(Path(f"{split}-{patient}-{film}"), "ab"[patient % 2], split, f"{split}-{patient}")
        for patient, films in enumerate(films_each)
        for film in range(films)
    ]


@given(st.lists(st.integers(1, 4), min_size=16, max_size=30), st.integers(2, 4))
def test_each_film_is_held_out_once_by_a_fold_that_never_saw_its_patient(films_each, count):
    pool = patients(films_each)
    folds = make_folds(pool + patients([1, 1], "test"), count, grouped=True)
    held_out = Counter(each.path for fold in folds for each in fold.held_out)
    assert held_out == Counter(each.path for each in pool)
    for fold in folds:
        assert not {each.group for each in fold.seen} & {each.group for each in fold.held_out}
        assert len(fold.seen) + len(fold.held_out) == len(pool)
        assert {each.split for each in fold.seen} == {"train", "val"}
        assert {each.label for each in fold.held_out} == {"a", "b"}


def test_ungrouped_folds_split_patients():
    fold, _ = make_folds(patients([6] * 8), 2, grouped=False)
    seen, held_out = ({each.path.name[:-2] for each in its} for its in (fold.seen, fold.held_out))
    assert seen & held_out


def test_too_few_patients_for_the_folds_are_named():
    with pytest.raises(CxrelayError, match=r"5 folds need as many patients .* 'a' has 4"):
        make_folds(patients([9] * 8), 5, grouped=True)
