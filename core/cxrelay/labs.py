"""A laboratory's result on a specimen from a case's patient."""

import datetime
from collections.abc import Iterable
from enum import StrEnum

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from cxrelay.findings import FINDINGS, TUBERCULOSIS


class LabOutcome(StrEnum):
    """The gravest first."""

    RESISTANT = "rifampicin_resistant"
    POSITIVE = "positive"
    TRACE = "trace"  # the least that an Xpert Ultra detects
    NEGATIVE = "negative"
    INVALID = "invalid"  # the test failed, and says nothing

    @property
    def is_positive(self) -> bool | None:
        return None if self is LabOutcome.INVALID else self is not LabOutcome.NEGATIVE


OUTCOME_WORDS = {
    LabOutcome.RESISTANT: "positive, rifampicin resistant",
    LabOutcome.POSITIVE: "positive",
    LabOutcome.TRACE: "trace positive",
    LabOutcome.NEGATIVE: "negative",
    LabOutcome.INVALID: "invalid",
}


class Lab(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # among its case's
    finding: str
    outcome: LabOutcome
    positive: bool | None = Field(default_factory=lambda it: it["outcome"].is_positive)
    test: str = ""
    specimen: str = ""
    date: datetime.date | None = None
    at: AwareDatetime  # when it was entered, or struck out
    struck_out: bool = Field(False, exclude_if=lambda struck_out: not struck_out)

    @property
    def finding_name(self) -> str:
        return FINDINGS.get(self.finding, self.finding)

    @property
    def words(self) -> str:
        specimen = self.specimen and f"specimen {self.specimen}"
        more = ", ".join(str(each) for each in (self.test, specimen, self.date) if each)
        said = f"{OUTCOME_WORDS[self.outcome].capitalize()} for {self.finding_name}"
        return f"{said} ({more})" if more else said


def gravest(labs: Iterable[Lab]) -> dict[str, Lab]:
    """The result that counts for each finding, tuberculosis first.

    No test is sensitive enough for its negative to cancel another's positive.
    """
    order = list(LabOutcome)
    found: dict[str, Lab] = {}
    for lab in sorted(labs, key=lambda it: (it.finding != TUBERCULOSIS, order.index(it.outcome))):
        if not lab.struck_out:
            found.setdefault(lab.finding, lab)
    return found


def positives(labs: Iterable[Lab]) -> dict[str, Lab]:
    return {finding: lab for finding, lab in gravest(labs).items() if lab.positive}
