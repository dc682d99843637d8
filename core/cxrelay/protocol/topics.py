"""MQTT topics: `cxrelay/v1/<site>/<device>/<kind>`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self
from urllib.parse import unquote

ROOT = "cxrelay/v1"
# Two names and a six-letter suffix fit AWS IoT Core's 128 bytes for a client id.
MAX_NAME_BYTES = 60
_ESCAPES = str.maketrans({special: f"%{ord(special):02X}" for special in "%/+#"})


class Kind(StrEnum):
    FEATURES = "features"
    PICTURE = "picture"
    SHARP = "sharp"  # the picture that a clinician asks for
    REPLY = "reply"
    NOTICE = "notice"
    RECEIPT = "receipt"
    STATUS = "status"
    PING = "ping"
    PONG = "pong"
    NEWS = "news"  # for dashboards

    @property
    def from_any_device(self) -> str:
        return f"{ROOT}/+/+/{self}"


FROM_DEVICES = (Kind.FEATURES, Kind.PICTURE, Kind.SHARP, Kind.RECEIPT, Kind.STATUS, Kind.PING)
TO_DEVICES = (Kind.REPLY, Kind.NOTICE, Kind.PONG)


def check_name(name: str) -> str:
    if odd := next((each for each in name if not each.isprintable()), None):
        raise ValueError(f"a name is plain text, and this holds the invisible U+{ord(odd):04X}")
    if not 0 < (size := len(name.translate(_ESCAPES).encode())) <= MAX_NAME_BYTES:
        raise ValueError(
            f"a name takes 1 to {MAX_NAME_BYTES} bytes in UTF-8, and this takes {size}"
        )
    return name


@dataclass(frozen=True, order=True)
class Address:
    """One device at one site. Whatever their names hold, each is one level of a topic."""

    site: str
    device: str

    def __str__(self) -> str:
        return f"{self.site.translate(_ESCAPES)}/{self.device.translate(_ESCAPES)}"

    def topic(self, kind: Kind) -> str:
        return f"{ROOT}/{self}/{kind}"

    @classmethod
    def parse(cls, topic: str) -> tuple[Self, Kind]:
        *_, site, device, kind = topic.split("/")
        address = cls(check_name(unquote(site)), check_name(unquote(device)))
        # Otherwise two spellings of a name would let one device speak as another.
        if address.topic(Kind(kind)) != topic:
            raise ValueError("the names in the topic are not escaped as cxrelay escapes them")
        return address, Kind(kind)


class Identity(NamedTuple):
    """Which case. A key is one only among its own device's."""

    address: Address
    key: str
