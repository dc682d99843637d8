"""What a simulated device needs for a rollout: the real fetcher and order checks, and heartbeats.

Its bundles are a stand-in, which checks that the files are the bundle's and runs no network.
"""

import time
from functools import partial
from pathlib import Path

from benchmarks.rig.seed import made_up_heartbeat
from benchmarks.rig.simulated_fleet import Device
from cxrelay.errors import CxrelayError
from cxrelay.protocol.parcels import parcel_id
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Kind
from cxrelay.settings.schema import Settings
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.uplink.fetcher import Fetcher
from cxrelay_edge.uplink.heartbeat import HEARTBEAT_S
from cxrelay_edge.uplink.rollout import Rollout
from cxrelay_edge.uplink.signers import signers

STEP_S = 2.0
BEAT = made_up_heartbeat().model_copy(update={"run": "simulated"})


class StandInBundles:
    def __init__(self, shipped: dict[str, bytes], expected: dict[str, bytes]) -> None:
        self.installed = 0
        self._files = {parcel_id(content): content for content in shipped.values()}
        self._expected = expected

    def check_free(self) -> None:
        pass

    def files(self) -> dict[str, bytes]:
        return self._files.copy()

    def install(self, files: dict[str, bytes]) -> None:
        if files != self._expected:
            raise CxrelayError("These are not the bundle's files.")
        self.installed += 1

    def leave(self, bundle: str) -> None:
        raise CxrelayError("A simulated device keeps no earlier bundle.")


class Updater:
    def __init__(self, device: Device, state: Path, signer: Path, bundles: StandInBundles) -> None:
        self._device, self._parcels = device, Parcels(state)
        keys = partial(signers, Settings.model_construct(signer=signer))
        self._rollout = Rollout(state, device.address, keys, self._parcels, bundles)
        self._last: Heartbeat | None = None
        self._told: object = None
        self._beats, self._beat_at, self._step_at = 0, 0.0, 0.0
        ask = partial(device.publish, device.address.topic(Kind.RECEIPT))
        fetcher = Fetcher(self._parcels, ask, lambda: self._rollout.lacking)
        device.take_notices(fetcher, self._tell_all_again)

    def step(self) -> None:
        if (now := time.monotonic()) < self._step_at or not self._device.is_ready:
            return
        self._step_at = now + STEP_S
        self._rollout.step()
        self._device.send_due(always=True)
        progress = self._rollout.progress
        condition = self._device.connections, progress and progress.stage
        if condition != self._told or now > self._beat_at:
            self._told, self._beat_at, self._beats = condition, now + HEARTBEAT_S, self._beats + 1
            news = {"beat": self._beats, "parcels": self._parcels.held, "rollout": progress}
            beat = BEAT.model_copy(update=news)
            topic = self._device.address.topic(Kind.STATUS)
            self._device.publish(topic, beat.pack_after(self._last))
            self._last = beat

    def _tell_all_again(self) -> None:
        self._last = None
