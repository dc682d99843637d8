import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.errors import RefusedError
from cxrelay.framing import Box
from cxrelay.messages import Features, PicturePiece, Reply, named_case
from cxrelay.result import Result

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


def test_a_later_format_is_refused_by_number_and_still_names_its_case():
    payload = b"\x02" + FEATURES.pack()[1:]
    with pytest.raises(RefusedError, match="format 2"):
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
