"""A rollout to a real, enrolled device, over TLS to Mosquitto through the slow link."""

import math
import statistics
import tarfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.rig.bundles import retrained
from benchmarks.rig.clinic import Clinic, open_clinic, working
from benchmarks.rig.cloud import client_of
from benchmarks.rig.commands import run_cxrelay
from benchmarks.rig.films import film, jpeg
from benchmarks.rig.servers import Mosquitto, wait_for
from benchmarks.rig.slow_link import BITS_A_SECOND, SlowLink
from cxrelay.model.bundle import Bundle
from cxrelay.network.link import Link
from cxrelay.protocol.status import Stage
from cxrelay.protocol.topics import Kind
from cxrelay_cloud.enrolment.authority import Authority
from cxrelay_cloud.enrolment.keys import CLOUD
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.fleet.orders import Rollout
from cxrelay_edge.storage.parcels import FOLDER

CUTS, CUT_S, BETWEEN_CUTS_S = 3, 10, 10
CASES, BETWEEN_CASES_S = 6, 3.3  # out of step with the pieces
STEADY_S = 40


@dataclass
class Rig:
    state: Path
    store: Store
    link: SlowLink
    clinic: Clinic
    features: Link  # which hears each case reach the broker
    films: int = 0
    longest_queue_s: float = 0  # ahead of a case's answer, which a busy processor does not change

    def answer_s(self) -> float:
        time.sleep(BETWEEN_CASES_S)
        self.films += 1
        self.clinic.drop(name := str(self.films), jpeg(film(self.films, 224)))
        arrived = time.monotonic()
        wait_for(lambda: self.features.receive(1), 0)
        queue_s = self.link.free_at["down"] - time.monotonic()
        self.longest_queue_s = max(self.longest_queue_s, queue_s)
        self.clinic.wait_for_all([name])
        return time.monotonic() - arrived

    def received(self) -> int:
        """From the device's disk, as its heartbeats tell only now and then."""
        try:
            files = (self.clinic.home / "cxrelay-state" / FOLDER).iterdir()
            return sum(each.stat().st_size for each in files)
        except FileNotFoundError:  # a parcel has just become whole
            return self.received()

    def wait_for_a_piece(self) -> None:
        had = self.received()
        wait_for(lambda: self.received() > had)

    def ended(self) -> Rollout | None:
        rollout = devices.fleet(self.store, None)[0].rollout
        if rollout and rollout.stage is Stage.FAILED:
            raise click.ClickException(f"The rollout failed. {rollout.reason}")
        return rollout if rollout and rollout.stage is Stage.DONE else None


def time_rollout(names: Collection[str], *, to_the_end: bool) -> dict[str, float]:
    """Without `to_the_end`, the link then runs fast, and the rest is counted at the steady rate."""
    with _open_rig() as rig:
        newer, link = retrained(Bundle(), rig.state.with_name("new"), names), rig.link
        run_cxrelay("publish", newer.folder, "--state", rig.state)
        alone = statistics.median(rig.answer_s() for _ in range(CASES))
        before, started = sum(link.bytes.values()), time.monotonic()
        run_cxrelay("rollout", newer.folder, "--state", rig.state)
        rig.wait_for_a_piece()
        slowest = max(rig.answer_s() for _ in range(CASES))
        spent = -before
        for _ in range(CUTS):
            link.cut()
            time.sleep(CUT_S)
            spent += sum(link.bytes.values())
            link.mend()
            rig.wait_for_a_piece()
            time.sleep(BETWEEN_CUTS_S)
        had = rig.received()
        time.sleep(STEADY_S)
        rate = (rig.received() - had) / STEADY_S
        link.is_slow, slowly = to_the_end, math.inf if to_the_end else rig.received()
        while not (rollout := rig.ended()):
            time.sleep(0.25)
        return {
            "s": time.monotonic() - started + max(0, rollout.size - slowly) / rate,
            "fetched_bytes": rollout.size,
            "link_bytes": spent + sum(link.bytes.values()),
            "bytes_a_second": rate,
            "longest_delay_s": slowest - alone,
            "longest_queue_s": rig.longest_queue_s,
        }


def whole_folder_s() -> float:
    """Compressed with xz, at the link's full rate, with no overhead and no cut."""
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w:xz") as archive:
        archive.add(Bundle().folder, "bundle")
    return 8 * packed.tell() / BITS_A_SECOND


@contextmanager
def _open_rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        state = Path(stack.enter_context(TemporaryDirectory()), "cloud")
        authority = Authority(state / ".authority")
        authority.certify_broker(["127.0.0.1"])
        broker = stack.enter_context(Mosquitto(authority.folder))
        link = SlowLink(broker.port)
        own = client_of(authority, "local/clinic", link.port)
        clouds = client_of(authority, CLOUD, broker.port)
        broker.read_rules()
        store = stack.enter_context(working(clouds, state))
        clinic = stack.enter_context(open_clinic(own, pictures=False))
        features = stack.enter_context(Link(clouds, "timer", [Kind.FEATURES.from_any_device]))
        yield Rig(state, store, link, clinic, features)
