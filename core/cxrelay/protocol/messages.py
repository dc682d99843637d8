"""What crosses the link: features and pieces of pictures up, a reply to each one down.

A binary message is its format (1 byte), its case (16), a body, and a CRC-32 of all that.
Numbers are big-endian. Every later format opens with the same 17 bytes.
"""

import struct
import zlib
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from cxrelay.errors import RefusedError, TooNewError
from cxrelay.imaging.framing import Box, Coverage
from cxrelay.protocol.topics import Kind
from cxrelay.result import Result

FORMAT = 1
MAX_MESSAGE_BYTES = 64_000  # ten times what the costliest 14 x 14 x 16 features take
PIECE_BYTES = 2_000  # under a second at 20 kbit/s, so a new case never waits long behind one
MAX_PIECES = 30
WITHHELD = b""  # sent in place of a picture on which writing may still show

_OPENING = struct.Struct(">B16s")
_CHECKSUM = struct.Struct(">I")
_FEATURES = struct.Struct(">8s4HB")
_PIECE = struct.Struct(">BB")
_BOX_STEPS = 0xFFFF
_UNDER_15, _SUSPECTED_BEFORE = 1, 2  # flags
_COVERAGE = {Coverage.WHOLE: 0, Coverage.IN_DOUBT: 4, Coverage.CUT_OFF: 8}
KNOWN_FLAGS = _UNDER_15 | _SUSPECTED_BEFORE | sum(_COVERAGE.values())
# How the first release's worker refuses what it should hold.
_REFUSED_AS_TOO_NEW = ("The message has format ", "The message sets a flag ")


@dataclass(frozen=True)
class Features:
    case: str
    stem: bytes  # the bundle's `stem_id`
    box: Box  # where the frame lies on the film
    coded: bytes
    under_15: bool = False
    suspected_before: bool = False  # by a provisional result that the clinic has seen
    coverage: Coverage = Coverage.WHOLE

    def pack(self) -> bytes:
        edges = (round(edge * _BOX_STEPS) for edge in self.box)
        flags = _UNDER_15 * self.under_15 | _SUSPECTED_BEFORE * self.suspected_before
        flags |= _COVERAGE[self.coverage]
        return _seal(self.case, _FEATURES.pack(self.stem, *edges, flags) + self.coded)

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        case, body = _unseal(payload, _FEATURES)
        stem, *edges, flags = _FEATURES.unpack_from(body)
        if flags & ~KNOWN_FLAGS:
            raise TooNewError("The message sets a flag that this cxrelay does not know.")
        box = Box(*(edge / _BOX_STEPS for edge in edges))
        if box.left >= box.right or box.top >= box.bottom:
            raise RefusedError("The message's crop rectangle is empty.")
        return cls(
            case,
            stem,
            box,
            body[_FEATURES.size :],
            bool(flags & _UNDER_15),
            bool(flags & _SUSPECTED_BEFORE),
            max(each for each, flag in _COVERAGE.items() if flags & flag == flag),
        )


@dataclass(frozen=True)
class PicturePiece:
    case: str
    number: int  # from 0
    count: int
    content: bytes

    @classmethod
    def split(cls, case: str, picture: bytes) -> list[Self]:
        parts = [picture[at : at + PIECE_BYTES] for at in range(0, len(picture), PIECE_BYTES)]
        parts = parts or [WITHHELD]
        return [cls(case, number, len(parts), part) for number, part in enumerate(parts)]

    def pack(self) -> bytes:
        return _seal(self.case, _PIECE.pack(self.number, self.count) + self.content)

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        case, body = _unseal(payload, _PIECE)
        piece = cls(case, body[0], body[1], body[_PIECE.size :])
        if not piece.number < piece.count <= MAX_PIECES or len(piece.content) > PIECE_BYTES:
            raise RefusedError(f"A picture is at most {MAX_PIECES} pieces of {PIECE_BYTES} bytes.")
        return piece


class Reply(BaseModel):
    """The receipt for one message. The device keeps the message until it has one."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    case: str
    to: Kind  # features, picture or sharp
    status: Literal["diagnosed", "stored", "held", "refused"]
    reason: str | None = None
    result: Result | None = None  # with "diagnosed"
    heat_map: list[list[int]] | None = None  # with "diagnosed": rows, in percent
    piece: int | None = None  # with "stored"
    # With a result that is reworded for an older device: the keys that changed, as they were, and
    # the vocabulary that they need.
    original: dict[str, Any] | None = None
    vocabulary: int | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.status == "diagnosed") != (self.result is not None):
            raise ValueError("a result comes with the status `diagnosed`, and only with it")
        if self.result and self.result.case != self.case:
            raise ValueError("the result is another case's")
        if self.result and self.result.provisional:
            raise ValueError("only a device gives provisional results")
        if self.heat_map is not None and not (
            all(self.heat_map) and len(set(map(len, self.heat_map))) == 1
        ):
            raise ValueError("a heat map's rows are all one length")
        return self

    @property
    def is_too_new_for_cloud(self) -> bool:
        """Whether a worker refused the message only because a later cxrelay wrote it."""
        return self.status == "refused" and (self.reason or "").startswith(_REFUSED_AS_TOO_NEW)

    def pack(self) -> bytes:
        later = {"result": {"labs"}}  # they come in notices
        return self.model_dump_json(exclude_none=True, exclude=later).encode()


def named_case(payload: bytes) -> str | None:
    """The case that a message names, even if the rest of it is malformed."""
    if len(payload) < _OPENING.size:
        return None
    return payload[1 : _OPENING.size].hex()


def _seal(case: str, body: bytes) -> bytes:
    message = _OPENING.pack(FORMAT, bytes.fromhex(case)) + body
    return message + _CHECKSUM.pack(zlib.crc32(message))


def _unseal(payload: bytes, header: struct.Struct) -> tuple[str, bytes]:
    if payload and payload[0] > FORMAT:  # whose limits and checksum may be others
        raise TooNewError(
            f"The message has format {payload[0]}; this cxrelay reads format {FORMAT}."
        )
    if len(payload) > MAX_MESSAGE_BYTES:
        raise RefusedError(f"The message is over the limit of {MAX_MESSAGE_BYTES} bytes.")
    if len(payload) < _OPENING.size + header.size + _CHECKSUM.size:
        raise RefusedError("The message is cut short.")
    version, case = _OPENING.unpack_from(payload)
    if version != FORMAT:
        raise RefusedError(f"The message is damaged: there is no format {version}.")
    message, checksum = payload[: -_CHECKSUM.size], payload[-_CHECKSUM.size :]
    if checksum != _CHECKSUM.pack(zlib.crc32(message)):
        raise RefusedError("The message is damaged: its checksum is wrong.")
    return case.hex(), message[_OPENING.size :]
