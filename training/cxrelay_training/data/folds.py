"""K-fold validation: the films that each fold trains on, and those that it alone may score."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.imaging.reading import read_file
from cxrelay.runtime.files import write_durably
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.training_set import checked_for_training

FOLDS = "folds.json"
FORMAT = 1


class Fold(NamedTuple):
    name: str
    seen: list[Example]  # `train`, and a `val` of its own
    held_out: list[Example]


def make_folds(examples: Sequence[Example], count: int, *, grouped: bool) -> list[Fold]:
    """Over `train` and `val` together, with each label's share about the same in every fold."""
    from sklearn.model_selection import StratifiedGroupKFold  # `evaluate` runs without it

    pool = [
        replace(each, split="train", group=each.group if grouped else str(number))
        for number, each in enumerate(examples)
        if each.split in ("train", "val")
    ]
    labels = [each.label for each in pool]
    groups = [each.patient for each in pool]
    for label in sorted(set(labels)):
        if (found := len({each.patient for each in pool if each.label == label})) < count:
            raise CxrelayError(
                f"{count} folds need as many patients of each label, and {label!r} has {found}."
            )
    splits = StratifiedGroupKFold(count, shuffle=True, random_state=0).split(pool, labels, groups)
    return [
        Fold(
            f"fold-{number}",
            checked_for_training([pool[index] for index in seen], f"Fold {number}"),
            [pool[index] for index in held_out],
        )
        for number, (seen, held_out) in enumerate(splits, 1)
    ]


def write_folds(folder: Path, folds: Sequence[Fold]) -> None:
    held_out = {fold.name: [_key(each) for each in fold.held_out] for fold in folds}
    write_durably(folder / FOLDS, json.dumps({"format": FORMAT, "held_out": held_out}).encode())


def held_out_by_fold(folder: Path, examples: Sequence[Example]) -> dict[Path, list[Example]]:
    """Each fold's folder, and those of the examples that it held out."""
    try:
        fields = json.loads((folder / FOLDS).read_bytes())
        if fields["format"] > FORMAT:
            raise CxrelayError(f"The folds in {folder} need a newer cxrelay.")
        fold_of = {key: name for name, keys in fields["held_out"].items() for key in keys}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CxrelayError(f"{folder / FOLDS} cannot be read: {error}") from error
    films: dict[Path, list[Example]] = {}
    for example in examples:
        if name := fold_of.get(_key(example)):
            films.setdefault(folder / name, []).append(example)
    if not films:
        raise CxrelayError(
            f"The folds in {folder} held out none of these films. Give the data that they were "
            f"trained on, or evaluate one fold, such as {folder / 'fold-1'}."
        )
    return dict(sorted(films.items()))


def _key(example: Example) -> str:
    """By content, so that the data may move, and no file's name is kept."""
    return hashlib.sha256(read_file(example.path)).hexdigest()[:16]
