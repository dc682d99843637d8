import contextlib
import json
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cxrelay.errors import RefusedError, TooNewError
from cxrelay.imaging.framing import Box
from cxrelay.protocol.messages import Features, PicturePiece, Reply, named_case
from cxrelay.result import Result
from tests.messages import with_flag

CASE = "00112233445566778899aabbccddeeff"
FEATURES = Features(CASE, b"stem-id!", Box(0, 0.2, 0.8, 1), b"coded", under_15=True)


def test_features_keep_their_documented_layout():
    payload = FEATURES.pack()
    assert (
        payload[:-4] == bytes.fromhex(f"01{CASE}") + b"stem-id!\0\0\x33\x33\xcc\xcc\xff\xff\1coded"
    )
    assert Features.unpack(payload) == FEATURES


@given(st.integers(0, 8 * len(FEATURES.pack()) - 1))
def test_any_flipped_bit_is_caught(bit):
    payload = bytearray(FEATURES.pack())
    payload[bit // 8] ^= 1 << bit % 8
    with pytest.raises(RefusedError):
        Features.unpack(bytes(payload))


@given(st.sampled_from([Features, PicturePiece]), st.binary(max_size=80))
def test_bytes_at_random_are_refused(kind, junk):
    with pytest.raises(RefusedError):
        kind.unpack(b"\x01" + junk)


@given(st.sampled_from([Features, PicturePiece]), st.binary(max_size=80))
def test_any_bytes_under_a_right_checksum_give_the_message_that_they_spell_or_a_refusal(kind, junk):
    payload = (opening := b"\x01" + bytes(16) + junk) + zlib.crc32(opening).to_bytes(4)
    with contextlib.suppress(RefusedError):
        assert kind.unpack(payload).pack() == payload


REPLY = Reply(
    case=CASE, to="features", status="diagnosed", result=Result.refusal("no", CASE), heat_map=[[1]]
)
VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=4)


@given(st.dictionaries(st.sampled_from(list(Reply.model_fields)), VALUES, max_size=2))
def test_any_reply_is_whole_or_a_named_error(changes):
    with contextlib.suppress(ValidationError):
        reply = Reply.model_validate_json(json.dumps(REPLY.model_dump() | changes))
        assert reply.result.case == reply.case
        assert reply.heat_map is None or np.array(reply.heat_map).min(axis=1).size


@pytest.mark.parametrize(
    ("payload", "cause"),
    [(b"\x09" + FEATURES.pack()[1:17], "format 9"), (with_flag(FEATURES), "flag")],
)
def test_a_later_message_is_told_from_a_damaged_one_and_still_names_its_case(payload, cause):
    with pytest.raises(TooNewError, match=cause):
        Features.unpack(payload)
    assert named_case(payload) == CASE


@given(st.integers(1, 12_000))
def test_a_pictures_pieces_join_up_again(size):
    picture = (bytes(range(251)) * 48)[:size]
    pieces = [PicturePiece.unpack(piece.pack()) for piece in PicturePiece.split(CASE, picture)]
    assert b"".join(piece.content for piece in pieces) == picture
    assert [(piece.number, piece.count) for piece in pieces] == [
        (n, len(pieces)) for n in range(len(pieces))
    ]


def test_a_reply_cannot_carry_another_cases_result():
    with pytest.raises(ValueError, match="another case"):
        Reply(case=CASE, to="features", status="diagnosed", result=Result.refusal("no", "ff" * 16))
