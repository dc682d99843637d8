"""What a device says of itself, and how a worker answers a `ping`. Any dashboard can read these."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

FIRST_VOCABULARY = 1  # that of a device which names none


class Payload(BaseModel):
    """A message in JSON."""

    model_config = ConfigDict(frozen=True)

    format: Annotated[int, Field(ge=1, le=1)] = 1

    def pack(self) -> bytes:
        return self.model_dump_json().encode()


class Heartbeat(Payload):
    state: Literal["online"] = "online"
    time: datetime  # by the device's clock, which may be wrong
    version: str
    bundle: str
    backend: str
    backlog: int  # cases with no final result
    pictures_waiting: int
    refused_in_24_h: int
    free_mb: int
    faults: list[str]
    reads: Annotated[int, Field(ge=1)] = FIRST_VOCABULARY  # see `cxrelay.protocol.vocabulary`
    stem: str | None = None  # its bundle's
    profile: str | None = None  # the one that its provisional results follow
    parcels: dict[str, str] = {}  # by slot: see `cxrelay.protocol.parcels`
    run: str | None = None  # new at each start of the device
    beat: int = 0  # how many it has sent in this run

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
