"""A labelled film through both ends, with the extra measurements that an evaluation wants."""

from cxrelay.errors import RefusedError
from cxrelay.film import read_film
from cxrelay.framing import to_tensor
from cxrelay.scoring import Scorer
from cxrelay_edge.encoder import Encoder
from cxrelay_training.dataset import Example
from cxrelay_training.evaluation import observation
from cxrelay_training.evaluation.observation import Observation, Reading


class Observer:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._ensemble = Scorer(encoder.bundle)
        self._head = Scorer(encoder.bundle, offline=True)

    def __call__(self, example: Example) -> Observation:
        encoder = self._encoder
        try:
            film = read_film(example.path)
            frame = encoder.frame(film)
        except RefusedError as refusal:
            return Observation(example, refusal=str(refusal))
        message = encoder.encode(film, frame)
        features = encoder.bundle.codec.decode(message.coded)
        scores = self._ensemble(features)
        blanked = encoder.stem(to_tensor(observation.without_lungs(frame)))
        lesions = observation.lesion_mask(frame, example.lesions)
        reading = Reading(
            ensemble=scores,
            head=self._head(features),
            lungs_blanked=self._ensemble(blanked).verdict,
            under_15=film.under_15,
            payload_bytes=len(message.pack()),
            peak_in_lungs=observation.peak_hit(scores, observation.lung_mask(frame)),
            peak_in_lesion=observation.peak_hit(scores, lesions) if example.lesions else None,
        )
        return Observation(example, reading)
