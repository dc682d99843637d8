"""A bundle's manifest: what its models give, which findings it names, and its thresholds."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from cxrelay.findings import COVID
from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.bundle_ids import STEM_FILES

FORMAT = 2
# The stacker of the bundle that 0.1.0 ships, and so of every copy with a site's thresholds. At an
# unseen hospital, its score for COVID-19 is no better than chance.
_FIRST_SHIPPED_STACKER = "89f54a25971f670951c8cc44304fb0bf3c6abd04771c6e7d7289ffaca699349e"


def _in_order(names: dict[str, str]) -> dict[str, str]:
    """JSON promises no order, so an editor could otherwise swap two diseases unnoticed."""
    if list(names) != sorted(names):
        raise ValueError("keep these in alphabetical order, which is that of the models")
    return names


Names = Annotated[dict[str, str], AfterValidator(_in_order)]  # each key with its name on screens
# Whether it was adapted to one site, or had only a trial's few steps of training.
Purpose = Literal["general", "site", "trial"]
Share = Annotated[float, Field(ge=0, le=1)]


class Outputs(NamedTuple):
    """What a network gives, in order: its labels, its findings, and last abnormality."""

    labels: list[str]
    normal: str | None
    findings: list[str]  # if there are none, the labels but `normal` serve as findings

    @property
    def scored(self) -> list[str]:
        """Every finding that gets a score."""
        return self.findings or [label for label in self.labels if label != self.normal]


class Thresholds(BaseModel):
    """A score at or over its threshold counts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    abnormality: Share
    findings: dict[str, Share]  # flags a named finding, on a film that is abnormal
    high: dict[str, Share] = {}  # makes a film abnormal, whether or not the finding is named
    sputum: Share | None = None  # on tuberculosis; with none, every abnormal film gets a test
    screen_for: Literal["tuberculosis"] | None = None  # a site's choice to let other disease pass


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT
    purpose: Purpose = "general"
    labels: Names
    normal: str  # the one label that is not a finding
    findings: Names
    independent_findings: bool  # or else a finding's score is its label's probability
    named: tuple[str, ...]  # the findings that a result may flag
    preprocessing: Preprocessing
    feature_shape: tuple[int, int, int]
    members: tuple[str, ...]
    thresholds: Thresholds
    head_thresholds: Thresholds
    sha256: dict[str, str]

    @property
    def outputs(self) -> Outputs:
        findings = list(self.findings) if self.independent_findings else []
        return Outputs(list(self.labels), self.normal, findings)

    @property
    def screen_names(self) -> dict[str, str]:
        return self.labels | self.findings

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """Format 1 has labels and no findings, so its labels of disease become the findings."""
        if float(stored.get("format", FORMAT)) != 1:
            return stored
        labels, hashes = dict(stored.get("labels", {})), dict(stored.get("sha256", {}))
        findings = {key: name for key, name in labels.items() if key != stored.get("normal")}
        unnamed = [COVID] if _FIRST_SHIPPED_STACKER in hashes.values() else []
        named = [key for key in findings if key not in unnamed]
        added = {"findings": findings, "independent_findings": False, "named": named}
        if later := sorted(added.keys() & stored.keys()):
            raise ValueError(f"format 1 has no `{later[0]}`")
        return stored | added | {"format": FORMAT}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.normal not in self.labels:
            raise ValueError("`normal` is one of the `labels`")
        if list(self.findings) != self.outputs.scored:
            raise ValueError("the `findings` are not independent, so they are the other `labels`")
        for each in (self.thresholds, self.head_thresholds):
            if each.findings.keys() != self.findings.keys():
                raise ValueError(f"these need their two thresholds: {', '.join(self.findings)}")
            if unknown := {*each.high, *self.named} - self.findings.keys():
                raise ValueError(f"{min(unknown)!r} is not one of the `findings`")
        if not set(STEM_FILES) <= self.sha256.keys():
            raise ValueError(f"`sha256` lacks one of {', '.join(STEM_FILES)}")
        return self
