"""The device's end of a rollout: it checks an order, has its files fetched, and carries it out."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from pydantic import BaseModel, ValidationError

from cxrelay.errors import BoardError, CxrelayError
from cxrelay.model.bundle import MANIFEST, ON_DEVICES
from cxrelay.protocol.orders import BundleFile, Order
from cxrelay.protocol.parcels import Slot, parcel_id
from cxrelay.protocol.status import Progress, Stage
from cxrelay.protocol.topics import Address
from cxrelay.runtime.files import write_durably
from cxrelay_edge.analysis import installed
from cxrelay_edge.storage.parcels import Parcels

log = logging.getLogger(__name__)

MOST_DAMAGED = 3  # and then a file is given up, as each try is paid for
MOST_CRASHES = 3
NO_KEY = (
    "This device knows no authority, so it can trust no order. Copy the authority's ca.pem to it, "
    "name that in the `signer` setting, and restart it."
)


class Bundles(Protocol):
    """What an order acts on: `RunningBundle`, or a benchmark's stand-in."""

    def check_free(self) -> None: ...
    def files(self) -> dict[str, bytes]: ...
    def install(self, files: dict[str, bytes]) -> None: ...
    def leave(self, bundle: str) -> None: ...


class Record(BaseModel):
    """The last order that the device accepted, and what came of it."""

    number: int = 0
    stage: Stage = Stage.DONE
    reason: str | None = None
    attempts: int = 0  # to change over, which a bundle can end by crashing the process


class Rollout:
    """Call `step` from one thread. Others may read `progress` and `lacking`."""

    def __init__(
        self,
        state: Path,
        address: Address,
        keys: Callable[[], Sequence[EllipticCurvePublicKey]],
        parcels: Parcels,
        bundles: Bundles,
    ) -> None:
        self.progress: Progress | None = None
        self.lacking: tuple[BundleFile, ...] = ()
        self._address, self._keys, self._parcels, self._bundles = address, keys, parcels, bundles
        self._path = state / installed.FOLDER / "order.json"
        self._record = Record()
        self._parcel = parcel_id(b"")
        self._order: Order | None = None  # while it is being carried out

    def step(self) -> None:
        if self._parcels.held[Slot.ORDER] != self._parcel:
            self._take(self._parcels.read(Slot.ORDER))
        if not self._order:
            return
        damaged = [it for it in self.lacking if self._parcels.damaged[it.parcel] >= MOST_DAMAGED]
        if damaged:
            self._end(f"{damaged[0].slot} arrived damaged or altered {MOST_DAMAGED} times.")
        elif all(map(self._parcels.holds, self.lacking)):
            self._change_over(self._order)
        else:
            self._tell(Stage.FETCHING)

    def _take(self, parcel: bytes) -> None:
        self._order, self.lacking, self.progress, refusal = None, (), None, None
        try:
            order = self._accepted(parcel) if parcel else None
        except CxrelayError as error:
            log.error("Refused an order to change the bundle. %s", error)
            order, refusal = None, str(error)
        if order and self._record.stage is Stage.FETCHING:
            have = self._bundles.files()
            self._parcels.damaged.clear()
            self._order = order
            self.lacking = tuple(each for each in _used(order) if each.sha256 not in have)
        self._parcel = parcel_id(parcel)
        if refusal:
            self._tell(Stage.FAILED, refusal)
        elif order:
            self._tell(self._record.stage, self._record.reason)

    def _accepted(self, parcel: bytes) -> Order:
        if not (keys := self._keys()):
            raise CxrelayError(NO_KEY)
        order, self._record = Order.verified(parcel, keys), self._read_record()
        if not order.is_for(self._address):
            raise CxrelayError("The order is for another site or device.")
        if order.number < self._record.number:
            raise CxrelayError(
                "The order is older than one that this device has had. If the cloud was restored, "
                "run `cxrelay rollout` again."
            )
        self._bundles.check_free()
        if order.number > self._record.number:
            self._write(Record(number=order.number, stage=Stage.FETCHING))
        return order

    def _change_over(self, order: Order) -> None:
        before = self._record
        if before.attempts >= MOST_CRASHES:
            self._end(f"Checking the bundle stopped the device {before.attempts} times.")
            return
        self._tell(Stage.CHECKING)
        self._write(before.model_copy(update={"attempts": before.attempts + 1}))
        try:
            if order.is_rollback:
                self._bundles.leave(order.bundle)
            else:
                self._bundles.install(self._files_of(order))
        except BoardError, OSError:  # no fault of the bundle's, so it is tried again
            self._write(before)
            raise
        except CxrelayError as error:
            self._end(str(error))
        else:
            self._end(None)

    def _files_of(self, order: Order) -> dict[str, bytes]:
        have = self._bundles.files()
        have |= {it.sha256: it.unpacked(self._parcels.read(it.slot)) for it in self.lacking}
        if lost := [each.slot for each in _used(order) if each.sha256 not in have]:
            raise CxrelayError(f"The device has lost its {lost[0]}. Run `cxrelay rollout` again.")
        return {each.slot: have[each.sha256] for each in _used(order)}

    def _end(self, fault: str | None) -> None:
        """After a fault the files stay, so that the same bundle need not be fetched again."""
        stage = Stage.FAILED if fault else Stage.DONE
        self._write(Record(number=self._record.number, stage=stage, reason=fault))
        self._tell(stage, fault)
        fetched, self._order, self.lacking = self.lacking, None, ()
        if fault:
            log.error("The device keeps its bundle. %s", fault)
        for each in () if fault else fetched:
            self._parcels.clear(each.slot)

    def _tell(self, stage: Stage, reason: str | None = None) -> None:
        self.progress = Progress(
            order=self._parcel[: Progress.ID_DIGITS],
            stage=stage,
            received=sum(map(self._parcels.received, self.lacking)),
            size=sum(each.size for each in self.lacking),
            reason=reason,
        )

    def _read_record(self) -> Record:
        try:
            return Record.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return Record()
        except ValidationError:
            raise CxrelayError(f"{self._path} is damaged. Delete it, and restart.") from None

    def _write(self, record: Record) -> None:
        write_durably(self._path, record.model_dump_json().encode())
        self._record = record


def _used(order: Order) -> list[BundleFile]:
    return [each for each in order.files if each.slot in (*ON_DEVICES, MANIFEST)]
