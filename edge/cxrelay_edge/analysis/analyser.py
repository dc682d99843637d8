"""Reads one file, and makes its features, provisional result and pictures, or refuses it."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom.patient import identify
from cxrelay.imaging.reading import decode_film, open_file
from cxrelay.model.bundle import Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.model.profile import Profile
from cxrelay.model.scoring import HeatMap
from cxrelay.protocol.messages import Features
from cxrelay.result import Result
from cxrelay_edge.analysis.encoder import Encoder, case_key
from cxrelay_edge.analysis.picture import PictureMaker, Pictures
from cxrelay_edge.capture.folder import Arrival

MANUFACTURER = "cxrelay"  # in the header of what the device sends to a PACS
MAX_CRASHES = 5  # power cuts alone are unlikely to interrupt one file so often


class Analysis(NamedTuple):
    features: Features
    provisional: Result
    heat_map: HeatMap
    pictures: Pictures  # made now, as the file may be gone by the time they are wanted
    film: str | None = None  # names a DICOM film's pixels, whoever its header says they are of

    def with_key(self, case: str) -> Analysis:
        return self._replace(
            features=replace(self.features, case=case),
            provisional=self.provisional.model_copy(update={"case": case}),
        )


class Analyser:
    def __init__(
        self,
        encoder: Encoder,
        secret: bytes,
        state: Path,
        profile: Callable[[Bundle], Profile | None] = lambda _: None,
    ) -> None:
        self.lock = Lock()  # held while a file is read, and by whoever changes the encoder
        self._secret = secret
        self._profile = profile
        self._attempts = state / ".attempts"
        self._attempts.mkdir(exist_ok=True)
        self.use(encoder)

    def use(self, encoder: Encoder) -> None:
        self._head = Diagnoser(encoder.bundle, offline=True)
        self._make_pictures = PictureMaker(encoder.bundle)
        self._encoder = encoder
        self.bundle, self.stem_id = encoder.bundle, encoder.bundle.stem_id

    def __call__(self, arrival: Arrival) -> tuple[dict[str, str], Analysis | RefusedError]:
        """Gives the patient's details that the file holds, and its analysis or its refusal."""
        with self.lock:
            return self._analyse(arrival)

    def _analyse(self, arrival: Arrival) -> tuple[dict[str, str], Analysis | RefusedError]:
        identity: dict[str, str] = {}
        try:
            with self._counting_crashes(arrival):
                with open_file(arrival.path) as file:
                    identity = identify(file)
                    # A PACS that forwards what it gets would otherwise start a loop.
                    if identity.get("Manufacturer") == MANUFACTURER:
                        raise RefusedError("This is one of cxrelay's own results.")
                    film = decode_film(file)
                frame = self._encoder.frame(film)
                pictures = self._make_pictures(frame)
        except RefusedError as refusal:
            return identity, refusal.with_traceback(None)
        features = self._encoder.encode(film, frame, self._secret)
        head = self._head.diagnose(features, self._profile(self.bundle))
        pixels = case_key(replace(film, patient_id=""), self._secret) if identity else None
        return identity, Analysis(features, head.result, head.scores.heat_map, pictures, pixels)

    @contextmanager
    def _counting_crashes(self, arrival: Arrival) -> Iterator[None]:
        """A decoder can crash the whole process, so each attempt is counted on disk first."""
        named = os.fsencode(f"{arrival.name} {arrival.signature}")
        counter = self._attempts / hashlib.sha256(named).hexdigest()
        with counter.open("ab", buffering=0) as marks:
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
            counter.unlink()
