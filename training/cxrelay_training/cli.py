"""`cxrelay train`"""

import logging
import os
import shlex
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import MANIFEST, RUN_MANIFEST, Bundle, bundle_folder
from cxrelay.runtime.files import exists, make_folder
from cxrelay.runtime.native_logs import without_native_logs
from cxrelay_training.data import dataset, training_set
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.folds import FOLDS, make_folds, write_folds
from cxrelay_training.recipe import (
    RECIPES,
    BundleRecipe,
    Ensemble,
    FineTuning,
    StemRecipe,
    Textures,
    read_recipe,
)

FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("data", nargs=-1, required=True, type=EXISTING)
@click.option("--out", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--replace", is_flag=True, help="Write over a finished run in that folder.")
@click.option(
    "--recipe",
    "name",
    type=click.Choice(RECIPES),
    default="standard",
    help="`standard` makes a bundle, `fine-tune` trains one further, and `trial` only shows that "
    "the data trains. The rest are published systems.",
)
@click.option(
    "--set",
    "changes",
    metavar="KEY=VALUE",
    multiple=True,
    help="Change the recipe, such as second.stem.epochs=5 or members=vgg16,resnet50.",
)
@click.option(
    "--from",
    "parent",
    metavar="BUNDLE",
    type=FOLDER,
    help="The bundle that the recipe fine-tune trains further.  [default: the shipped one]",
)
@click.option(
    "--on-stem",
    metavar="BUNDLE",
    type=FOLDER,
    help="Train a published ensemble on this bundle's stem, or on that of `default`, and write a "
    "bundle. Without it, members read whole images and are for research.",
)
@click.option("--labels", metavar="A,B,...", help=dataset.LABELS_HELP)
@click.option(
    "--normal",
    metavar="LABEL",
    help=f"The label that is no finding.  [default: {dataset.NORMAL}]",
)
@click.option("--folds", type=click.IntRange(2), help="Train once for each of this many folds.")
@click.option("--ungrouped", is_flag=True, help="Let patients span folds, to see what leaks.")
@click.option(
    "--leave-out",
    metavar="SOURCE",
    help="The source that stands in for a new hospital.  [default for a standard bundle: the "
    "smallest with enough normal and diseased films]",
)
@click.option(
    "--unseen",
    metavar="SOURCE",
    help="Never train on this source. Half of its patients choose the thresholds, and the bundle "
    "names only the findings that hold there or at the left-out source.",
)
@click.option(
    "--views",
    type=EXISTING,
    multiple=True,
    help="Images that are no frontal chest, to train a new view check.",
)
@click.option(
    "--weights",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take pretrained weights from this folder, and from no hub.",
)
@click.option(
    "--random-weights", is_flag=True, help="Start from random weights where none can be had."
)
@click.option(
    "--checkpoints", type=FOLDER, help="Where a run resumes from.  [default: OUT.checkpoints]"
)
@click.option(
    "--bfloat16", is_flag=True, help="Faster on GPUs, and on CPUs with AVX-512 BF16 or AMX."
)
def train(
    data: tuple[Path, ...],
    out: Path,
    replace: bool,
    name: str,
    changes: tuple[str, ...],
    parent: Path | None,
    on_stem: Path | None,
    labels: str | None,
    normal: str | None,
    folds: int | None,
    ungrouped: bool,
    leave_out: str | None,
    unseen: str | None,
    views: tuple[Path, ...],
    checkpoints: Path | None,
    **options: Any,
) -> None:
    """Train on each DATA: a CSV manifest, or a folder with a subfolder for each label.

    Run the same command again to carry on after an interruption.
    """
    recipe = read_recipe(name, changes)
    is_paper, is_tuning = not isinstance(recipe, StemRecipe), isinstance(recipe, FineTuning)
    if parent and not is_tuning:
        raise click.UsageError("--from goes with --recipe fine-tune.")
    if is_tuning and (leave_out or folds):
        raise click.UsageError(
            "--leave-out and --folds do not go with fine-tune, whose bundle may have trained on "
            "those films. Keep a source out with --unseen."
        )
    if on_stem and not is_paper:
        raise click.UsageError(f"--on-stem goes with a published recipe: {name} trains a stem.")
    if is_paper and (views or unseen):
        raise click.UsageError("--views and --unseen do not go with a published recipe.")
    if isinstance(recipe, Textures) and on_stem:
        raise click.UsageError("CT is for research: the relay refuses it, so it has no stem.")
    if ungrouped and not folds:
        raise click.UsageError("--ungrouped goes with --folds.")
    base = Bundle(bundle_folder(named)) if (named := on_stem or parent) else None
    is_research = is_paper and not on_stem
    _check_out(out, FOLDS if folds else RUN_MANIFEST if is_research else MANIFEST, replace)

    wanted = normal.strip().lower() if normal else dataset.NORMAL
    examples = training_set.read_training_set(
        *data, labels=labels, normal=None if is_research and not normal else wanted
    )
    examples, unseen_films = training_set.set_unseen_aside(examples, unseen, wanted)
    examples = training_set.checked_for_training(examples, dataset.in_words(data))
    other_views = training_set.read_views(views)
    if leave_out or isinstance(recipe, BundleRecipe):
        leave_out = training_set.source_to_leave_out(examples, leave_out, wanted)
    if is_paper:
        examples = [each for each in examples if each.source != leave_out]
    parts = make_folds(examples, folds, grouped=not ungrouped) if folds else []
    options |= {
        "normal": wanted,
        "checkpoints": checkpoints or Path(f"{out.resolve()}.checkpoints"),
    }
    recipe = read_recipe(name, changes, gpu=_start_tensorflow())

    for folder, seen in [(out / fold.name, fold.seen) for fold in parts] or [(out, examples)]:
        make_folder(folder)
        job = options | {split: _of_split(seen, split) for split in ("train", "val")}
        for_stems = {"views": other_views, "unseen": unseen_films}
        match recipe:
            case BundleRecipe():
                _make_bundle(job | for_stems | {"left_out": leave_out}, recipe, folder)
            case FineTuning():
                _fine_tune(job | for_stems | {"parent": base or Bundle()}, recipe, folder)
            case _:
                _follow_paper(job, name, recipe, base, folder)
    if parts:
        write_folds(out, parts)
    films = list(map(str, data)) if folds or _of_split(examples, "test") else ["OTHER-FILMS"]
    words = ["cxrelay", "evaluate", str(out), *films, *(["--labels", labels] if labels else [])]
    click.echo(f"Next: {shlex.join(words)}")


def _start_tensorflow() -> bool:
    """Gives whether it has a GPU."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # It leaves oneDNN off on processors without AVX-512, where training then takes twice as long.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with without_native_logs():
        gpus = import_module("tensorflow").config.list_physical_devices("GPU")
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return bool(gpus)


def _of_split(examples: list[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]


def _check_out(out: Path, manifest: str, replace: bool) -> None:
    if exists(out / manifest) and not replace:
        raise CxrelayError(f"{out} holds a finished run. Name a new folder, or add --replace.")
    for other in {MANIFEST, RUN_MANIFEST, FOLDS} - {manifest}:
        if exists(out / other):
            raise CxrelayError(
                f"{out} holds another kind of run, with a {other}. Name a new folder."
            )


# These import Keras themselves, so that faults in the data show without that wait.
def _make_bundle(job: dict[str, Any], recipe: BundleRecipe, out: Path) -> None:
    from cxrelay_training.fitting.pipeline import BundleJob
    from cxrelay_training.fitting.stem_job import TRIAL_NOTE

    run = BundleJob(recipe=recipe, **job)
    without = Path(f"{out.resolve()}.left-out")
    bundle = run.write_bundles(out, without)
    if run.left_out:
        click.echo(f"Wrote a bundle that has not seen {run.left_out} to {without}.")
    click.echo(f"Wrote bundle {bundle.id} to {out}.")
    if bundle.manifest.purpose == "trial":
        click.echo(TRIAL_NOTE)


def _fine_tune(job: dict[str, Any], recipe: FineTuning, out: Path) -> None:
    from cxrelay_training.fitting.pipeline import FineTuningJob

    click.echo(f"Wrote bundle {FineTuningJob(recipe=recipe, **job).write_bundle(out).id} to {out}.")


def _follow_paper(
    job: dict[str, Any], name: str, recipe: Ensemble | Textures, base: Bundle | None, out: Path
) -> None:
    from cxrelay_training.fitting.job import Job
    from cxrelay_training.papers.ensembles import write_on_stem
    from cxrelay_training.papers.research import write_research_run

    if base and isinstance(recipe, Ensemble):
        click.echo(f"Wrote bundle {write_on_stem(Job(**job), recipe, base, out).id} to {out}.")
    else:
        click.echo(f"Wrote run {write_research_run(Job(**job), name, recipe, out).id} to {out}.")
