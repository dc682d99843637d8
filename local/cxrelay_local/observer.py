"""A labelled film through a bundle or a research run, with all that an evaluation wants to know."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cxrelay.errors import RefusedError
from cxrelay.imaging.framing import to_tensor
from cxrelay.imaging.heat_map import SIDE, smoothed
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import Bundle
from cxrelay.model.scoring import Scorer
from cxrelay.result import Result
from cxrelay.runtime.parallel import in_parallel
from cxrelay_edge.analysis.encoder import Encoder, open_encoder
from cxrelay_training.data.dataset import Example
from cxrelay_training.evaluation import observation
from cxrelay_training.evaluation.observation import Look, Observation, Reading
from cxrelay_training.papers.run import Run, RunScorer

BACKEND = "cpu"  # every backend gives the same bytes


def observe(model: Bundle | Run, examples: Sequence[Example]) -> Iterator[Observation]:
    if isinstance(model, Bundle):
        with open_encoder(model, BACKEND) as encoder:
            yield from in_parallel(Observer(encoder), examples)
    else:
        yield from in_parallel(partial(_observe_run, RunScorer(model)), examples)


def _observe_run(score: RunScorer, example: Example) -> Observation:
    scored = score(example.path)
    return Observation(example, scored.result, scored.predictions)


def look_again(model: Bundle | Run, films: Sequence[Observation]) -> list[Look]:
    """For the few films that a report shows, as keeping every frame would take 50 kB a film."""
    if isinstance(model, Run):
        scorer = RunScorer(model)
        return [_look_of_run(scorer, film) for film in films]
    with open_encoder(model, BACKEND) as encoder:
        return list(map(Observer(encoder).look, films))


def _look_of_run(scorer: RunScorer, film: Observation) -> Look:
    """Its heat map is the mean of the members' for the label that it gave, or a slice's lungs."""
    seen = scorer.read(film.example.path)
    if seen.lungs is not None:
        return Look(seen.picture, (seen.lungs * 0.5).tolist(), {})
    maps = scorer(film.example.path).maps
    called = list(film.prediction.probabilities).index(str(film.result.label))
    each = [smoothed(observation.activation_map(own, called), SIDE) for own in maps.values()]
    return Look(seen.picture, np.mean(each, axis=0).tolist(), maps)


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
            return Observation(example, Result.refusal(str(refusal)))
        message = encoder.encode(film, frame)
        features = encoder.bundle.codec.decode(message.coded)
        scores = self._ensemble(features)
        blanked = encoder.stem(to_tensor(observation.without_lungs(frame)))
        lesions = observation.lesion_mask(frame, example.lesions)
        reading = Reading(
            ensemble=scores,
            head=self._head(features),
            lungs_blanked=self._ensemble(blanked).stacked,
            under_15=film.under_15,
            payload_bytes=len(message.pack()),
            peak_in_lungs=observation.peak_hit(scores, observation.lung_mask(frame)),
            peak_in_lesion=observation.peak_hit(scores, lesions) if example.lesions else None,
        )
        return Observation.relayed(example, reading, encoder.bundle.manifest)

    def look(self, film: Observation) -> Look:
        frame = self._encoder.frame(read_film(film.example.path))
        features = self._encoder.stem(frame.tensor)
        count = len(self._encoder.bundle.manifest.labels)
        maps = {name: own[..., :count] for name, own in self._ensemble.maps(features).items()}
        return Look(frame.pixels, self._ensemble(features).heat_map, maps)
