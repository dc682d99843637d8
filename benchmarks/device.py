"""The device's time and memory on `cpu`: large DICOM files, and a long backlog. It has no rival."""

import statistics
import time
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pydicom
from PIL import Image
from pydicom import uid

from benchmarks.rig.clinic import open_clinic, open_cloud, open_pacs
from benchmarks.rig.figures import json_option, show
from benchmarks.rig.films import film, jpeg, large_dicom
from benchmarks.rig.servers import wait_for
from benchmarks.rig.slow_link import SlowLink
from cxrelay.imaging.image_file import image_file
from cxrelay.model.bundle import Bundle
from cxrelay.runtime.allocator import return_freed_memory
from cxrelay.settings.schema import BrokerSettings
from cxrelay_edge.analysis.analyser import Analyser, Analysis
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_edge.capture.folder import Arrival

LARGE_FILMS = 7
LARGEST_SIDE = 8000
SYNTAXES = {"dicom": uid.ExplicitVRLittleEndian, "deflated": uid.DeflatedExplicitVRLittleEndian}


def seconds_a_large_film(contents: list[bytes]) -> float:
    """From the file to its message, its provisional result and its picture."""
    times = []
    return_freed_memory()  # as `cxrelay edge` does
    with TemporaryDirectory() as home, open_encoder(Bundle(), "cpu") as encoder:
        analyse = Analyser(encoder, b"", Path(home))
        path = Path(home, "film")
        for content in contents:
            path.write_bytes(content)
            started = time.perf_counter()
            _, analysis = analyse(Arrival(path, path.name, None, 0))
            times.append(time.perf_counter() - started)
            assert isinstance(analysis, Analysis)
    return statistics.median(times)


def largest_films() -> Iterator[tuple[str, bytes]]:
    dataset = pydicom.dcmread(BytesIO(large_dicom(0)))
    deep = Image.fromarray(dataset.pixel_array).resize((LARGEST_SIDE,) * 2)
    dataset.Rows = dataset.Columns = LARGEST_SIDE
    dataset.PixelData = deep.tobytes()
    for kind, syntax in SYNTAXES.items():
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(file := BytesIO())
        yield kind, file.getvalue()
    yield "png", image_file(deep, "PNG", compress_level=1)
    yield "jpeg", image_file(film(0, 224).resize(deep.size).convert("RGB"), "JPEG")


@click.command(help=__doc__)
@json_option
@click.option("--backlog", type=click.IntRange(2), default=1000, show_default=True)
def main(as_json: bool, backlog: int) -> None:
    large = [large_dicom(number) for number in range(LARGE_FILMS)]
    figures = {"large_dicom_s": seconds_a_large_film(large)}
    with open_cloud() as broker:
        assert broker.port
        link = SlowLink(broker.port)
        link.is_slow = False
        with open_clinic(BrokerSettings(port=link.port)) as clinic:
            figures["idle_mb"] = clinic.megabytes("VmRSS")
            link.cut()
            names = [f"{number:06}" for number in range(backlog)]
            for number, name in enumerate(names):
                clinic.drop(name, jpeg(film(number, 224)))
            clinic.wait_for_all(names, final=False)
            figures["backlog_waiting_mb"] = clinic.megabytes("VmRSS")
            link.mend()
            link.is_slow = False
            for stage, part in (("half", names[: backlog // 2]), ("all", names)):
                clinic.wait_for_all(part)
                figures[f"backlog_{stage}_answered_mb"] = clinic.megabytes("VmRSS")
            figures["drain_s"] = time.monotonic() - link.connected_at

            in_a_row = clinic.seconds_to_results(large, LARGE_FILMS)
            figures["large_dicom_by_c_store_s"] = in_a_row / LARGE_FILMS
            figures["peak_mb"] = clinic.megabytes("VmHWM")
        with open_pacs() as (pacs, stored), open_clinic(broker, pacs) as clinic:
            clinic.seconds_to_results(large, LARGE_FILMS)
            wait_for(lambda: len(stored) >= 2 * LARGE_FILMS)  # a report and a heat map each
            figures["peak_with_pacs_mb"] = clinic.megabytes("VmHWM")
        for kind, content in largest_films():
            with open_clinic(broker) as clinic:
                clinic.drop(kind, content)
                clinic.wait_for_all([kind])
                figures[f"peak_64_megapixel_{kind}_mb"] = clinic.megabytes("VmHWM")
    show(figures, as_json)


if __name__ == "__main__":
    main()
