"""`cxrelay evaluate`"""

import sys
from pathlib import Path

import click

from cxrelay.bundle import Bundle
from cxrelay.errors import CxrelayError
from cxrelay.files import make_folder
from cxrelay.film import read_film
from cxrelay_edge.encoder import open_encoder
from cxrelay_local.observer import Observer
from cxrelay_local.parallel import in_parallel
from cxrelay_training.dataset import Example, in_labels_of, read_examples
from cxrelay_training.evaluation import site_thresholds
from cxrelay_training.evaluation.observation import Observation
from cxrelay_training.evaluation.report import film_beside_heat_map, write_report
from cxrelay_training.evaluation.summary import summarise, worst_errors

BACKEND = "cpu"  # every backend gives the same bytes
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", metavar="BUNDLE", type=FOLDER)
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
    help="[default: test where DATA has it, or else all]",
)
@click.option("--source", help="Only this source's films.")
@click.option(
    "--sensitivity",
    type=click.FloatRange(0.5, 1, max_open=True),
    help="Set thresholds that catch this share of each finding, such as 0.95: on the val split "
    "where DATA has it, or else on the films of the report.",
)
@click.option("--new-bundle", type=FOLDER, help="Where to write the bundle with those thresholds.")
def evaluate(
    folder: Path,
    data: Path,
    out: Path,
    split: str | None,
    source: str | None,
    sensitivity: float | None,
    new_bundle: Path | None,
) -> None:
    """Measure BUNDLE on DATA: a CSV manifest, or a folder with a subfolder for each label.

    BUNDLE is a bundle's folder, or the word `default` for the one that is shipped.
    """
    if (sensitivity is None) != (new_bundle is None):
        raise click.UsageError("--sensitivity and --new-bundle go together.")
    if out.suffix.lower() == ".json":
        raise click.UsageError("--out names the HTML report; the JSON is written beside it.")
    if new_bundle and any(new_bundle.glob("*")):
        raise CxrelayError(f"{new_bundle} is not empty. Name a new folder for the new bundle.")
    bundle = Bundle() if folder == Path("default") and not folder.exists() else Bundle(folder)
    examples = _of_source(read_examples(data), source, data)
    split = split or ("test" if any(each.split == "test" for each in examples) else "all")
    if not (chosen := [each for each in examples if split in (each.split, "all")]):
        raise CxrelayError(f"{data} has no films in the split {split}.")
    val = [each for each in examples if sensitivity and each.split == "val"]
    chosen, val = (in_labels_of(bundle.manifest, each) for each in (chosen, val))
    make_folder(out.parent)

    about = {"data": str(data), "split": None if split == "all" else split, "source": source}
    set_on = None
    if sensitivity:  # fail now, not after the films are read
        labels = [each.label for each in val or chosen]
        site_thresholds.check_enough(labels, bundle.manifest.normal, sensitivity)
    films = _observe(chosen, bundle)
    if sensitivity and new_bundle:
        set_on = "val" if val and split not in ("val", "all") else "same"
        tuning = _observe(val, bundle) if val else films
        bundle = site_thresholds.write_for_site(bundle, tuning, sensitivity, new_bundle)
        click.echo(f"Wrote bundle {bundle.id} to {new_bundle}. The report is of that bundle.")

    figures = summarise(films, bundle) | about
    figures |= {"wanted_sensitivity": sensitivity, "thresholds_set_on": set_on}
    pictures = _pictures(worst_errors(films, bundle.manifest), bundle)
    write_report(out, figures, bundle.manifest, pictures)
    click.echo(
        f"Accuracy {figures['accuracy']:.1%} on {len(films):,} films, {figures['refused']} of them "
        f"refused. Wrote {out} and {out.with_suffix('.json')}."
    )


def _of_source(examples: list[Example], source: str | None, data: Path) -> list[Example]:
    if not examples:
        raise CxrelayError(f"{data} has no labelled films: give a manifest, or a folder per label.")
    if kept := [each for each in examples if source in (None, each.source)]:
        return kept
    known = ", ".join(sorted({each.source for each in examples} - {""})) or "none"
    raise CxrelayError(f"{data} has no films from {source!r}. Its sources: {known}.")


def _observe(examples: list[Example], bundle: Bundle) -> list[Observation]:
    work = in_parallel(Observer, examples, bundle, BACKEND)
    with click.progressbar(work, len(examples), "Reading films", file=sys.stderr) as progress:
        films = list(progress)
    if not any(film.reading for film in films):
        raise CxrelayError(f"Every film was refused. {examples[0].path}: {films[0].refusal}")
    return films


def _pictures(films: list[Observation], bundle: Bundle) -> list[bytes]:
    """Framed again, as keeping every frame would take 50 kB a film."""
    with open_encoder(bundle, BACKEND) as encoder:
        return [
            film_beside_heat_map(
                encoder.frame(read_film(film.example.path)).pixels, film.reading.ensemble.heat_map
            )
            for film in films
            if film.reading
        ]
