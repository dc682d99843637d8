"""What the cloud tells a device long after its reply, and how the device confirms it."""

from typing import Annotated, Literal

from pydantic import Field

from cxrelay.protocol.status import Payload
from cxrelay.result import Verdict

CaseKey = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Number = Annotated[int, Field(gt=0, lt=2**53)]
Fault = Literal["unknown_case", "no_picture"]


class Notice(Payload):
    """All that is to be said of one case. Notices can overtake each other: the highest counts."""

    format: Annotated[int, Field(ge=1)] = 1  # the vocabulary that it needs
    case: CaseKey
    number: Number
    verdict: Verdict | None = None
    wants_picture: bool = False

    def pack(self) -> bytes:
        """Without the later keys that it does not use, as a device confirms no unknown key."""
        keys = {"format", "verdict", "wants_picture", *self.model_fields_set}
        return self.model_dump_json(include=keys).encode()


class Receipt(Payload):
    case: CaseKey
    number: Number
    fault: Fault | None = None
