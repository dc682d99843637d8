"""What training needs of its films, checked before it starts: labels, splits and sources."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.imaging.folders import is_clutter, walk_files
from cxrelay.runtime.files import is_folder
from cxrelay_training.data.dataset import (
    NORMAL,
    SPLITS,
    Example,
    in_words,
    manifest_of,
    read_examples,
)

FRONTAL, LATERAL = "frontal_chest", "lateral_chest"
VAL_SHARE = 0.15
MIN_LEFT_OUT = 50  # normal films, and as many diseased


def read_training_set(
    *sets: Path, labels: str | None = None, normal: str | None = NORMAL
) -> list[Example]:
    """With no `normal` asked for, the films need not have one."""
    for each in sets:
        if not labels and not manifest_of(each):
            _check_none_empty(each)
    data = in_words(sets)
    examples = read_examples(*sets, labels=labels)
    found = sorted({example.label for example in examples})
    if len(found) < 2:
        raise CxrelayError(
            f"{data} needs films of at least two labels, in a manifest or a folder per label. "
            f"Labels found: {', '.join(found) or 'none'}."
        )
    if normal and normal not in found:
        raise CxrelayError(
            f"{data} needs films labelled `{normal}`, or --normal to name the label that is no "
            f"finding. Labels found: {', '.join(found)}."
        )
    return examples


def checked_for_training(examples: list[Example], where: str) -> list[Example]:
    """With a `val` split set aside by patient, if they have none."""
    first: dict[Path, Example] = {}
    for each in examples:
        other = first.setdefault(each.path, each)
        if (other.label, other.split) != (each.label, each.split):
            raise CxrelayError(
                f"{where}: {each.path} is listed as {other.label} in {other.split}, and as "
                f"{each.label} in {each.split}. Keep one row."
            )
    if not any(example.split == "val" for example in examples):
        examples = _set_val_aside(examples)
    counts = Counter((example.label, example.split) for example in examples)
    for label in sorted({example.label for example in examples}):
        for split in ("train", "val"):
            if not counts[label, split]:
                raise CxrelayError(
                    f"{where}: the label {label!r} has no films for {split}. Add films of more "
                    "patients, or name the other labels with --labels."
                )
    split_of: dict[str, str] = {}
    for example in examples:
        if (split := split_of.setdefault(example.patient, example.split)) != example.split:
            raise CxrelayError(
                f"{where}: the group {example.group!r} is in both {split} and {example.split}. "
                "A patient's films belong in one split."
            )
    return examples


def source_to_leave_out(
    examples: list[Example], wanted: str | None, normal: str = NORMAL
) -> str | None:
    """By default, the smallest that has enough normal and diseased films to judge a model by."""
    sizes = Counter(
        (each.source, each.label == normal) for each in examples if each.split == "train"
    )
    needed = {(each.label, each.split) for each in examples if each.split in ("train", "val")}

    def can_do_without(source: str) -> bool:
        return needed <= {(each.label, each.split) for each in examples if each.source != source}

    sources = sorted({source for source, _ in sizes if source})
    if wanted is None:
        mixed = [s for s in sources if min(sizes[s, True], sizes[s, False]) >= MIN_LEFT_OUT]
        by_size = sorted(mixed, key=lambda source: sizes[source, True] + sizes[source, False])
        return next(filter(can_do_without, by_size), None)
    if wanted not in sources:
        raise CxrelayError(
            f"No training film's source is {wanted!r}. Sources: {', '.join(sources) or 'none'}."
        )
    if not can_do_without(wanted):
        raise CxrelayError(f"Without {wanted!r}, a label has no films to train or validate on.")
    return wanted


def set_unseen_aside(
    examples: list[Example], source: str | None, normal: str
) -> tuple[list[Example], list[Example]]:
    """The films of all other sources, and the first half of this one's."""
    unseen = [replace(each, split="external") for each in examples if each.source == source]
    unseen = [each for each in unseen if each.half == 1]
    if source and {each.label == normal for each in unseen} != {True, False}:
        sources = ", ".join(sorted({each.source for each in examples} - {""})) or "none"
        raise CxrelayError(
            f"--unseen needs a source with normal and diseased films in its first half, and "
            f"{source!r} is not one. Sources: {sources}."
        )
    return [each for each in examples if each.source != source], unseen


def read_views(sets: Sequence[Path]) -> list[Example]:
    """The view check's training images. Any label but frontal and lateral chest means "other"."""
    views = [each for data in sets for each in read_examples(data) if each.split == "train"]
    labels = {example.label for example in views}
    if sets and (LATERAL not in labels or labels <= {FRONTAL, LATERAL}):
        raise CxrelayError(
            f"--views needs images labelled `{LATERAL}`, and some that are no chest."
        )
    return views


def _check_none_empty(folder: Path) -> None:
    for each in sorted(folder.iterdir()):
        if not is_folder(each) or is_clutter(each.name):
            continue
        if each.name.lower() in SPLITS:
            _check_none_empty(each)
        elif not any(walk_files(each)):
            raise CxrelayError(f"The label's folder {each} is empty. Add films, or remove it.")


def _set_val_aside(examples: list[Example]) -> list[Example]:
    groups = defaultdict(set)
    for example in examples:
        if example.split == "train":
            groups[example.label].add(example.patient)
    chosen: set[str] = set()
    for names in groups.values():
        shuffled = sorted(names, key=lambda name: hashlib.sha256(repr(name).encode()).digest())
        chosen.update(shuffled[: max(1, round(VAL_SHARE * len(names)))])
    return [
        replace(example, split="val")
        if example.split == "train" and example.patient in chosen
        else example
        for example in examples
    ]
