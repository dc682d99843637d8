"""What a clinic records of a case, and how the cloud confirms it.

It goes on the `receipt` topic and is confirmed on `notice`, which every broker's rules allow.
"""

from datetime import date
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from cxrelay.protocol.notices import CaseKey, Number
from cxrelay.protocol.status import Payload

MOST_STEPS = 50
MAX_SPECIMEN, MAX_DETAIL = 40, 200


class StepKind(StrEnum):
    SPUTUM_TAKEN = "sputum_taken"
    REFERRED = "referred"
    TREATMENT_STARTED = "treatment_started"
    NOT_REACHED = "could_not_be_reached"
    ACKNOWLEDGED = "acknowledged"
    # The device records these by itself, when a film comes again. They never say what changed.
    CORRECTED = "patient_details_corrected"
    CHILD = "age_corrected_to_under_15"
    INCOMPLETE = "replaced_by_the_whole_film"

    @property
    def is_correction(self) -> bool:
        return self in (StepKind.CORRECTED, StepKind.CHILD, StepKind.INCOMPLETE)

    @property
    def is_by_hand(self) -> bool:
        return not self.is_correction and self is not StepKind.ACKNOWLEDGED

    @property
    def words(self) -> str:
        return self.replace("_", " ").capitalize()


class Step(BaseModel):
    """It never changes, but for being struck out. So two lists of steps can always be joined."""

    model_config = ConfigDict(frozen=True)

    id: Annotated[str, Field(pattern="^[0-9a-f]{8}$")]
    kind: StepKind
    at: AwareDatetime
    # A specimen's id, or the headline that was acknowledged.
    detail: Annotated[str, Field(max_length=MAX_DETAIL, pattern=r"^\P{Cc}*$")] = ""
    struck_out: bool = False


class FollowUp(Payload):
    """All that the clinic has recorded of one case. The device repeats it until it is `Filed`."""

    case: CaseKey
    edition: Number  # the highest counts
    taken_on: date | None  # by the clinic's calendar
    steps: Annotated[tuple[Step, ...], Field(max_length=2 * MOST_STEPS)] = ()
    needs_attention: bool = False  # nobody has acknowledged the latest news
    # The first release's worker takes this for the receipt of a notice that it never sent, and so
    # neither confirms it nor counts it as damage.
    number: Literal[9007199254740991] = 9007199254740991


class Filed(Payload):
    case: CaseKey
    edition: Number


class _Subject(BaseModel):
    edition: object = None


def is_of_follow_up(payload: bytes) -> bool:
    """Raises ValueError if it is no JSON object."""
    return _Subject.model_validate_json(payload).edition is not None
