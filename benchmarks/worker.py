"""Cases a CPU-second in the cloud: our features, beside the papers' whole backbones.

The rival runs the shipped bundle's three backbones whole, in int8 on LiteRT, on a 224-pixel JPEG,
at the better of two batch sizes. It is charged nothing for a stacker, a heat map or a reply.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the commands run it
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import click
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from PIL import Image

from benchmarks.rig.cloud import Cloud, Service, open_real_cloud
from benchmarks.rig.figures import cpu_seconds, data_option, json_option, show
from benchmarks.rig.films import features_of, films
from benchmarks.rig.seed import fleet_of, made_up_heartbeat
from benchmarks.rig.simulated_fleet import SimulatedFleet
from cxrelay.imaging.image_file import image_file
from cxrelay.model.bundle import Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.messages import Features, PicturePiece
from cxrelay.protocol.topics import Kind
from cxrelay_cloud.store import open_store
from cxrelay_cloud.worker.handler import MessageHandler

BATCHES = (1, 8)
TURNS = 3
DEVICES, WARM_UP = 64, 128


def pixels(jpeg: bytes) -> NDArray[np.float32]:
    grey = np.asarray(Image.open(BytesIO(jpeg)).convert("L"), np.float32)
    return np.asarray(grey[..., None] / np.float32(255))


def whole_models(bundle: Bundle, jpegs: list[bytes]) -> list[bytes]:
    """Their last layer is untrained, which costs the same."""
    import keras

    from cxrelay_training.models import convert
    from cxrelay_training.models.backbones import find_weights

    converted = []
    for name in bundle.manifest.members:
        whole = find_weights(name, or_random=True).whole(bundle.manifest.preprocessing.side)
        pooled = keras.layers.GlobalAveragePooling2D(keepdims=True)(whole.output)
        model = keras.Model(
            whole.input, keras.layers.Conv2D(len(bundle.manifest.labels), 1)(pooled)
        )
        converted.append(convert.to_int8(model, [pixels(each) for each in jpegs[:4]]))
    return converted


def rival(models: list[bytes], batch: int, jpegs: list[bytes]) -> Callable[[], int]:
    members = [Interpreter(model_content=each, num_threads=1) for each in models]
    for member in members:
        member.resize_tensor_input(
            member.get_input_details()[0]["index"], (batch, *pixels(jpegs[0]).shape)
        )
        member.allocate_tensors()
    ports = [
        (each.get_input_details()[0]["index"], each.get_output_details()[0]["index"])
        for each in members
    ]

    def run() -> int:
        firsts = range(0, len(jpegs) - batch + 1, batch)
        for first in firsts:
            images = np.stack([pixels(each) for each in jpegs[first : first + batch]])
            for member, (source, output) in zip(members, ports, strict=True):
                member.set_tensor(source, images)
                member.invoke()
                member.get_tensor(output)
        return len(firsts) * batch

    return run


def ours(diagnoser: Diagnoser, messages: list[bytes]) -> int:
    return len([diagnoser.diagnose(Features.unpack(each)) for each in messages])


def rates(runs: dict[str, Callable[[], int]]) -> dict[str, float]:
    """They take turns, so that the machine's moods fall on all alike."""
    found: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            started = time.process_time()
            found[name].append(run() / (time.process_time() - started))
    return {name: statistics.median(each) for name, each in found.items()}


def end_to_end(
    cloud: Cloud, fleet: SimulatedFleet, workers: list[Service], count: int
) -> dict[str, float]:
    def spent() -> dict[str, float]:
        return {
            "worker_ms": sum(cpu_seconds(each.processes) for each in workers),
            "broker_ms": cpu_seconds(cloud.broker.processes),
            "database_ms": cpu_seconds(cloud.postgres.processes),
            "s3_ms": cpu_seconds(cloud.seaweed.processes),
        }

    fleet.saturate(WARM_UP)
    done = [each.diagnosed() for each in workers]
    before = spent()
    started = time.monotonic()
    fleet.saturate(count)
    seconds = time.monotonic() - started
    costs = {name: 1000 * (after - before[name]) / count for name, after in spent().items()}
    shares = [each.diagnosed() - earlier for each, earlier in zip(workers, done, strict=True)]
    return costs | {
        "studies_a_cpu_second": 1000 / sum(costs.values()),
        "studies_a_second": count / seconds,
        "largest_share": max(shares) / sum(shares),
    }


def other_messages(cloud: Cloud, fleet: SimulatedFleet) -> dict[str, float]:
    """The worker's own CPU time for a picture of 12 kB in its pieces, and for a heartbeat."""
    noise = np.random.default_rng(0).integers(0, 256, (105, 105), np.uint8)
    picture = image_file(Image.fromarray(noise), "WEBP", lossless=True)
    cases = fleet.cases[:WARM_UP]
    lots = {
        "picture_worker_ms": [
            Message(case.device.address.topic(Kind.PICTURE), piece.pack())
            for case in cases
            for piece in PicturePiece.split(case.features.case, picture)
        ],
        "heartbeat_worker_ms": [
            Message(case.device.address.topic(Kind.STATUS), made_up_heartbeat().pack())
            for case in cases
        ],
    }
    figures = {}
    with open_store(cloud.settings) as store:
        handler = MessageHandler(store, lambda *_: None)
        for name, messages in lots.items():
            started = time.process_time()
            handler.handle(messages)
            figures[name] = 1000 * (time.process_time() - started) / len(cases)
    return figures


@click.command(help=__doc__)
@json_option
@click.option(
    "--cases", "count", type=click.IntRange(1), default=3000, show_default=True, help="End to end."
)
@data_option
def main(as_json: bool, count: int, data: Path | None) -> None:
    bundle, jpegs = Bundle(), films(data)
    features = features_of(jpegs)
    models = whole_models(bundle, jpegs)
    runs = {
        f"rival_batch_{size}_studies_a_cpu_second": rival(models, size, jpegs) for size in BATCHES
    }
    found = rates(
        runs
        | {
            "studies_a_cpu_second": partial(
                ours, Diagnoser(bundle), [each.pack() for each in features]
            )
        }
    )
    figures = found | {"ratio": found["studies_a_cpu_second"] / max(found[name] for name in runs)}

    with open_real_cloud() as cloud:
        fleet, workers = SimulatedFleet(cloud, fleet_of(DEVICES), features), []
        for name in ("one_worker", "two_workers"):
            workers.append(cloud.start_and_wait("worker"))
            figures |= {
                f"{name}_{key}": value
                for key, value in end_to_end(cloud, fleet, workers, count).items()
            }
        figures |= other_messages(cloud, fleet)
    figures["cpu_of_two_over_one"] = (
        figures["two_workers_worker_ms"] / figures["one_worker_worker_ms"]
    )
    show(figures, as_json)


if __name__ == "__main__":
    main()
