"""The device's half of a diagnosis: a film in, a few hundred bytes out."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from blake3 import blake3

from cxrelay.imaging.film import Film, strips
from cxrelay.imaging.framing import Frame
from cxrelay.imaging.view_check import checked_frame
from cxrelay.model.bundle import LUNG_FINDER, STEM, VIEW_CHECK, Bundle
from cxrelay.protocol.messages import Features
from cxrelay.runtime.known_answer import check_stem
from cxrelay.runtime.litert import Model
from cxrelay_edge.analysis.backends import Stem, open_stem


@dataclass(frozen=True)
class Encoder:
    bundle: Bundle
    view_check: Model
    lung_finder: Model
    stem: Stem

    def frame(self, film: Film) -> Frame:
        return checked_frame(
            film, self.view_check, self.lung_finder, self.bundle.manifest.preprocessing
        )

    def encode(self, film: Film, frame: Frame, secret: bytes = b"") -> Features:
        """Only a message that leaves this machine needs a secret in its case key."""
        coded = self.bundle.codec.encode(self.stem(frame.tensor))
        case = case_key(film, secret)
        stem = self.bundle.stem_id
        return Features(case, stem, frame.box, coded, film.under_15, coverage=frame.coverage)


@contextmanager
def open_encoder(bundle: Bundle, backend: str, serial_port: str | None = None) -> Iterator[Encoder]:
    tflite = bundle.read(STEM)
    with open_stem(backend, tflite, serial_port) as stem:
        check_stem(stem, tflite, backend)
        yield Encoder(bundle, Model(bundle.read(VIEW_CHECK)), Model(bundle.read(LUNG_FINDER)), stem)


def case_key(film: Film, secret: bytes) -> str:
    """A film that is sent twice gets the same key. Without the secret, it reveals no patient."""
    key = hmac.digest(secret, repr((film.patient_id, film.pixels.shape)).encode(), "sha256")
    # SHA-256 over a full-size film would take as long as all the networks together.
    digest = blake3(key=key)
    for rows in strips(film.pixels):
        digest.update(film.pixels[rows].ravel().view("u1").data)
    return digest.hexdigest(16)
