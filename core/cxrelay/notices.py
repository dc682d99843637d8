"""What the cloud tells a device long after its reply, and how the device confirms it."""

from typing import Annotated, Literal

from pydantic import Field

from cxrelay.result import Verdict
from cxrelay.status import Payload

CaseKey = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Number = Annotated[int, Field(gt=0, lt=2**53)]
Fault = Literal["unknown_case", "no_picture"]


class Notice(Payload):
    """All that is to be said of one case. Notices can overtake each other: the highest counts."""

    case: CaseKey
    number: Number
    verdict: Verdict | None = None
    wants_picture: bool = False


class Receipt(Payload):
    case: CaseKey
    number: Number
    fault: Fault | None = None
