"""Labelled films, from a manifest or a folder per label, checked before any training starts."""

import csv
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.files import is_clutter, walk_files
from cxrelay.framing import Box

NORMAL = "normal"
REST = "rest"
LABELS_HELP = f"Only these labels. The word `{REST}` gathers all others, for one against the rest."
FRONTAL, LATERAL = "frontal_chest", "lateral_chest"
SPLITS = {
    "": "train",
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "external": "external",
}
ABBREVIATIONS = {"tb": "tuberculosis"}
VAL_SHARE = 0.15
MIN_LEFT_OUT = 50  # normal films, and as many diseased
GROUP_COLUMNS = ("group", "patient", "patient_id", "patientid")
BOX_COLUMNS = ("x0", "y0", "x1", "y1")


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    split: str
    group: str  # one patient, or near duplicates
    source: str = ""
    lung_mask: Path | None = None
    lesions: tuple[Box, ...] = ()


def read_examples(data: Path, labels: str | None = None) -> list[Example]:
    """`labels` are those to keep, with commas between."""
    manifest = _manifest(data)
    examples = list(_from_manifest(manifest) if manifest else _from_folders(data))
    return _of_labels(examples, labels, data) if labels else examples


def read_training_set(
    data: Path, labels: str | None = None, normal: str | None = NORMAL
) -> list[Example]:
    """Checked. With no `normal` asked for, the films need not have one."""
    if not labels and not _manifest(data):
        _check_none_empty(data)
    examples = read_examples(data, labels)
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
    return checked_for_training(examples, str(data))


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
        if (split := split_of.setdefault(example.group, example.split)) != example.split:
            raise CxrelayError(
                f"{where}: the group {example.group!r} is in both {split} and {example.split}. "
                "A patient's films belong in one split."
            )
    return examples


def in_labels_of(names: Mapping[str, str], examples: list[Example]) -> list[Example]:
    """Under a model's own labels, whether the data says `covid`, `COVID-19` or `covid_19`."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    known = {short: label for short, label in ABBREVIATIONS.items() if label in names}
    known |= {letters(name): label for label, name in names.items()}
    known |= {letters(label): label for label in names}
    if unknown := {each.label for each in examples if letters(each.label) not in known}:
        raise CxrelayError(
            f"The model has no label {', '.join(map(repr, sorted(unknown)))}. "
            f"Its labels are {', '.join(names)}. Leave the others out with --labels."
        )
    return [
        each if each.label in names else replace(each, label=known[letters(each.label)])
        for each in examples
    ]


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


def read_views(sets: Sequence[Path]) -> list[Example]:
    """The gate's training images. Any label but frontal and lateral chest means "other"."""
    views = [each for data in sets for each in read_examples(data) if each.split == "train"]
    labels = {example.label for example in views}
    if sets and (LATERAL not in labels or labels <= {FRONTAL, LATERAL}):
        raise CxrelayError(
            f"--views needs images labelled `{LATERAL}`, and some that are no chest."
        )
    return views


def _manifest(data: Path) -> Path | None:
    manifest = data / "manifest.csv" if data.is_dir() else data
    return manifest if manifest.is_file() else None


def _of_labels(examples: list[Example], labels: str, data: Path) -> list[Example]:
    wanted = {label.strip().lower() for label in labels.split(",")} - {""}
    found = {example.label for example in examples}
    if missing := wanted - found - {REST}:
        raise CxrelayError(
            f"{data} has no films labelled {', '.join(sorted(missing))}. "
            f"Labels found: {', '.join(sorted(found)) or 'none'}."
        )
    if REST in wanted:
        return [each if each.label in wanted else replace(each, label=REST) for each in examples]
    return [each for each in examples if each.label in wanted]


def _check_none_empty(folder: Path) -> None:
    for each in sorted(folder.iterdir()):
        if not each.is_dir() or is_clutter(each.name):
            continue
        if each.name.lower() in SPLITS:
            _check_none_empty(each)
        elif not any(walk_files(each)):
            raise CxrelayError(f"The label's folder {each} is empty. Add films, or remove it.")


def _from_folders(root: Path) -> Iterator[Example]:
    """`<label>/...` or `<split>/<label>/...`"""
    for path in walk_files(root):
        folders = [name.lower() for name in path.relative_to(root).parts[:-1]]
        split = SPLITS[folders.pop(0)] if folders and folders[0] in SPLITS else "train"
        if folders:
            yield Example(path, folders[0], split, group=str(path.relative_to(root)))


def _from_manifest(manifest: Path) -> Iterator[Example]:
    boxes = _lesion_boxes(manifest.with_name("boxes.csv"))
    for line, row in _rows(manifest, ("path", "label")):
        where = f"{manifest}, line {line}"
        if not row.get("path") or not row.get("label"):
            raise CxrelayError(f"{where}: every row needs a path and a label.")
        if (split := row.get("split", "").lower()) not in SPLITS:
            raise CxrelayError(f"{where}: the split {split!r} is not train, val, test or external.")
        files = {
            column: _beside(manifest, row[column])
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
            group=next(filter(None, map(row.get, GROUP_COLUMNS)), row["path"].replace("\\", "/")),
            source=row.get("source", ""),
            lung_mask=files.get("lung_mask"),
            lesions=tuple(boxes[files["path"]]),
        )


def _lesion_boxes(table: Path) -> dict[Path, list[Box]]:
    boxes: dict[Path, list[Box]] = defaultdict(list)
    for line, row in _rows(table, ("path", *BOX_COLUMNS)) if table.is_file() else ():
        try:
            box = Box(*(float(row.get(edge, "").replace(",", ".")) for edge in BOX_COLUMNS))
        except ValueError:
            box = Box(0, 0, 0, 0)
        if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
            raise CxrelayError(
                f"{table}, line {line}: x0, y0, x1 and y1 must be a box's left, top, right and "
                "bottom, as fractions of the film's width and height."
            )
        boxes[_beside(table, row.get("path", ""))].append(box)
    return boxes


def _beside(table: Path, name: str) -> Path:
    return table.parent / name.replace("\\", "/")


def _rows(table: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header, with the separator and title lines that a spreadsheet chose."""
    try:
        lines = table.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise CxrelayError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from error
    for separator in ",;\t":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            header = [cell.strip().lower().replace(" ", "_") for cell in cells]
            if set(columns) <= set(header):
                for row in reader:
                    if any(values := [cell.strip() for cell in row]):
                        yield reader.line_num, dict(zip(header, values, strict=False))
                return
    raise CxrelayError(f"{table} has no header row with the columns {', '.join(columns)}.")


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
