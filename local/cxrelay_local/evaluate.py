"""`cxrelay evaluate`: it gives the device's own encoder to the evaluation code."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import get_args

import click

from cxrelay.calibration.fitting import Goal, ScreenFor
from cxrelay.model.bundle import bundle_folder
from cxrelay.model.bundle_copy import check_empty
from cxrelay.runtime.files import check_writable, exists
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_training.data.dataset import LABELS_HELP
from cxrelay_training.evaluation.pipeline import Evaluation, SiteRequest
from cxrelay_training.evaluation.selection import Selection, is_folds, is_model
from cxrelay_training.papers.run import is_run

BACKEND = "cpu"  # every backend gives the same bytes
MODEL_HELP = "A MODEL is a folder that `cxrelay train` wrote, or the word `default`."


@click.command()
@click.argument(
    "paths", metavar="MODEL... DATA...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    help="The report. The same figures go beside it, as JSON.",
)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "external", "all"]),
    help="[default: test where a DATA has it, or else all; for folds, what each held out]",
)
@click.option("--source", help="Only this source's films.")
@click.option(
    "--half",
    type=click.IntRange(1, 2),
    metavar="1|2",
    help="Only this half of the patients. `train --unseen` sets thresholds on half 1, so report "
    "on half 2.",
)
@click.option("--labels", metavar="A,B,...", help=LABELS_HELP)
@click.option(
    "--sensitivity",
    type=click.FloatRange(0.5, 1, max_open=True),
    help="Fit a site's profile that catches this share of disease, such as 0.95: on the val split "
    "where DATA has it, or else on the films of the report.",
)
@click.option(
    "--screen-for",
    type=click.Choice(get_args(ScreenFor), case_sensitive=False),
    help="Let a film pass on this finding alone, whatever else it shows. Its result says so.",
)
@click.option(
    "--new-bundle",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the bundle that carries the profile.",
)
def evaluate(
    paths: tuple[Path, ...],
    out: Path,
    split: str | None,
    source: str | None,
    half: int | None,
    labels: str | None,
    sensitivity: float | None,
    screen_for: ScreenFor | None,
    new_bundle: Path | None,
) -> None:
    """Measure each MODEL on the labelled films of all the DATA together.

    A MODEL is a folder that `cxrelay train` wrote, or the word `default` for the shipped bundle.
    Several are compared in one report. A DATA is a CSV manifest, or a folder that holds
    manifest.csv or a subfolder for each label.
    """
    models, data_sets = _models_and_data(paths)
    if (sensitivity is None) != (new_bundle is None):
        raise click.UsageError("--sensitivity and --new-bundle go together.")
    if screen_for and not sensitivity:
        raise click.UsageError("--screen-for goes with --sensitivity and --new-bundle.")
    if sensitivity and (len(models) > 1 or is_run(models[0]) or is_folds(models[0])):
        raise click.UsageError("--sensitivity sets the thresholds of one bundle.")
    if out.suffix.lower() in (".json", ".pdf", ".csv"):
        raise click.UsageError("--out names the HTML report; the JSON is written beside it.")
    if new_bundle:
        check_empty(new_bundle)
    evaluation = Evaluation(models, Selection(data_sets, split, source, half, labels))
    for path in filter(None, (out, new_bundle)):  # before the wait
        check_writable(path)
    goal = Goal(sensitivity=sensitivity, screen_for=screen_for)
    site = SiteRequest(goal, new_bundle) if new_bundle else None
    evaluation.run(out, partial(open_encoder, backend=BACKEND), site)
    click.echo(f"Wrote {out} and {out.with_suffix('.json')}.")


def _models_and_data(paths: Sequence[Path]) -> tuple[Sequence[Path], Sequence[Path]]:
    """The models come first, and each is known by its files."""
    for path in paths:
        if not exists(bundle_folder(path)):
            raise click.UsageError(f"There is no model or data at {path}. {MODEL_HELP}")
    models = list(takewhile(is_model, paths))
    data_sets = paths[len(models) :]
    if not models:
        raise click.UsageError(f"{paths[0]} is not a model, and one comes first. {MODEL_HELP}")
    if not data_sets:
        raise click.UsageError("After the models, name the DATA: the labelled films.")
    if late := next(filter(is_model, data_sets), None):
        raise click.UsageError(f"{late} is a model, so it goes before {data_sets[0]}.")
    return models, data_sets
