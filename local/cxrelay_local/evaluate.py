"""`cxrelay evaluate`"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle, bundle_folder
from cxrelay.model.bundle_copy import check_empty
from cxrelay.runtime.files import check_writable, exists
from cxrelay_local.observer import look_again, observe
from cxrelay_training.data.dataset import LABELS_HELP, Example, in_labels_of, read_examples
from cxrelay_training.data.folds import FOLDS, held_out_by_fold
from cxrelay_training.evaluation import report, site_thresholds, summary
from cxrelay_training.evaluation.observation import Look, Observation
from cxrelay_training.papers.run import Run, is_run

FOLDER = click.Path(file_okay=False, path_type=Path)


class Share(NamedTuple):
    """A model, and the films that it is to score. Each fold has one."""

    model: Bundle | Run
    examples: list[Example]


class Subject(NamedTuple):
    folder: Path
    split: str
    shares: list[Share]


Seen = dict[Bundle | Run, list[Observation]]


@click.command()
@click.argument("folders", metavar="MODEL...", nargs=-1, required=True, type=FOLDER)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    help="The report. Its JSON twin goes beside it.",
)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "external", "all"]),
    help="[default: test where DATA has it, or else all; for folds, what each held out]",
)
@click.option("--source", help="Only this source's films.")
@click.option("--labels", metavar="A,B,...", help=LABELS_HELP)
@click.option(
    "--sensitivity",
    type=click.FloatRange(0.5, 1, max_open=True),
    help="Set thresholds that catch this share of each finding, such as 0.95: on the val split "
    "where DATA has it, or else on the films of the report.",
)
@click.option("--new-bundle", type=FOLDER, help="Where to write the bundle with those thresholds.")
def evaluate(
    folders: tuple[Path, ...],
    data: Path,
    out: Path,
    split: str | None,
    source: str | None,
    labels: str | None,
    sensitivity: float | None,
    new_bundle: Path | None,
) -> None:
    """Measure each MODEL on DATA: a CSV manifest, or a folder with a subfolder for each label.

    A MODEL is a folder that `cxrelay train` wrote, or the word `default` for the shipped bundle.
    Several are compared in one report.
    """
    if (sensitivity is None) != (new_bundle is None):
        raise click.UsageError("--sensitivity and --new-bundle go together.")
    if sensitivity and (len(folders) > 1 or is_run(folders[0]) or exists(folders[0] / FOLDS)):
        raise click.UsageError("--sensitivity sets the thresholds of one bundle.")
    if out.suffix.lower() in (".json", ".pdf", ".csv"):
        raise click.UsageError("--out names the HTML report; the JSON is written beside it.")
    if new_bundle:
        check_empty(new_bundle)
    examples = _of_source(read_examples(data, labels=labels), source, data)
    subjects = [_subject(folder, examples, split, data) for folder in folders]
    for path in filter(None, (out, new_bundle)):  # before the wait
        check_writable(path)

    models = []
    for subject in subjects:
        if sensitivity and new_bundle:
            seen, set_on = _for_site(subject, examples, sensitivity, new_bundle)
        else:
            seen = {each.model: _observe(*each) for each in subject.shares}
            set_on = None
        figures = _figures(seen, new_bundle or subject.folder) | {
            "data": str(data),
            "split": None if subject.split == "all" else subject.split,
            "source": source,
            "wanted_sensitivity": sensitivity,
            "thresholds_set_on": set_on,
        }
        models.append((figures, _pictures(seen)))
        _announce(figures)
    report.write_report(out, models)
    click.echo(f"Wrote {out} and {out.with_suffix('.json')}.")


def _announce(figures: summary.Json) -> None:
    click.echo(
        f"{figures['name']}: accuracy {figures['accuracy']:.1%} on {figures['films']:,} films, "
        f"{figures['refused']} of them refused."
    )
    for kind in ("normal", "diseased") if "thresholds" in figures else ():
        if (share := figures["screening"][f"{kind}_passing"]) is not None:
            click.echo(f"    {share:.1%} of {kind} films pass with no flag and no review.")


def _of_source(examples: list[Example], source: str | None, data: Path) -> list[Example]:
    if not examples:
        raise CxrelayError(f"{data} has no labelled films: give a manifest, or a folder per label.")
    if kept := [each for each in examples if source in (None, each.source)]:
        return kept
    known = ", ".join(sorted({each.source for each in examples} - {""})) or "none"
    raise CxrelayError(f"{data} has no films from {source!r}. Its sources: {known}.")


def _subject(folder: Path, examples: list[Example], split: str | None, data: Path) -> Subject:
    is_folds = exists(folder / FOLDS)
    has_test = any(each.split == "test" for each in examples)
    split = split or ("test" if has_test and not is_folds else "all")
    if not (chosen := [each for each in examples if split in (each.split, "all")]):
        raise CxrelayError(f"{data} has no films in the split {split}.")
    shares = []
    for at, its in (held_out_by_fold(folder, chosen) if is_folds else {folder: chosen}).items():
        model = Run(at) if is_run(at) else Bundle(bundle_folder(at))
        shares.append(Share(model, in_labels_of(model.manifest.labels, its)))
    return Subject(folder, split, shares)


def _observe(model: Bundle | Run, examples: Sequence[Example]) -> list[Observation]:
    work = observe(model, examples)
    with click.progressbar(work, len(examples), "Reading films", file=sys.stderr) as progress:
        films = list(progress)
    if not any(film.predictions for film in films):
        raise CxrelayError(f"Every film was refused. {examples[0].path}: {films[0].result.reason}")
    return films


def _for_site(
    subject: Subject, examples: list[Example], sensitivity: float, folder: Path
) -> tuple[Seen, str]:
    """The new bundle's results, and the films that its thresholds were set on."""
    ((bundle, chosen),) = subject.shares
    assert isinstance(bundle, Bundle)
    val = in_labels_of(bundle.manifest.labels, [each for each in examples if each.split == "val"])
    labels = [each.label for each in val or chosen]
    site_thresholds.check_enough(labels, bundle.manifest.normal, sensitivity)  # before the wait
    films = _observe(bundle, chosen)
    tuning = _observe(bundle, val) if val else films
    new = site_thresholds.write_for_site(bundle, tuning, sensitivity, folder)
    click.echo(f"Wrote bundle {new.id} to {folder}, with these thresholds:")
    before, after = (
        {"abnormality": each.abnormality, **each.findings}
        for each in (bundle.manifest.thresholds, new.manifest.thresholds)
    )
    for name, threshold in after.items():
        click.echo(f"    {name}: {threshold:.3g} (was {before[name]:.3g})")
    click.echo(f"To use it: cxrelay publish {shlex.quote(str(folder))} --site SITE")
    told_anew = [
        Observation.relayed(film.example, film.reading, new.manifest) if film.reading else film
        for film in films
    ]
    return {new: told_anew}, "val" if val and subject.split not in ("val", "all") else "same"


def _figures(seen: Seen, folder: Path) -> summary.Json:
    films = [film for its in seen.values() for film in its]
    model = next(iter(seen))
    figures = summary.summarise(films, model.manifest)
    if isinstance(model, Bundle):
        kind = "bundle"
        figures |= summary.of_the_relay(films, model.manifest)
    else:
        kind = model.manifest.name
        figures |= {"recipe": kind, "starting_weights": model.manifest.members}
    if exists(folder / FOLDS):
        folds = {m.folder.name: summary.in_brief(its, m.manifest) for m, its in seen.items()}
        return figures | {"name": f"{folder} ({kind}, in folds)", "folds": folds}
    if isinstance(model, Bundle):
        figures["thresholds"] = model.manifest.thresholds.model_dump()
    return figures | {"name": f"{folder} ({kind} {model.id})", "bundle": model.id}


def _pictures(seen: Seen) -> report.Pictures:
    films = [film for its in seen.values() for film in its]
    errors = summary.worst_errors(films)
    typical = summary.typical(films)
    looks: dict[Example, Look] = {}
    for model, its in seen.items():
        shown = [film for film in errors + typical if film in its]
        looks |= dict(zip((film.example for film in shown), look_again(model, shown), strict=True))
    labels = list(next(iter(seen)).manifest.labels)
    by_member = {
        each.label: report.maps_by_member(looks[each], labels.index(each.label))
        for each in (film.example for film in typical)
        if looks[each].maps
    }
    return report.Pictures(
        [report.film_beside_heat_map(looks[film.example]) for film in errors], by_member
    )
