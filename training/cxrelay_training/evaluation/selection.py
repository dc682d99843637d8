"""Which films a report is about, and which model scores each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.findings import OTHER
from cxrelay.model.bundle import STEM, Bundle, bundle_folder
from cxrelay.runtime.files import exists
from cxrelay_training.data.dataset import (
    Example,
    check_one_label_each,
    in_words,
    matching_key,
    read_examples,
)
from cxrelay_training.data.folds import FOLDS, held_out_by_fold
from cxrelay_training.evaluation.evaluated_film import Model
from cxrelay_training.papers.run import Run, is_run


class Selection(NamedTuple):
    """The user's choice of films."""

    data_sets: Sequence[Path]
    split: str | None = None  # None is the default: see `plan`
    source: str | None = None
    half: int | None = None
    labels: str | None = None


class Plan(NamedTuple):
    """What one MODEL argument scores."""

    folder: Path
    split: str | None  # None unless one split was chosen for all the films
    examples: dict[Model, list[Example]]  # one model, or one for each fold


def is_folds(folder: Path) -> bool:
    return exists(folder / FOLDS)


def is_model(path: Path) -> bool:
    return exists(bundle_folder(path) / STEM) or is_run(path) or is_folds(path)


def read_selected(selection: Selection) -> list[Example]:
    """The chosen films of every split, as a site's thresholds may need `val`."""
    data = in_words(selection.data_sets)
    examples = read_examples(*selection.data_sets, labels=selection.labels)
    if not (kept := [each for each in examples if selection.source in (None, each.source)]):
        known = ", ".join(sorted({each.source for each in examples} - {""})) or "none"
        raise CxrelayError(f"{data} has no films from {selection.source!r}. Its sources: {known}.")
    check_one_label_each(kept)
    return kept


def plan(folder: Path, examples: Sequence[Example], selection: Selection) -> Plan:
    """By default, a data set gives its test split if it has one, and otherwise all its films.

    Folds take every split by default, and each fold then scores the films that it held out.
    """
    folded = is_folds(folder)
    splits = {each.data_set: selection.split or "all" for each in examples}
    if not selection.split and not folded:
        splits |= {each.data_set: "test" for each in examples if each.split == "test"}
    data = in_words(selection.data_sets)
    if not (chosen := [each for each in examples if splits[each.data_set] in (each.split, "all")]):
        raise CxrelayError(f"{data} has no films in the split {selection.split}.")
    if not (chosen := in_half(chosen, selection.half)):
        raise CxrelayError(f"None of the chosen films of {data} is in half {selection.half}.")
    by_model = {}
    for at, its in (held_out_by_fold(folder, chosen) if folded else {folder: chosen}).items():
        model = Run(at) if is_run(at) else Bundle(bundle_folder(at))
        by_model[model] = in_names_of(model, its)
    split, *others = set(splits.values())
    return Plan(folder, None if others or split == "all" else split, by_model)


def in_half(examples: Sequence[Example], half: int | None) -> list[Example]:
    return [each for each in examples if half in (None, each.half)]


def in_names_of(model: Model, examples: Sequence[Example]) -> list[Example]:
    """Under the model's own keys, whether the data says `covid`, `COVID-19` or `covid_19`."""
    names = model.manifest.screen_names if isinstance(model, Bundle) else model.manifest.labels
    known = {OTHER: OTHER, **names}
    keys = {label: matching_key(label, known) for label in {each.label for each in examples}}
    if unknown := sorted(label for label, key in keys.items() if not key):
        raise CxrelayError(
            f"The model has no label {', '.join(map(repr, unknown))}. Its labels are "
            f"{', '.join(names)}. Label a film with any other disease `{OTHER}`, or choose the "
            "labels to keep with --labels."
        )
    return [_renamed(each, known) for each in examples]


def _renamed(example: Example, names: Mapping[str, str]) -> Example:
    def key(name: str) -> str:
        return matching_key(name, names) or name

    lesions = tuple(each._replace(finding=key(each.finding)) for each in example.lesions)
    return replace(example, label=key(example.label), lesions=lesions)
