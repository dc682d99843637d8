"""The host's parser for the serial line: any bytes give a reply, nothing, or a named error."""

from hypothesis import given
from hypothesis import strategies as st

from cxrelay.errors import BoardError
from cxrelay_hdl.link.frames import END, ESCAPE, ESCAPED_END, VERSION, Receipt, frame, unframe
from cxrelay_hdl.link.serial_link import MAX_FRAME_BYTES, ReplyParser
from cxrelay_hdl.protocol import pack, size_of

RECEIPT = Receipt(VERSION, 7, 1, 300, 0xC0DBC0DB, 8, 16, 6, 1 << 18, 1024, 512)
awkward = st.sampled_from([END, ESCAPE, ESCAPED_END, ESCAPED_END + 1, VERSION]) | st.integers(
    0, 255
)
any_bytes = st.lists(awkward, max_size=80).map(bytes)


@given(any_bytes.filter(bool), st.data())
def test_a_frame_comes_back_whole_or_not_at_all(contents, data):
    inside = frame(contents)[1:-1]
    assert END not in inside
    assert unframe(inside) == contents
    at = data.draw(st.integers(0, len(inside) - 1))
    damaged = inside[:at] + data.draw(st.binary(max_size=1)) + inside[at + 1 :]
    assert unframe(damaged) in (None, contents)


@given(st.lists(any_bytes | any_bytes.map(frame), max_size=6))
def test_any_bytes_give_replies_or_a_named_error(pieces):
    replies = ReplyParser()
    try:
        outcome = [reply for piece in pieces for reply in replies(piece)]
    except BoardError as error:
        outcome = str(error)
    assert "version" in outcome or all(
        receipt.version == VERSION and len(pack(receipt)) == size_of(Receipt)
        for receipt, _ in outcome
    )


@given(any_bytes, any_bytes, st.integers(1, 40))
def test_a_reply_is_found_after_noise_however_the_line_cuts_it_up(noise, answers, cut):
    heard, replies = noise + frame(pack(RECEIPT) + answers), ReplyParser()
    pieces = [heard[at : at + cut] for at in range(0, len(heard), cut)]
    assert [reply for piece in pieces for reply in replies(piece)] == [(RECEIPT, answers)]


def test_a_port_that_never_ends_a_frame_costs_no_memory():
    replies = ReplyParser()
    assert not [reply for _ in range(100) for reply in replies(bytes(5000))]
    assert len(replies._pending) == MAX_FRAME_BYTES
