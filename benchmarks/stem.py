"""Time a film's stem on each backend, beside LiteRT's reference kernels."""

import os
import statistics
import time
from tempfile import TemporaryDirectory

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one core each, as the commands run it

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.rig.figures import json_option, show
from cxrelay.imaging.reading import read_film
from cxrelay.imaging.samples import sample_film
from cxrelay.model.bundle import STEM, Bundle
from cxrelay.runtime.litert import Model
from cxrelay_edge.analysis.backends import Stem, open_stem
from cxrelay_edge.analysis.encoder import open_encoder

RUNS = 15


def median_seconds(stem: Stem, image: NDArray[np.int8], expected: NDArray[np.int8]) -> float:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        features = stem(image)
        times.append(time.perf_counter() - started)
        if not np.array_equal(features, expected):
            raise click.ClickException("A backend's bytes differ from the reference kernels'.")
    return statistics.median(times)


@click.command(help=__doc__)
@json_option
def main(as_json: bool) -> None:
    bundle = Bundle()
    with open_encoder(bundle, "cpu") as encoder:
        image = encoder.frame(read_film(sample_film())).tensor
    reference = Model(bundle.read(STEM), exact=True)
    expected = reference(image)
    figures = {"reference_s": median_seconds(reference, image, expected)}
    with TemporaryDirectory() as os.environ["CXRELAY_CACHE"]:
        for backend in ("cpu", "cosim"):
            started = time.perf_counter()
            with open_stem(backend, bundle.read(STEM)) as stem:
                figures[f"{backend}_first_start_s"] = time.perf_counter() - started
                figures[f"{backend}_s"] = median_seconds(stem, image, expected)
    figures["ratio"] = figures["reference_s"] / figures["cpu_s"]
    show(figures, as_json)


if __name__ == "__main__":
    main()
