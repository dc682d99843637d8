"""Cases over 20 kbit/s with a 600 ms round trip: our features, beside sending the picture.

The rival sends each film as a 224-pixel JPEG at quality 75, through the same client, broker and
window. It is charged nothing for making the JPEG or for a model, and its answer is one byte.

Meanwhile a new stem and head are rolled out to a second device, and all of a device's files to a
third, each over such a link, which is cut three times. Their rival sends the folder whole.
"""

import logging
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from pathlib import Path

import click
from PIL import Image

from benchmarks.rig.clinic import Clinic, open_clinic, open_cloud
from benchmarks.rig.figures import data_option, json_option, show
from benchmarks.rig.films import LARGE_SIDE, film, films, jpeg, large_dicom
from benchmarks.rig.servers import wait_for
from benchmarks.rig.slow_link import BITS_A_SECOND, ROUND_TRIP_S, SlowLink
from benchmarks.rig.slow_rollout import time_rollout, whole_folder_s
from cxrelay.model.bundle import HEAD, HEAD_STACKER, ON_DEVICES, OOD_REFERENCE, STEM, TABLES
from cxrelay.network.link import Link
from cxrelay.settings.schema import BrokerSettings
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.uplink.sender import WINDOW

RUNS = 3
QUIET_S = 1.0
ROLLOUTS = {
    "stem_and_head": (STEM, TABLES, HEAD, HEAD_STACKER, OOD_REFERENCE),
    "all_files": ON_DEVICES,
}


def drain(link: SlowLink) -> None:
    """Let the pictures through at full speed, as they would take minutes and are not timed."""
    link.is_slow = False
    time.sleep(QUIET_S)
    wait_for(lambda: time.monotonic() - link.busy_until > QUIET_S)
    link.is_slow = True


def one_large_film(clinic: Clinic, link: SlowLink, number: int) -> float:
    content = large_dicom(number)
    drain(link)
    name = f"large-{number}"
    clinic.drop(name, content)
    arrived = time.monotonic()
    clinic.wait_for_all([name])
    return time.monotonic() - arrived


def ours(broker_port: int, pictures: list[bytes]) -> dict[str, float]:
    link = SlowLink(broker_port)
    names = [str(number) for number in range(len(pictures))]
    with open_clinic(BrokerSettings(port=link.port)) as clinic:
        single = statistics.median(one_large_film(clinic, link, run) for run in range(RUNS))
        drain(link)
        link.cut()
        for name, content in zip(names, pictures, strict=True):
            clinic.drop(name, content)
        clinic.wait_for_all(names, final=False)
        link.mend()
        clinic.wait_for_all(names)
        figures = {"study_s": single, "backlog_s": time.monotonic() - link.connected_at}
        drain(link)
    return figures | {
        f"bytes_{way}_a_study": size / len(pictures) for way, size in link.bytes.items()
    }


def rival(broker: BrokerSettings, pictures: list[bytes]) -> dict[str, float]:
    assert broker.port
    link = SlowLink(broker.port)
    with (
        Link(broker, "rival-cloud", ["rival/picture"]) as cloud,
        Link(BrokerSettings(port=link.port), "rival-device", ["rival/answer"]) as device,
    ):

        def answered_at(pictures: list[bytes]) -> float:
            window = WINDOW[Lane.FEATURES]
            for picture in pictures[:window]:
                device.publish("rival/picture", picture)
            for number in range(len(pictures)):
                wait_for(lambda: cloud.receive(1), 0)
                cloud.publish("rival/answer", b"!")
                wait_for(lambda: device.receive(1), 0)
                if number + window < len(pictures):
                    device.publish("rival/picture", pictures[number + window])
            return time.monotonic()

        wait_for(lambda: cloud.ready.is_set() and device.ready.is_set())
        started = answered_at(pictures)
        backlog = started - link.connected_at
        single = answered_at([sorted(pictures, key=len)[len(pictures) // 2]]) - started
    size = statistics.mean(map(len, pictures))
    return {"small_jpeg_s": single, "small_jpeg_backlog_s": backlog, "small_jpeg_bytes": size}


@click.command(help=__doc__)
@json_option
@click.option("--backlog", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--to-the-end", is_flag=True, help="Time all of each rollout. It takes 40 minutes.")
@data_option
def main(as_json: bool, backlog: int, to_the_end: bool, data: Path | None) -> None:
    # The broker complains when an acknowledgement queues behind the rival's pictures.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    pictures = [jpeg(Image.open(BytesIO(each)).convert("L")) for each in films(data, backlog)]
    with open_cloud() as broker, ProcessPoolExecutor(len(ROLLOUTS)) as processes:
        assert broker.port
        figures = ours(broker.port, pictures)
        rollouts = {
            name: processes.submit(time_rollout, files, to_the_end=to_the_end)
            for name, files in ROLLOUTS.items()
        }
        figures |= rival(broker, pictures)
    for name, timed in rollouts.items():
        figures |= {f"{name}_{key}": value for key, value in timed.result().items()}
    figures["whole_folder_computed_s"] = whole_folder_s()
    figures["rollout_ratio"] = figures["whole_folder_computed_s"] / figures["stem_and_head_s"]
    for name, content in {"dicom": large_dicom(0), "full_jpeg": jpeg(film(0, LARGE_SIDE))}.items():
        figures[f"{name}_bytes"] = len(content)
        figures[f"{name}_computed_s"] = 8 * len(content) / BITS_A_SECOND + ROUND_TRIP_S
    show(figures | {"ratio": figures["small_jpeg_backlog_s"] / figures["backlog_s"]}, as_json)


if __name__ == "__main__":
    main()
