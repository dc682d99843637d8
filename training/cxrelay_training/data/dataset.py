"""Labelled films, from a manifest or a folder per label."""

import csv
import hashlib
import mimetypes
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.findings import FINDINGS
from cxrelay.imaging.folders import walk_files
from cxrelay.imaging.framing import Box
from cxrelay.imaging.reading import read_film
from cxrelay.runtime.files import is_file, is_folder

NORMAL = "normal"
REST = "rest"
LABELS_HELP = f"Only these labels. The word `{REST}` gathers all others, for one against the rest."
SPLITS = {
    "": "train",
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "external": "external",
}
SYNONYMS = {"tb": "tuberculosis", "nofinding": NORMAL, "nofindings": NORMAL, "healthy": NORMAL}
GROUP_COLUMNS = ("group", "patient", "patient_id", "patientid")
BOX_COLUMNS = ("x0", "y0", "x1", "y1")
PRESENCE = {1: True, "true": True, "yes": True, 0: False, "false": False, "no": False}


class Lesion(NamedTuple):
    box: Box
    finding: str  # it need not be one that a bundle learns


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    split: str
    group: str  # one patient, or near duplicates
    source: str = ""
    lung_mask: Path | None = None
    lesions: tuple[Lesion, ...] = ()
    findings: tuple[tuple[str, bool], ...] = ()  # what the manifest's columns state
    data_set: int = 0  # which of those that were read together

    @property
    def patient(self) -> str:
        """Two data sets may each have a group of one name."""
        return f"{self.data_set}/{self.group}" if self.data_set else self.group

    @property
    def half(self) -> int:
        """1 or 2, fixed by the group alone: one half to choose on, and one to report on."""
        return 1 + hashlib.sha256(os.fsencode(self.group)).digest()[0] % 2


def read_examples(*sets: Path, labels: str | None = None) -> list[Example]:
    """Several data sets as one. `labels` are those to keep, with commas between."""
    examples = []
    for number, data in enumerate(dict.fromkeys(sets)):
        manifest = manifest_of(data)
        if not (its := list(_from_manifest(manifest) if manifest else _from_folders(data))):
            raise CxrelayError(
                f"{data} has no labelled films. Give a manifest, or a folder for each label."
            )
        examples += [replace(each, data_set=number) for each in its]
    return _of_labels(examples, labels, in_words(sets)) if labels else examples


def check_one_label_each(examples: Sequence[Example]) -> None:
    """An image may be there twice, under any names, but not with two labels."""
    by_size = defaultdict(list)
    for each in examples:
        by_size[each.path.stat().st_size].append(each)
    for alike in by_size.values():
        first: dict[bytes, Example] = {}
        labels = {each: _known_key(each.label) or each.label for each in alike}
        for each in alike if len({*labels.values()}) > 1 else ():
            other = first.setdefault(hashlib.sha256(each.path.read_bytes()).digest(), each)
            if labels[other] != labels[each]:
                raise CxrelayError(
                    f"One image has two labels: {other.path} is {other.label!r}, and {each.path} "
                    f"is {each.label!r}. Remove one of them."
                )


def in_words(sets: Sequence[Path]) -> str:
    return " with ".join(map(str, sets))


def matching_key(name: str, screen_names: Mapping[str, str]) -> str | None:
    """The key that a name in the data stands for: `covid` for `COVID-19` or `covid_19`."""

    def letters(words: str) -> str:
        return "".join(filter(str.isalnum, words.casefold()))

    if name in screen_names:
        return name
    known = {synonym: key for synonym, key in SYNONYMS.items() if key in screen_names}
    known |= {letters(words): key for key, words in screen_names.items()}
    known |= {letters(key): key for key in screen_names}
    return known.get(letters(name))


def manifest_of(data: Path) -> Path | None:
    manifest = data / "manifest.csv" if is_folder(data) else data
    return manifest if is_file(manifest) else None


def _of_labels(examples: list[Example], labels: str, data: str) -> list[Example]:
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


def _from_folders(root: Path) -> Iterator[Example]:
    """`<label>/...` or `<split>/<label>/...`"""
    beside, has_labels = [], False
    for path in walk_files(root):
        folders = [name.lower() for name in path.relative_to(root).parts[:-1]]
        split = SPLITS[folders.pop(0)] if folders and folders[0] in SPLITS else "train"
        if folders:
            has_labels = True
            yield Example(path, folders[0], split, group=str(path.relative_to(root)))
        else:
            beside.append(path)
    if has_labels and (film := next(filter(_is_film, beside), None)):
        raise CxrelayError(
            f"{film} lies beside the label folders, so it has no label. Move it into one, or away."
        )


def _is_film(path: Path) -> bool:
    """By its name or its content, so that a damaged film counts and a note does not."""
    if (mimetypes.guess_file_type(path)[0] or "").startswith(
        "image/"
    ) or path.suffix.lower() == ".dcm":
        return True
    try:
        read_film(path)
    except RefusedError:
        return False
    return True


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
            if not is_file(file):
                raise CxrelayError(f"{where}: there is no file {file}.")
        label = row["label"].lower()
        yield Example(
            path=files["path"],
            label=label,
            split=SPLITS[split],
            group=next(filter(None, map(row.get, GROUP_COLUMNS)), row["path"].replace("\\", "/")),
            source=row.get("source", ""),
            lung_mask=files.get("lung_mask"),
            lesions=tuple(_on_film(lesion, label) for lesion in boxes[files["path"]]),
            findings=tuple(_stated_findings(row, where)),
        )


def _stated_findings(row: Mapping[str, str], where: str) -> Iterator[tuple[str, bool]]:
    columns = {_known_key(column): column for column, cell in row.items() if cell}
    for finding in filter(columns.get, FINDINGS):
        cell = row[column := columns[finding]]
        try:
            is_present = PRESENCE.get(_as_number(cell))
        except ValueError:
            is_present = PRESENCE.get(cell.lower())
        if is_present is None:
            raise CxrelayError(
                f"{where}: `{column}` is {cell!r}. Write 1 if the film shows it, 0 if it does "
                "not, and nothing if that is unknown."
            )
        if _known_key(row["label"]) == (NORMAL if is_present else finding):
            raise CxrelayError(
                f"{where}: the label is {row['label']!r}, but `{column}` is {cell}. "
                "Correct one of them."
            )
        yield finding, is_present


@cache
def _known_key(name: str) -> str | None:
    return matching_key(name, FINDINGS | {NORMAL: NORMAL})


def _on_film(lesion: Lesion, label: str) -> Lesion:
    """A box that names no finding shows the film's label."""
    name = lesion.finding or label
    return lesion._replace(finding=matching_key(name, FINDINGS | {label: label}) or name)


def _lesion_boxes(table: Path) -> dict[Path, list[Lesion]]:
    boxes: dict[Path, list[Lesion]] = defaultdict(list)
    for line, row in _rows(table, ("path", *BOX_COLUMNS)) if is_file(table) else ():
        try:
            box = Box(*(_as_number(row.get(edge, "")) for edge in BOX_COLUMNS))
        except ValueError:
            box = Box(0, 0, 0, 0)
        if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
            raise CxrelayError(
                f"{table}, line {line}: x0, y0, x1 and y1 must be a box's left, top, right and "
                "bottom, as fractions of the film's width and height."
            )
        finding = _as_key(row.get("finding", ""))
        boxes[_beside(table, row.get("path", ""))].append(Lesion(box, finding))
    return boxes


def _as_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _as_key(words: str) -> str:
    return words.strip().lower().replace(" ", "_")


def _beside(table: Path, name: str) -> Path:
    return table.parent / name.replace("\\", "/")


def _rows(table: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header, with the separator and title lines that a spreadsheet chose."""
    try:
        lines = table.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise CxrelayError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from error
    for separator in ",;\t":
        records = _records(table, lines, separator)
        for _, cells in records:
            header = list(map(_as_key, cells))
            if set(columns) <= set(header):
                for span, row in records:
                    if _runs_on(lines[span], separator, len(header)):
                        raise _unclosed_quote(table, span.start + 1)
                    if any(values := [cell.strip() for cell in row]):
                        yield span.stop, dict(zip(header, values, strict=False))
                return
    raise CxrelayError(
        f"{table} has no header row with the columns {', '.join(columns)}. Rename its columns so: "
        f"it begins {''.join(lines[:1]).strip()[:80]!r}."
    )


def _records(table: Path, lines: list[str], separator: str) -> Iterator[tuple[slice, list[str]]]:
    """Each with the lines that it takes."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield slice(start, start := reader.line_num), cells
    except csv.Error:  # a cell outgrew the reader's limit
        raise _unclosed_quote(table, start + 1) from None


def _runs_on(lines: list[str], separator: str, width: int) -> bool:
    """Whether a quote has swallowed the next rows. A note in quotes may take several lines."""
    if len(lines) == 1:
        return False
    try:
        (cells,) = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        return True
    later = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(separator) >= width - 1 for line in later)


def _unclosed_quote(table: Path, line: int) -> CxrelayError:
    return CxrelayError(f"{table}, line {line}: a quote opens here and is not closed. Remove it.")
