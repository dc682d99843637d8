"""What the device's benchmarks share: films, a cloud on loopback, and a real `cxrelay edge`."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import click
import pydicom
from pynetdicom import AE, AllStoragePresentationContexts, events

from benchmarks.rig.commands import CXRELAY
from benchmarks.rig.films import film, jpeg
from benchmarks.rig.servers import free_ports, wait_for
from cxrelay.settings.schema import BrokerSettings, PacsSettings, Settings
from cxrelay_cloud.store import Store, open_store
from cxrelay_cloud.worker.loop import open_worker
from cxrelay_cloud.worker.models import publish_at_start
from cxrelay_edge.results.files import result_path
from cxrelay_local.broker import embedded_broker


@contextmanager
def open_cloud() -> Iterator[BrokerSettings]:
    with embedded_broker() as broker, TemporaryDirectory() as state, working(broker, Path(state)):
        yield broker


@contextmanager
def working(broker: BrokerSettings, state: Path) -> Iterator[Store]:
    """A worker in this process."""
    with ExitStack() as stack:
        settings = Settings.model_construct(state=state)
        store = stack.enter_context(open_store(settings))
        publish_at_start(store, settings)
        worker = stack.enter_context(open_worker(broker, store, shared=False))
        stop = Event()
        stack.enter_context(ThreadPoolExecutor(1)).submit(worker.run, stop)
        stack.callback(stop.set)
        worker.link.ready.wait()
        yield store


@contextmanager
def open_pacs() -> Iterator[tuple[PacsSettings, list[events.Event]]]:
    """Where it is, and what it has been sent."""
    stored: list[events.Event] = []

    def store(event: events.Event) -> int:
        stored.append(event)
        return 0

    pacs = AE()
    pacs.supported_contexts = AllStoragePresentationContexts
    handlers: list[events.EventHandlerType] = [(events.EVT_C_STORE, store)]
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    assert server
    try:
        yield PacsSettings(host="127.0.0.1", port=server.server_address[1], ae_title="PACS"), stored
    finally:
        pacs.shutdown()


@dataclass(frozen=True)
class Clinic:
    home: Path
    process: subprocess.Popen[bytes]
    dicom_port: int
    page: str

    def drop(self, name: str, content: bytes) -> None:
        draft = self.home / "draft"
        draft.write_bytes(content)
        draft.rename(self.home / "cxrelay-inbox" / name)

    def seconds_to_results(self, contents: list[bytes], count: int) -> float:
        """By C-STORE on one association, each as another patient's, until all results are final."""
        datasets = [pydicom.dcmread(BytesIO(content)) for content in contents]
        machine = AE()
        machine.add_requested_context(
            datasets[0].SOPClassUID, datasets[0].file_meta.TransferSyntaxUID
        )
        started = time.monotonic()
        association = machine.associate("127.0.0.1", self.dicom_port)
        for number, dataset in zip(range(count), cycle(datasets)):
            dataset.PatientID, dataset.StudyInstanceUID = str(number), f"2.25.{number}"
            # The same pixels under another id would be a correction, and no new case.
            dataset.PixelData = number.to_bytes(2, "little") + dataset.PixelData[2:]
            if association.send_c_store(dataset).get("Status") != 0:
                raise click.ClickException("The device did not store an image.")
        association.release()
        results = self.home / "cxrelay-results" / "dicom"
        wait_for(lambda: len(list(results.glob("*.json"))) == count)
        self.wait_for_all([f"dicom/{path.stem}" for path in results.glob("*.json")])
        return time.monotonic() - started

    def has_result(self, name: str, *, final: bool = True) -> bool:
        with suppress(FileNotFoundError):
            result = json.loads(result_path(self.home / "cxrelay-results", name).read_bytes())
            if result["reason"]:
                raise click.ClickException(f"{name} was refused. {result['reason']}")
            return not (final and result["provisional"])
        return False

    def wait_for_all(self, names: list[str], *, final: bool = True) -> None:
        for name in names:
            wait_for(partial(self.has_result, name, final=final))

    def megabytes(self, measure: str) -> float:
        """VmRSS is the memory that the device holds now, and VmHWM the most that it has."""
        status = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return round(int(status[status.index(f"{measure}:") + 1]) * 1024 / 1e6, 1)


@contextmanager
def open_clinic(
    broker: BrokerSettings, pacs: PacsSettings | None = None, *, pictures: bool = True
) -> Iterator[Clinic]:
    """At default settings but for the backend and the ports."""
    port, page_port = free_ports(2)
    settings = {
        "DEVICE": "clinic",
        "BACKEND": "cpu",
        "BROKER": broker.model_dump_json(),
        "PICTURES": pictures,
        "DICOM__PORT": port,
        "PAGE__PORT": page_port,
    }
    if pacs:
        settings["PACS"] = pacs.model_dump_json()
    environment = os.environ | {f"CXRELAY_{key}": str(value) for key, value in settings.items()}
    command = [str(CXRELAY), "edge"]
    with (
        TemporaryDirectory() as home,
        subprocess.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            wait_for(Path(home, "cxrelay-results").exists)
            clinic = Clinic(Path(home), process, port, f"http://127.0.0.1:{page_port}/")
            clinic.drop("first", jpeg(film(10**6, 224)))
            clinic.wait_for_all(["first"])
            yield clinic
        finally:
            process.kill()
