"""What was added to messages since the first release, and how it is worded for older devices.

A device's heartbeat gives the number of the vocabulary that it reads. The first release gives none,
and reads 1. It ignores a reply with a review reason that it does not know, and drops a key that it
does not know, even from a notice that it confirms. It takes any name of a finding.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cxrelay.protocol import stand_ins
from cxrelay.protocol.messages import Reply
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.status import FIRST_VOCABULARY
from cxrelay.result import NextStep, Result, Review, Verdict


@dataclass(frozen=True)
class NewReason:
    """An older device gets `nearest` in its place. The headline keeps the true words."""

    since: int
    reason: Review
    nearest: Review = Review.ABNORMAL


@dataclass(frozen=True)
class NewResultKey:
    """An older device drops it. What the clinic must do about it joins the headline."""

    since: int
    key: str
    to_do: Callable[[Result], str | None] = lambda _: None


@dataclass(frozen=True)
class NewNoticeKey:
    """An older device gets a verdict in its place, as that is all that it shows of a notice.

    `as_verdict` is also given the model's result. None leaves the clinician's verdict as it is.
    """

    since: int
    key: str
    as_verdict: Callable[[Notice, Result], Verdict | None]


@dataclass(frozen=True)
class NewVerdictKey:
    """An older device does not get it. What the clinic must do about it joins the headline."""

    since: int
    key: str
    to_do: Callable[[Verdict], str | None] = lambda _: None


type Addition = NewReason | NewResultKey | NewNoticeKey | NewVerdictKey

_TEST_SPUTUM = "test sputum"
_TO_DO = {NextStep.SPUTUM_TEST: _TEST_SPUTUM}  # a released headline implies the other steps

# One row for each. `since` is one more than that of the last release. Rows are never removed.
ADDITIONS: list[Addition] = [
    NewReason(2, Review.URGENT),
    NewReason(2, Review.LUNG_IN_DOUBT),
    NewReason(2, Review.LUNG_CUT_OFF),
    NewResultKey(2, "findings"),
    NewResultKey(2, "next_step", lambda result: _TO_DO.get(result.next_step)),
    NewResultKey(2, "profile"),
    NewVerdictKey(2, "findings"),
    NewVerdictKey(2, "keeps_sputum_test", lambda it: _TEST_SPUTUM * it.keeps_sputum_test),
    NewResultKey(2, "labs"),
    NewResultKey(2, "overridden_verdict"),
    NewNoticeKey(2, "rescored", stand_ins.for_rescored),
    NewNoticeKey(2, "labs", stand_ins.for_labs),
]


def latest() -> int:
    return max((each.since for each in ADDITIONS), default=FIRST_VOCABULARY)


def reply_for(vocabulary: int, reply: Reply) -> Reply:
    """The original travels too, as a device's first cases can overtake its heartbeat."""
    if not (result := reply.result):
        return reply
    for each in _after(vocabulary):
        if isinstance(each, NewReason) and each.reason in result.review_reasons:
            reasons = [each.nearest if old is each.reason else old for old in result.review_reasons]
            result = _for_review(result, reasons)
        elif isinstance(each, NewResultKey) and (to_do := each.to_do(reply.result)):
            if not result.needs_clinician:
                result = _for_review(result, [Review.ABNORMAL])
            result = result.model_copy(update={"headline": f"{result.headline}; {to_do}"})
    told, meant = result.model_dump(mode="json"), reply.result.model_dump(mode="json")
    if not (original := {key: value for key, value in meant.items() if value != told[key]}):
        return reply
    return reply.model_copy(update={"result": result, "original": original, "vocabulary": latest()})


def notice_for(vocabulary: int, notice: Notice, model: Result) -> Notice:
    """Its `format` is the vocabulary that it needs, so no older device can confirm it."""
    fields = {key: value for key, value in notice if key in notice.model_fields_set}
    needed, verdict = FIRST_VOCABULARY, notice.verdict
    for each in ADDITIONS:
        if not isinstance(each, NewNoticeKey):
            continue
        if not getattr(notice, each.key):
            fields.pop(each.key, None)
        elif each.since <= vocabulary:
            needed = max(needed, each.since)
        else:
            del fields[each.key]
            verdict = _over(verdict, each.as_verdict(notice, model))
    for each in ADDITIONS:
        if isinstance(each, NewVerdictKey) and verdict and each.key in verdict.model_fields_set:
            if each.since <= vocabulary:
                needed = max(needed, each.since)
            else:
                headline = "; ".join(filter(None, (verdict.headline, each.to_do(verdict))))
                kept = verdict.model_dump(exclude={each.key}, exclude_unset=True)
                verdict = Verdict(**kept | {"headline": headline})
    return type(notice)(**fields | {"format": needed, "verdict": verdict})


def knows_withheld(result: Result) -> bool:
    """Whether the cloud that gave it does. The first release would count `WITHHELD` as damage."""
    return result.findings is not None


def read_reply(payload: bytes) -> Reply:
    """Raises ValueError if this device cannot read it. A result keeps its unknown keys."""
    reply = Reply.model_validate_json(payload)
    if reply.result and reply.original and reply.vocabulary and reply.vocabulary <= latest():
        result = reply.result.model_dump() | reply.original
        return Reply.model_validate(reply.model_dump() | {"result": result})
    return reply


def read_notice(payload: bytes) -> Notice:
    """Raises ValueError if this device cannot read all of it, as a receipt confirms the whole."""
    notice = Notice.model_validate_json(payload, extra="forbid")
    if notice.format > latest():
        raise ValueError(f"the notice has format {notice.format}")
    return notice


def _after(vocabulary: int) -> list[Addition]:
    """The newest first, as it may be reworded into one that is also too new."""
    later = (each for each in ADDITIONS if each.since > vocabulary)
    return sorted(later, key=lambda each: -each.since)


def _for_review(result: Result, reasons: list[Review]) -> Result:
    changes = {"needs_review": True, "review_reasons": tuple(dict.fromkeys(reasons))}
    return result.model_copy(update=changes)


def _over(earlier: Verdict | None, later: Verdict | None) -> Verdict | None:
    """A device shows one verdict, so the one that gives way goes into the other's note."""
    if not (earlier and later):
        return later or earlier
    lines = later.note, f"{earlier.headline} ({earlier.by})", earlier.note
    return later.model_copy(update={"note": "\n".join(filter(None, lines)), "amends": True})
