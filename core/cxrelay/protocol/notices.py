"""What the cloud tells a device long after its reply, and how the device confirms it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cxrelay.labs import Lab
from cxrelay.protocol.status import Payload
from cxrelay.result import Result, Verdict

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
    labs: tuple[Lab, ...] = ()  # with those that are struck out
    rescored: Result | None = None  # the model's later result, if it is more urgent

    def pack(self) -> bytes:
        """Leaves out the newer keys that are not set, as a device confirms no unknown key."""
        keys: dict[str, Any] = dict.fromkeys(
            ("format", "wants_picture", *self.model_fields_set), True
        )
        keys["verdict"] = {"amends", *self.verdict.model_fields_set} if self.verdict else True
        return self.model_dump_json(include=keys).encode()


class Receipt(Payload):
    case: CaseKey
    number: Number
    # The clinic is shown only the case's code, as the device no longer has the patient's name.
    nameless: bool = Field(False, exclude_if=lambda nameless: not nameless)
    fault: Fault | None = None
    # With `no_picture`: writing may still show. A key, as the first release takes no other fault.
    withheld: bool = Field(False, exclude_if=lambda withheld: not withheld)
