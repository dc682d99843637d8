"""The rival of `benchmarks.peer`, which runs this file in TorchXRayVision's own environment.

It reads the files' paths and the settings to try from stdin, and prints each one's films a second.
Starting, importing and a first batch are not timed.
"""

import json
import multiprocessing
import sys
import time
import warnings
from functools import partial
from itertools import batched

import cv2
import torch
import torchxrayvision as xrv

torch.set_num_threads(1)  # a pool of threads would not survive the forks
# Its published weights are on GitHub, and cost no more and no less to run than these random ones.
MODEL = xrv.models.DenseNet(apply_sigmoid=True).eval().to(memory_format=torch.channels_last)
CROP = xrv.datasets.XRayCenterCrop()
RESIZE = xrv.datasets.XRayResizer(224, engine="cv2")  # the faster of its two


def begin(threads: int) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)


def results(bfloat16: bool, paths: tuple[str, ...]) -> list[list[float]]:
    films = [torch.from_numpy(RESIZE(CROP(xrv.utils.load_image(path)))) for path in paths]
    with torch.inference_mode(), torch.autocast("cpu", enabled=bfloat16):
        return list(MODEL(torch.stack(films)).tolist())


def pace(paths: list[str], processes: int, threads: int, batch: int, bfloat16: bool) -> float:
    batches = list(batched(paths, batch, strict=False))
    with multiprocessing.get_context("fork").Pool(processes, begin, [threads]) as pool:
        pool.map(partial(results, bfloat16), batches[:1] * processes, 1)
        started = time.perf_counter()
        done = sum(map(len, pool.imap(partial(results, bfloat16), batches)))
        return done / (time.perf_counter() - started)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.load(sys.stdin)
    print(json.dumps([pace(job["paths"], **setting) for setting in job["settings"]]))
