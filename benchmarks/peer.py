"""Films a second from file to result: `cxrelay diagnose`, beside TorchXRayVision's DenseNet-121.

The rival has random weights, and gets its best batch size, threads and processes. It is not charged
for starting, and cxrelay is. `ratio` is the lower of those for small JPEGs and for full-size DICOM.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.rig.commands import installed_with, run_cxrelay
from benchmarks.rig.figures import data_option, json_option, peak_megabytes, seconds, show
from benchmarks.rig.films import films, large_dicom, write_films
from cxrelay.model.bundle import DEFAULT_BUNDLE
from cxrelay_hdl.flow.simulator_cache import cache_folder

RIVAL = (
    *("torchxrayvision==1.5.7", "torch==2.14.1", "torchvision==0.29.1"),
    *("pydicom==3.0.2", "opencv-python-headless==5.1.0.95"),
)
FOR_GPUS = ("nvidia", "triton", "cuda")
CORES = os.process_cpu_count() or 1
BATCHES = (1, 4, 16)
SMALL, LARGE, DIFFERENT_LARGE = 320 * CORES, 64 * CORES, 8
TURNS = 3

Setting = dict[str, Any]


def install_rival(home: Path) -> None:
    if not (done := home / " ".join([sys.implementation.cache_tag, *RIVAL])).exists():
        click.echo(f"Installing the rival in {home}, once. It takes 6 GB.", err=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *RIVAL], check=True, stdout=sys.stderr)
        done.touch()


def rival_paces(home: Path, paths: list[Path], settings: list[Setting]) -> list[float]:
    job = json.dumps({"paths": list(map(str, paths)), "settings": settings})
    command = [home / "bin/python", "-P", Path(__file__).with_name("peer_rival.py")]
    return list(json.loads(subprocess.check_output(list(map(str, command)), input=job.encode())))


def compare(home: Path, paths: list[Path]) -> dict[str, float]:
    settings = [
        {"processes": CORES // threads, "threads": threads, "batch": batch, "bfloat16": False}
        for threads, batch in product(sorted({1, 2, CORES}), BATCHES)
        if threads <= CORES
    ]
    few = paths[: CORES * max(BATCHES)]
    tried = rival_paces(home, few, settings)
    best = settings[tried.index(max(tried))]
    ours: Callable[[], object] = partial(
        run_cxrelay, "diagnose", paths[0].parent, "--backend", "cpu", "--json"
    )
    ours()
    turns = [(len(paths) / seconds(ours), *rival_paces(home, paths, [best])) for _ in range(TURNS)]
    our_pace, their_pace = map(statistics.median, zip(*turns, strict=True))
    figures = {
        "films_a_second": our_pace,
        "rival_films_a_second": their_pace,
        "ratio": our_pace / their_pace,
        **{f"rival_{key}": best[key] for key in ("processes", "threads", "batch")},
        "peak_mb": peak_megabytes(ours),
        "rival_peak_mb": peak_megabytes(partial(rival_paces, home, few, [best])),
    }
    if "bf16" in Path("/proc/cpuinfo").read_text():  # elsewhere it is far slower than float32
        halved = [each | {"bfloat16": True} for each in settings if each["threads"] == 1]
        figures["rival_bfloat16_films_a_second"] = max(rival_paces(home, few * 2, halved))
    return figures


def install_sizes(home: Path) -> dict[str, float]:
    def megabytes(distribution: metadata.Distribution) -> float:
        files = (Path(str(each.locate())) for each in distribution.files or ())
        return sum(each.stat().st_size for each in files if each.suffix != ".pyc") / 1e6

    theirs = list(metadata.distributions(path=list(map(str, home.glob("lib/*/site-packages")))))
    bundle = sum(file.stat().st_size for file in DEFAULT_BUNDLE.rglob("*")) / 1e6
    ours = map(metadata.distribution, installed_with("edge") - {"cxrelay"})
    return {
        "install_mb": bundle + sum(map(megabytes, ours)),
        "rival_install_mb": sum(map(megabytes, theirs)),
        "rival_install_less_gpu_packages_mb": sum(
            megabytes(each) for each in theirs if not each.name.startswith(FOR_GPUS)
        ),
    }


@click.command(help=__doc__)
@json_option
@data_option
def main(as_json: bool, data: Path | None) -> None:
    home = cache_folder() / "peer"
    install_rival(home)
    figures: dict[str, float] = {}
    with TemporaryDirectory() as folder:
        lots = {
            "jpeg": write_films(Path(folder, "jpeg"), films(data, SMALL), SMALL, ".jpg"),
            "dicom": write_films(
                Path(folder, "dicom"), list(map(large_dicom, range(DIFFERENT_LARGE))), LARGE, ".dcm"
            ),
        }
        for kind, paths in lots.items():
            click.echo(f"Timing {len(paths)} {kind.upper()} files.", err=True)
            figures |= {f"{kind}_{name}": value for name, value in compare(home, paths).items()}
    ratio = min(figures[f"{kind}_ratio"] for kind in lots)
    show(
        figures | install_sizes(home) | {"rival_has_random_weights": True, "ratio": ratio}, as_json
    )


if __name__ == "__main__":
    main()
