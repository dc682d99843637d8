"""One file to what the outbox keeps of it. No file, however bad, stops the next from being read."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom import identify
from cxrelay.imaging.reading import decode_film, read_file
from cxrelay.model.diagnosis import Diagnoser, Diagnosis
from cxrelay.protocol.messages import Features
from cxrelay_edge.analysis.encoder import Encoder
from cxrelay_edge.analysis.picture import PictureMaker
from cxrelay_edge.capture.folder import Arrival
from cxrelay_edge.storage.outbox import Pictures

MAKER = "cxrelay"  # the Manufacturer of what the device sends to a PACS
MAX_CRASHES = 5  # more than power cuts will deal one file


class Study(NamedTuple):
    message: Features
    offline: Diagnosis
    pictures: Pictures  # made now, as the file may be gone by the time they are wanted


class Reader:
    def __init__(self, encoder: Encoder, secret: bytes, state: Path) -> None:
        self._encoder = encoder
        self._secret = secret
        self._head = Diagnoser(encoder.bundle, offline=True)
        self._make_pictures = PictureMaker(encoder.bundle)
        self._attempts = state / ".attempts"
        self._attempts.mkdir(exist_ok=True)

    def __call__(self, arrival: Arrival) -> tuple[dict[str, str], Study | RefusedError]:
        """Whose file it is, as far as it says, and its study or why there is none."""
        identity: dict[str, str] = {}
        try:
            with self._counting_crashes(arrival):
                content = read_file(arrival.path)
                identity = identify(content)
                if identity.get("Manufacturer") == MAKER:  # or a PACS that forwards would loop
                    raise RefusedError("This is one of cxrelay's own results.")
                film = decode_film(content)
                del content
                frame = self._encoder.frame(film)
                pictures = self._make_pictures(frame)
        except RefusedError as refusal:
            return identity, refusal.with_traceback(None)
        message = self._encoder.encode(film, frame, self._secret)
        return identity, Study(message, self._head.diagnose(message), pictures)

    @contextmanager
    def _counting_crashes(self, arrival: Arrival) -> Iterator[None]:
        """A decoder that takes the whole process down leaves its mark for the next run."""
        named = os.fsencode(f"{arrival.name} {arrival.signature}")
        tally = self._attempts / hashlib.sha256(named).hexdigest()
        with tally.open("ab", buffering=0) as marks:
            marks.write(b"|")
            crashes = marks.tell() - 1
        try:
            if crashes >= MAX_CRASHES:
                raise RefusedError(f"Reading this file stopped the device {crashes} times.")
            yield
        except RefusedError:
            raise
        except Exception as error:
            raise RefusedError(f"cxrelay failed on this file: {type(error).__name__}.") from error
        finally:
            tally.unlink()
