"""The rewording, on rows that are made up here. `tests/formats` checks the real ones."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.protocol import vocabulary
from cxrelay.protocol.messages import Reply
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.vocabulary import (
    NewNoticeKey,
    NewReason,
    NewResultKey,
    NewVerdictKey,
    notice_for,
    read_notice,
    read_reply,
    reply_for,
)
from cxrelay.result import Result, Review, Verdict

CASE = "a" * 32
CLEAR = Result(case=CASE, status="ok", headline="Clear")


class LaterNotice(Notice):
    cultures: tuple[str, ...] = ()


def verdict(headline, model_headline="Clear", note="", by="Laboratory"):
    words = {"headline": headline, "model_headline": model_headline, "note": note, "by": by}
    return Verdict(outcome="overruled", label=None, at=datetime(2026, 1, 1, tzinfo=UTC), **words)


def positive(notice, model):
    return verdict("Culture positive", model.headline) if "positive" in notice.cultures else None


@pytest.fixture(autouse=True, scope="module")
def _later_cloud():
    rows = [
        NewReason(2, Review.OUT_OF_DISTRIBUTION),
        NewReason(3, Review.DISAGREEMENT, nearest=Review.OUT_OF_DISTRIBUTION),
        NewResultKey(2, "errand", lambda result: result.errand),
        NewResultKey(2, "scores"),
        NewNoticeKey(2, "cultures", positive),
        NewVerdictKey(2, "findings"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "ADDITIONS", rows)
        yield


def reply(*reasons, errand=None, flagged=()):
    fields = {"needs_review": bool(reasons), "review_reasons": reasons, "flagged": flagged}
    result = Result(case=CASE, status="ok", headline="Words", errand=errand, scores=[1], **fields)
    return Reply(case=CASE, to="features", status="diagnosed", result=result)


@pytest.mark.parametrize(
    ("reads", "told"),
    [(1, Review.ABNORMAL), (2, Review.OUT_OF_DISTRIBUTION), (3, Review.DISAGREEMENT)],
)
def test_a_new_reason_becomes_the_nearest_that_the_device_reads(reads, told):
    result = reply_for(reads, reply(Review.CHILD, Review.DISAGREEMENT)).result
    assert (result.review_reasons, result.headline) == ((Review.CHILD, told), "Words")


def test_a_step_that_an_older_device_would_drop_is_in_the_headline_and_goes_to_review():
    result = reply_for(1, reply(errand="test sputum")).result
    assert (result.headline, result.needs_review) == ("Words; test sputum", True)
    assert result.review_reasons == (Review.ABNORMAL,)


def test_a_reply_that_needs_no_rewording_gains_no_byte():
    plain = reply(Review.CHILD, flagged=("nodule_or_mass",))
    assert reply_for(1, plain).pack() == plain.pack()


@given(
    st.lists(st.sampled_from(Review), unique=True),
    st.sampled_from([None, "test sputum"]),
    st.sampled_from([(), ("effusion",)]),
    st.integers(1, 4),
)
def test_rewording_never_lowers_urgency_and_an_up_to_date_device_undoes_it(
    reasons, errand, flagged, reads
):
    meant = reply(*reasons, errand=errand, flagged=flagged)
    told = reply_for(reads, meant)
    assert told.result.flagged == flagged
    assert told.result.needs_review >= meant.result.needs_review
    assert len(set(told.result.review_reasons)) == len(told.result.review_reasons)
    assert read_reply(told.pack()).result == read_reply(meant.pack()).result


def test_a_device_keeps_the_rewording_if_the_original_is_beyond_it():
    later = reply(Review.ABNORMAL).model_copy(
        update={"original": {"review_reasons": ["unheard_of"]}, "vocabulary": 4}
    )
    assert read_reply(later.pack()).result.review_reasons == (Review.ABNORMAL,)


def test_a_new_key_of_a_notice_reaches_an_older_device_as_a_verdict_that_keeps_the_clinicians():
    judged = verdict("No finding", note="An old scar", by="Reader")
    notice = LaterNotice(case=CASE, number=1, verdict=judged, cultures=("positive",))
    told = read_notice(notice_for(1, notice, CLEAR).pack())
    assert (told.format, told.verdict.headline) == (1, "Culture positive")
    assert told.verdict.note == "No finding (Reader)\nAn old scar"
    calm = notice.model_copy(update={"cultures": ("negative",)})
    assert read_notice(notice_for(1, calm, CLEAR).pack()).verdict == judged


@pytest.mark.parametrize(("cultures", "needs"), [(("positive",), 2), ((), 1)])
def test_a_notice_has_a_later_format_only_if_it_uses_a_later_key(cultures, needs):
    notice = notice_for(3, LaterNotice(case=CASE, number=1, cultures=cultures), CLEAR)
    sent = json.loads(notice.pack())
    assert (sent["format"], sent["verdict"], "cultures" in sent) == (needs, None, needs == 2)


@pytest.mark.parametrize("reads", [1, 2])
def test_a_new_key_of_a_verdict_goes_only_to_a_device_that_reads_it(reads):
    judged = verdict("Effusion; a mass").model_copy(update={"findings": ("effusion", "other")})
    sent = json.loads(
        notice_for(reads, LaterNotice(case=CASE, number=1, verdict=judged), CLEAR).pack()
    )
    assert (sent["format"], sent["verdict"]["headline"]) == (reads, judged.headline)
    assert judged.model_fields_set - sent["verdict"].keys() == (
        {"findings"} if reads == 1 else set()
    )
