"""`cxrelay train`"""

import os
from pathlib import Path

import click

from cxrelay_training.dataset import read_training_set, read_views, source_to_leave_out
from cxrelay_training.recipe import RECIPES

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=FOLDER, required=True, help="The folder to write the bundle to.")
@click.option(
    "--views",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Images that are no frontal chest, to train a new gate and lettering finder.",
)
@click.option(
    "--leave-out",
    metavar="SOURCE",
    help="The source that stands in for a new hospital.  [default: the smallest with enough "
    "normal and diseased films]",
)
@click.option(
    "--recipe",
    type=click.Choice(list(RECIPES)),
    default="standard",
    help="`trial` only shows that the data trains.",
)
@click.option(
    "--checkpoints", type=FOLDER, help="Where a run resumes from.  [default: OUT.checkpoints]"
)
@click.option(
    "--bfloat16", is_flag=True, help="Faster on GPUs, and on CPUs with AVX-512 BF16 or AMX."
)
def train(
    data: Path,
    out: Path,
    views: tuple[Path, ...],
    leave_out: str | None,
    recipe: str,
    checkpoints: Path | None,
    bfloat16: bool,
) -> None:
    """Train a bundle on DATA: a CSV manifest, or a folder with a subfolder for each label.

    Run the same command again to carry on after an interruption.
    """
    examples, other_views = read_training_set(data), read_views(views)
    leave_out = source_to_leave_out(examples, leave_out)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cxrelay_training.pipeline import Run  # faults in the data show without this wait

    run = Run(
        train=[example for example in examples if example.split == "train"],
        val=[example for example in examples if example.split == "val"],
        views=other_views,
        left_out=leave_out,
        recipe=RECIPES[recipe],
        checkpoints=checkpoints or Path(f"{out.resolve()}.checkpoints"),
        bfloat16=bfloat16,
    )
    bundle = run.write_bundles(out, without := Path(f"{out.resolve()}.left-out"))
    if leave_out:
        click.echo(f"Wrote a bundle that has not seen {leave_out} to {without}.")
    click.echo(f"Wrote bundle {bundle.id} to {out}. Next: cxrelay evaluate {out} {data}")
