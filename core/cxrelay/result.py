"""What cxrelay says about one film, in the same words on every screen and in every file."""

import json
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from cxrelay.findings import OTHER, TUBERCULOSIS
from cxrelay.labs import Lab


class Review(StrEnum):
    """Why a film needs a clinician's review, the most pressing first.

    A new one, like a new key of a result or a notice, needs a row in `cxrelay.protocol.vocabulary`.
    """

    TRIAL = "trial_bundle"
    URGENT = "urgent"
    LUNG_CUT_OFF = "lung_cut_off"
    ABNORMAL = "abnormal"
    LUNG_IN_DOUBT = "lung_in_doubt"
    SUSPECTED_BEFORE = "suspected_before"
    CHILD = "under_15"
    OUT_OF_DISTRIBUTION = "unfamiliar"
    DISAGREEMENT = "members_disagree"


REVIEW_WORDS = {
    Review.TRIAL: "untrained trial model",
    Review.URGENT: "abnormal film, urgent",
    Review.LUNG_CUT_OFF: "part of a lung is cut off",
    Review.ABNORMAL: "abnormal film",
    Review.LUNG_IN_DOUBT: "part of a lung may be missing",
    Review.SUSPECTED_BEFORE: "suspected at first",
    Review.CHILD: "patient under 15",
    Review.OUT_OF_DISTRIBUTION: "film unlike the training data",
    Review.DISAGREEMENT: "the models disagree",
}


class NextStep(StrEnum):
    """What the clinic does now. A film that is flagged or in review also goes to a clinician."""

    SPUTUM_TEST = "sputum_test"
    CLINICIAN = "clinician"
    REPEAT_FILM = "repeat_film"
    NONE = "none"

    @classmethod
    def after(
        cls, flagged: Sequence[str], reasons: Sequence[Review], *, sputum: bool = False
    ) -> NextStep:
        if Review.LUNG_CUT_OFF in reasons:
            return cls.REPEAT_FILM
        if sputum or TUBERCULOSIS in flagged:
            return cls.SPUTUM_TEST
        return cls.CLINICIAN if flagged or reasons else cls.NONE


def _implied_step(fields: dict[str, Any]) -> NextStep:
    """For a result that states none, such as one that 0.1.0 stored or sent."""
    if verdict := fields.get("verdict"):
        return NextStep(verdict.next_step)
    if fields.get("status") == "refused":
        return NextStep.REPEAT_FILM
    return NextStep.after(fields.get("flagged", ()), fields.get("review_reasons", ()))


Outcome = Literal["confirmed", "overruled", "withdrawn"]
NO_FINDING = "no finding"  # a verdict's words for a film that shows nothing
BY_LAB, BY_MODEL = "The laboratory", "The model"  # who gives a verdict that no clinician gave
_AS_READ_OUT = str.maketrans("oil", "011")


def _implied_findings(fields: dict[str, Any]) -> tuple[str, ...]:
    """For a verdict of 0.1.0, which has only a label. A bundle's normal label can have any name."""
    if fields.get("outcome") == "withdrawn" or fields.get("headline", "").endswith(NO_FINDING):
        return ()
    return (fields.get("label") or OTHER,)


class Verdict(BaseModel):
    """A clinician's conclusion on a case. It counts for more than the model's."""

    model_config = ConfigDict(frozen=True)

    outcome: Outcome
    label: str | None  # the first finding, or the normal label; None if withdrawn, or for `other`
    headline: str
    model_headline: str
    note: str
    by: str
    at: AwareDatetime
    amends: bool = False  # whether it replaces an earlier verdict
    findings: tuple[str, ...] = Field(default_factory=_implied_findings)  # all that were found
    keeps_sputum_test: bool = False  # it confirms a result that asked for one, under another name

    @property
    def next_step(self) -> NextStep:
        if self.outcome == "withdrawn":
            return NextStep.REPEAT_FILM
        return NextStep.after(self.findings, reasons=(), sputum=self.keeps_sputum_test)


class Result(BaseModel):
    # A device keeps the keys that a later cloud has added, and writes them into its result files.
    model_config = ConfigDict(frozen=True, extra="allow")

    case: str | None
    status: Literal["ok", "refused"]
    reason: str | None = None
    headline: str
    label: str | None = None
    probabilities: dict[str, float] | None = None
    abnormality: float | None = None
    findings: dict[str, float] | None = None
    flagged: tuple[str, ...] = ()
    needs_review: bool = False
    review_reasons: tuple[Review, ...] = ()
    provisional: bool = False
    previous_headline: str | None = None  # the provisional one, if the clinic saw another
    payload_bytes: int | None = None
    features_sha256: str | None = None
    bundle: str | None = None
    profile: str | None = None  # the site's
    verdict: Verdict | None = None
    overridden_verdict: Verdict | None = None  # the clinician's, where a lab result stands over it
    labs: tuple[Lab, ...] = ()
    next_step: NextStep = Field(default_factory=_implied_step)  # last, as it reads the others

    @classmethod
    def refusal(cls, reason: str, case: str | None = None) -> Self:
        return cls(case=case, status="refused", reason=reason, headline=headline(None))

    def with_verdict(self, verdict: Verdict | None) -> Self:
        """One part of `cxrelay.standing.standing`, which is the one to call."""
        if not verdict:
            return self
        changes = {"verdict": verdict, "headline": verdict.headline, "next_step": verdict.next_step}
        return self.model_copy(update=changes)

    def for_a_child(self) -> Self:
        """The model's result, as it would be had the header said that the patient is under 15."""
        if self.status != "ok" or Review.CHILD in self.review_reasons:
            return self
        reasons = tuple(it for it in Review if it in (*self.review_reasons, Review.CHILD))
        changes: dict[str, object] = {"needs_review": True, "review_reasons": reasons}
        if not self.flagged:
            changes["headline"] = headline((), reasons)
        if self.next_step is NextStep.NONE:
            changes["next_step"] = NextStep.CLINICIAN
        return self.model_copy(update=changes)

    @property
    def is_corrected(self) -> bool:
        """Whether it stands in for a result that a later copy of its film has made void."""
        return bool((self.model_extra or {}).get("corrected"))

    @property
    def clinician_verdict(self) -> Verdict | None:
        is_stand_in = self.verdict and self.verdict.by in (BY_LAB, BY_MODEL)
        return self.overridden_verdict if is_stand_in else self.verdict

    @property
    def is_withdrawn(self) -> bool:
        return self.verdict is not None and self.verdict.outcome == "withdrawn"

    @property
    def needs_clinician(self) -> bool:
        return bool(self.flagged) or self.needs_review

    @property
    def is_suspicion(self) -> bool:
        """Once a clinic has seen such a result, only a clinician can clear the case."""
        asks_for_sputum = self.next_step is NextStep.SPUTUM_TEST
        return bool(self.flagged) or asks_for_sputum or Review.URGENT in self.review_reasons

    @property
    def marked_headline(self) -> str:
        """The headline, and whether it is provisional or has changed."""
        if self.previous_headline and not self.verdict:
            return f'{self.headline} (changed from the provisional "{self.previous_headline}")'
        return f"{self.headline} (provisional)" if self.provisional else self.headline

    @property
    def review_words(self) -> str:
        return "; ".join(REVIEW_WORDS[reason] for reason in self.review_reasons)

    def json_for(self, file: str) -> str:
        """The result with its file's name, which only the device knows."""
        return json.dumps({"file": file} | self.model_dump(mode="json", exclude={"file"}))


def headline(
    suspected: Sequence[str] | None, reasons: Sequence[Review] = (), screen_for: str | None = None
) -> str:
    """`suspected` is None for a film that was not assessed. A film is never called healthy."""
    if suspected is None:
        return "Not assessed"
    if suspected:
        first, *others = suspected
        urgency = ["needs urgent review"] if Review.URGENT in reasons else []
        text = "; ".join([f"{first} suspected", *others, *urgency])
    elif reasons:
        text = f"{REVIEW_WORDS[reasons[0]]}: needs review"
    elif screen_for:
        text = f"nothing suspected; screened for {screen_for} only"
    else:
        text = "nothing suspected"
    return text[0].upper() + text[1:]


def verdict_headline(outcome: Outcome, found: Sequence[str]) -> str:
    """`found` has the screen name of each finding."""
    if outcome == "withdrawn":
        return "Withdrawn: disregard this result"
    verb = "confirms" if outcome == "confirmed" else "finds" if found else "clears the film"
    return f"Clinician {verb}: {'; '.join(found) or NO_FINDING}"


def short_code(case: str) -> str:
    """For people to read out. Two cases can share one, so a search by it can find several."""
    return f"{case[:4]}-{case[4:8]}".upper()


def key_start(typed: str) -> str | None:
    """The start of the key that a typed code gives, such as "case 7228-CF6O", or None."""
    digits = re.sub(r"^\W*(case|code)|[\W_]", "", typed.lower()).translate(_AS_READ_OUT)
    return digits if re.fullmatch("[0-9a-f]{1,32}", digits) else None
