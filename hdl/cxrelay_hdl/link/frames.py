"""What travels on a board's serial line. The design and the host both read these layouts.

A frame is its contents and their CRC-32, escaped and bounded as in SLIP (RFC 1055). A request
holds a number and then any piece of the core's commands. Its reply holds a `Receipt` and then the
core's answers. The board ignores a damaged request, and repeats its reply to a repeated one.
"""

import re
import zlib
from typing import Annotated, NamedTuple

from cxrelay_hdl.protocol import Address, Bits, Byte, Size

VERSION = 1
"""Of the design. Raise it when a format changes, here or in `protocol`."""

BAUD = 3_000_000
GREETING = 0
"""The request of this number resets the core and runs the self-test. The rest count from 1."""

REQUEST_BYTES = 4096  # number and checksum included
ANSWER_BYTES = 2048
CHECK_BYTES = 4
MAX_COMMAND_BYTES = REQUEST_BYTES - 1 - CHECK_BYTES

END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD
RESIDUE = 0xDEBB20E3
"""What a CRC-32 register holds after any message and its own checksum."""

_ESCAPES = {
    bytes([ESCAPE]): bytes([ESCAPE, ESCAPED_ESCAPE]),
    bytes([END]): bytes([ESCAPE, ESCAPED_END]),
}
_MEANINGS = {escaped: plain for plain, escaped in _ESCAPES.items()}


class Receipt(NamedTuple):
    """The header of every reply."""

    version: Byte  # these two lead in every version
    number: Byte  # the request's
    greeted: Byte  # 0 until the first greeting: the board has started afresh, and has no weights
    taken: Size  # bytes of commands that the core took; the host sends the rest again
    signature: Annotated[int, Bits(32)]  # the self-test's
    # The design's `Geometry`
    lanes: Byte
    channels: Byte
    requantisers: Byte
    feature_bytes: Annotated[int, Bits(32)]
    weight_rows: Address
    scale_rows: Size


def frame(contents: bytes) -> bytes:
    checked = contents + zlib.crc32(contents).to_bytes(CHECK_BYTES, "little")
    escaped = re.sub(b"|".join(_ESCAPES), lambda plain: _ESCAPES[plain[0]], checked)
    return bytes([END, *escaped, END])


def unframe(between_ends: bytes) -> bytes | None:
    """A frame's contents, or None if it is damaged."""
    checked = re.sub(b"|".join(_MEANINGS), lambda escaped: _MEANINGS[escaped[0]], between_ends)
    intact = len(checked) > CHECK_BYTES and zlib.crc32(checked) ^ 0xFFFFFFFF == RESIDUE
    return checked[:-CHECK_BYTES] if intact else None
