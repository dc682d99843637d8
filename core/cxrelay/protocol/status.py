"""What a device says of itself, and how a worker answers a `ping`. Any dashboard can read these."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

FIRST_VOCABULARY = 1  # that of a device which names none
Count = Annotated[int, Field(ge=0, lt=2**53)]  # which a page can format


class Payload(BaseModel):
    """A message in JSON."""

    model_config = ConfigDict(frozen=True)

    format: Annotated[int, Field(ge=1, le=1)] = 1

    def pack(self) -> bytes:
        return self.model_dump_json().encode()


class Stage(StrEnum):
    """Of a rollout, on one device."""

    WAITING = "waiting"  # the device has not yet spoken of the order
    FETCHING = "fetching"
    CHECKING = "checking"
    DONE = "done"
    FAILED = "failed"  # it keeps the bundle that it had


class Progress(BaseModel):
    ID_DIGITS: ClassVar[int] = 12

    order: str  # the start of its parcel's hash
    stage: Stage
    received: Count  # bytes, of the files that the device lacks
    size: Count
    reason: str | None = None

    @property
    def percent(self) -> int:
        if not self.size:
            return 0 if self.stage in (Stage.FETCHING, Stage.FAILED) else 100
        return min(100, 100 * self.received // self.size)


class Concern(BaseModel):
    """One of `doctor`'s checks that did not pass."""

    check: str
    level: str  # `warn` or `fail`
    text: str


class Heartbeat(Payload):
    # Each is sent only when it has changed, as a poor link is paid for by the byte.
    SELDOM: ClassVar[tuple[str, ...]] = ("parcels", "rollout", "refusals", "doctor")

    state: Literal["online"] = "online"
    time: datetime  # by the device's clock, which may be wrong
    version: str
    bundle: str
    backend: str
    backlog: Count  # cases with no final result
    pictures_waiting: Count
    refused_in_24_h: Count
    free_mb: int
    faults: list[str]
    reads: Annotated[int, Field(ge=1)] = FIRST_VOCABULARY  # see `cxrelay.protocol.vocabulary`
    stem: str | None = None  # its bundle's
    profile: str | None = None  # the one that its provisional results follow
    run: str | None = None  # new at each start of the device
    beat: int = 0  # how many it has sent in this run
    parcels: dict[str, str] = {}  # by slot: see `cxrelay.protocol.parcels`
    rollout: Progress | None = None
    refusals: dict[str, Count] = {}  # those of `refused_in_24_h`, by cause
    doctor: list[Concern] = []

    def pack_after(self, last: Heartbeat | None) -> bytes:
        same = {key for key in self.SELDOM if last and getattr(self, key) == getattr(last, key)}
        return self.model_dump_json(exclude=same).encode()

    def completed_from(self, last: Heartbeat | None) -> Self:
        """With what `pack_after` left out."""
        if not last or last.run != self.run:
            return self
        left_out = (key for key in self.SELDOM if key not in self.model_fields_set)
        return self.model_copy(update={key: getattr(last, key) for key in left_out})

    def follows(self, last: Heartbeat | None) -> bool:
        """If not, either end may have been restored in between."""
        return last is not None and self.run == last.run and self.beat == last.beat + 1


class Offline(Payload):
    state: Literal["stopped", "lost"]  # `lost` is the last will, which the broker sends


Status = Annotated[Heartbeat | Offline, Field(discriminator="state")]


class Pong(Payload):
    time: AwareDatetime
    stems: list[str]


class News(Payload):
    """The cloud has stored a change that no reply announces."""

    about: Literal["cases", "fleet"]
