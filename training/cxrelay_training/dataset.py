"""Labelled films, from a manifest or a folder per label, checked before any training starts."""

import csv
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.files import walk_files

NORMAL = "normal"
FRONTAL, LATERAL = "frontal_chest", "lateral_chest"
SPLITS = {
    "": "train",
    "train": "train",
    "val": "val",
    "validation": "val",
    "test": "test",
    "external": "external",
}
VAL_SHARE = 0.15


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    split: str
    group: str  # one patient, or near duplicates
    source: str = ""
    lung_mask: Path | None = None


def read_examples(data: Path) -> list[Example]:
    manifest = data / "manifest.csv" if data.is_dir() else data
    return list(_from_manifest(manifest) if manifest.is_file() else _from_folders(data))


def read_training_set(data: Path) -> list[Example]:
    """Checked, and with a `val` split set aside by patient if the data names none."""
    examples = read_examples(data)
    if not any(example.split == "val" for example in examples):
        examples = _set_val_aside(examples)
    _check(examples, data)
    return examples


def read_views(sets: Sequence[Path]) -> list[Example]:
    """The gate's training images. Any label but frontal and lateral chest means "other"."""
    views = [each for data in sets for each in read_examples(data) if each.split == "train"]
    labels = {example.label for example in views}
    if sets and (LATERAL not in labels or labels <= {FRONTAL, LATERAL}):
        raise CxrelayError(
            f"--views needs images labelled `{LATERAL}`, and some that are no chest."
        )
    return views


def _from_folders(root: Path) -> Iterator[Example]:
    """`<label>/...` or `<split>/<label>/...`"""
    for path in walk_files(root):
        folders = [name.lower() for name in path.relative_to(root).parts[:-1]]
        split = SPLITS[folders.pop(0)] if folders and folders[0] in SPLITS else "train"
        if folders:
            yield Example(path, folders[0], split, group=str(path.relative_to(root)))


def _from_manifest(manifest: Path) -> Iterator[Example]:
    for line, row in _rows(manifest):
        where = f"{manifest}, line {line}"
        if not row.get("path") or not row.get("label"):
            raise CxrelayError(f"{where}: every row needs a path and a label.")
        if (split := row.get("split", "").lower()) not in SPLITS:
            raise CxrelayError(f"{where}: the split {split!r} is not train, val, test or external.")
        files = {
            column: manifest.parent / row[column].replace("\\", "/")
            for column in ("path", "lung_mask")
            if row.get(column)
        }
        for file in files.values():
            if not file.is_file():
                raise CxrelayError(f"{where}: there is no file {file}.")
        yield Example(
            path=files["path"],
            label=row["label"].lower(),
            split=SPLITS[split],
            group=row.get("group") or row["path"],
            source=row.get("source", ""),
            lung_mask=files.get("lung_mask"),
        )


def _rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header, with the separator and title lines that a spreadsheet chose."""
    try:
        lines = manifest.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise CxrelayError(f"{manifest} is not UTF-8 text. Save it as CSV UTF-8.") from error
    for separator in ",;\t":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            header = [cell.strip().lower().replace(" ", "_") for cell in cells]
            if {"path", "label"} <= set(header):
                for row in reader:
                    if any(values := [cell.strip() for cell in row]):
                        yield reader.line_num, dict(zip(header, values, strict=False))
                return
    raise CxrelayError(f"{manifest} has no header row with the columns `path` and `label`.")


def _set_val_aside(examples: list[Example]) -> list[Example]:
    groups = defaultdict(set)
    for example in examples:
        if example.split == "train":
            groups[example.label].add(example.group)
    chosen: set[str] = set()
    for names in groups.values():
        shuffled = sorted(names, key=lambda name: hashlib.sha256(repr(name).encode()).digest())
        chosen.update(shuffled[: max(1, round(VAL_SHARE * len(names)))])
    return [
        replace(example, split="val")
        if example.split == "train" and example.group in chosen
        else example
        for example in examples
    ]


def _check(examples: list[Example], data: Path) -> None:
    labels = sorted({example.label for example in examples})
    if NORMAL not in labels or len(labels) < 2:
        raise CxrelayError(
            f"{data} needs films labelled `{NORMAL}` and at least one finding, in a manifest or a "
            f"folder per label. Labels found: {', '.join(labels) or 'none'}."
        )
    counts = Counter((example.label, example.split) for example in examples)
    for label in labels:
        for split in ("train", "val"):
            if not counts[label, split]:
                raise CxrelayError(f"{data}: the label {label!r} has no films for {split}.")
    split_of: dict[str, str] = {}
    for example in examples:
        if (other := split_of.setdefault(example.group, example.split)) != example.split:
            raise CxrelayError(
                f"{data}: the group {example.group!r} is in both {other} and {example.split}. "
                "A patient's films belong in one split."
            )
