"""Bytes against AUC within sources: our features, beside pictures sent to a whole-image model.

The rival's scores are those that `benchmarks.rival` stored. Ours are measured where the data is at
hand, and are otherwise the stored ones of the shipped bundle.
"""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.rig.figures import json_option
from cxrelay.model.bundle import Bundle
from cxrelay_local.diagnose import diagnose_files
from cxrelay_training.data.dataset import NORMAL, Example, read_examples
from cxrelay_training.metrics import Figures, Floats, with_intervals, within_source_auc

RIVAL_SCORES = Path(__file__).parent / "scores" / "rival.json"
OUR_SCORES = RIVAL_SCORES.with_name("ours.json")
NEAR = 0.005
FALLBACK = {"codec": "JPEG", "side": 224, "quality": 75}  # for a rival that never comes near

Json = dict[str, Any]


def films_to_compare(data: Path) -> list[Example]:
    """The test films of each source that has both normal and diseased ones."""
    films = [each for each in read_examples(data / "xray") if each.split == "test"]
    kinds = {(each.source, each.label == NORMAL) for each in films}
    return [each for each in films if (each.source, each.label != NORMAL) in kinds]


def measure_ours(data: Path) -> Json:
    films = films_to_compare(data)
    results = list(diagnose_files([each.path for each in films], Bundle(), "cpu"))
    return {
        "bundle": Bundle().id,
        "bytes": round(np.mean([each.payload_bytes for each in results if each.payload_bytes])),
        "scores": [  # a refusal counts as wrong
            result.abnormality if result.status == "ok" else int(film.label == NORMAL)
            for film, result in zip(films, results, strict=True)
        ],
    }


def compare(ours: Json, rival: Json) -> Json:
    sick, sources = np.array(rival["sick"], bool), np.array(rival["sources"])
    settings = sorted(rival["settings"], key=lambda setting: setting["bytes"])
    sizes = np.array([setting["bytes"] for setting in settings])
    (fallback,) = (each["bytes"] for each in settings if FALLBACK.items() <= each.items())

    def auc(weights: Floats, sender: Json) -> Floats:
        return within_source_auc(weights, sick, np.array(sender["scores"], float), sources)

    def figures(weights: Floats) -> Figures:
        our_auc = auc(weights, ours)
        theirs = np.array([auc(weights, each) for each in settings])
        near = theirs >= our_auc - NEAR
        needed = np.where(near.any(axis=0), sizes[near.argmax(axis=0)], fallback)
        return {"auc": our_auc, "rival_bytes": needed, "ratio": needed / ours["bytes"]}

    once = np.ones((1, len(sick)))
    return {
        "bytes": ours["bytes"],
        **with_intervals(figures, [str(film) for film in range(len(sick))]),
        "rival": [
            {key: each[key] for key in (*FALLBACK, "bytes")} | {"auc": round(auc(once, each)[0], 4)}
            for each in settings
        ],
    }


def draw(figures: Json, path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for codec, marker in (("JPEG", "s"), ("WEBP", "o"), ("AVIF", "^")):
        points = [
            (each["bytes"], each["auc"]) for each in figures["rival"] if each["codec"] == codec
        ]
        axes.plot(*zip(*points, strict=True), marker, markersize=5, label=f"{codec} to the rival")
    axes.axhspan(figures["auc"] - NEAR, figures["auc"], color="0.9", label=f"within {NEAR} of ours")
    axes.plot(figures["bytes"], figures["auc"], "k*", markersize=14, label="cxrelay")
    axes.set(xscale="log", xlabel="mean bytes a film", ylabel="mean AUC within sources")
    ticks = [125 << power for power in range(7)]
    axes.set_xticks(ticks, map("{:,}".format, ticks))
    axes.minorticks_off()
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


@click.command(help=__doc__)
@json_option
@click.option("--data", envvar="CXRELAY_DATA", show_envvar=True, type=click.Path(path_type=Path))
@click.option("--store", is_flag=True, help="Store our scores, after a new bundle is shipped.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A PNG or SVG file.")
def main(as_json: bool, data: Path | None, store: bool, plot: Path | None) -> None:
    ours = measure_ours(data) if data else json.loads(OUR_SCORES.read_bytes())
    rival = json.loads(RIVAL_SCORES.read_bytes())
    if ours["bundle"] != Bundle().id:
        raise click.ClickException("The stored scores are another bundle's. Give --data.")
    if len(ours["scores"]) != len(rival["sick"]):
        raise click.ClickException("The rival was scored on other films. Run benchmarks.rival.")
    if store:
        OUR_SCORES.write_text(json.dumps(ours, separators=(",", ":")) + "\n")
    figures = compare(ours, rival)
    figures["ours_from"] = "this run" if data else "stored scores"
    if plot:
        draw(figures, plot)
    if as_json:
        click.echo(json.dumps(figures))
        return
    for each in figures["rival"]:
        click.echo(
            "{codec:5} {side:3} px, quality {quality:2}: {bytes:5} bytes, AUC {auc:.4f}".format(
                **each
            )
        )
    click.echo("cxrelay: {bytes} bytes, AUC {auc:.4f}".format(**figures))
    click.echo("ratio {ratio:.2f}: the rival needs {rival_bytes:.0f} bytes".format(**figures))


if __name__ == "__main__":
    main()
