"""Running a bundle or a research run on labelled films."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import Frame, to_tensor
from cxrelay.imaging.heat_map import SIDE, smoothed
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import Bundle
from cxrelay.model.scoring import HeatMap, Scorer
from cxrelay.protocol.messages import Features
from cxrelay.result import Result
from cxrelay_training.data.dataset import Example
from cxrelay_training.evaluation.evaluated_film import BundleOutput, EvaluatedFilm
from cxrelay_training.evaluation.localisation import (
    activation_map,
    hits_by_finding,
    lesion_mask,
    lung_mask,
    peak_hit,
    without_lungs,
)
from cxrelay_training.papers.run import Run, RunScorer


class Encoder(Protocol):
    """The device's own encoder. The command passes it in, as training may not import the edge."""

    @property
    def bundle(self) -> Bundle: ...

    @property
    def stem(self) -> Callable[[NDArray[np.int8]], NDArray[np.int8]]: ...

    def frame(self, film: Film) -> Frame: ...

    def encode(self, film: Film, frame: Frame) -> Features: ...


class Saliency(NamedTuple):
    """Where a model looked on one film. At 50 kB each, it is made only for the films shown."""

    pixels: NDArray[np.uint8]
    heat_map: HeatMap
    member_maps: dict[str, NDArray[np.float32]]  # each with a grid for each label


class BundleInference:
    """A film takes the path that it takes in use: the device's encoder, then the cloud's scorer."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._ensemble = Scorer(encoder.bundle)
        self._head = Scorer(encoder.bundle, offline=True)

    def __call__(self, example: Example) -> EvaluatedFilm:
        encoder = self._encoder
        try:
            film = read_film(example.path)
            frame = encoder.frame(film)
        except RefusedError as refusal:
            return EvaluatedFilm(example, Result.refusal(str(refusal)))
        message = encoder.encode(film, frame)
        features = encoder.bundle.codec.decode(message.coded)
        scores = self._ensemble(features)
        blanked = encoder.stem(to_tensor(without_lungs(frame)))
        lesions = lesion_mask(frame, example.lesions)
        output = BundleOutput(
            ensemble=replace(scores, finding_maps={}),  # they would take most of a run's memory
            head=self._head(features).stacked,
            lungs_blanked=self._ensemble(blanked).stacked,
            under_15=film.under_15,
            coverage=frame.coverage,
            payload_bytes=len(message.pack()),
            peak_in_lungs=peak_hit(scores.heat_map, lung_mask(frame)),
            peak_in_lesion=peak_hit(scores.heat_map, lesions) if example.lesions else None,
            peak_in_own_boxes=hits_by_finding(scores.finding_maps, frame, example.lesions),
            features=features,
        )
        return EvaluatedFilm.decided(
            example, output, encoder.bundle.manifest, encoder.bundle.profile
        )

    def saliency(self, film: EvaluatedFilm) -> Saliency:
        frame = self._encoder.frame(read_film(film.example.path))
        features = self._encoder.stem(frame.tensor)
        count = len(self._encoder.bundle.manifest.labels)
        maps = {name: own[..., :count] for name, own in self._ensemble.maps(features).items()}
        return Saliency(frame.pixels, self._ensemble(features).heat_map, maps)


class RunInference:
    """A research run reads the whole image, so it needs no encoder."""

    def __init__(self, run: Run) -> None:
        self._scorer = RunScorer(run)

    def __call__(self, example: Example) -> EvaluatedFilm:
        scored = self._scorer(example.path)
        return EvaluatedFilm(example, scored.result, scored.predictions)

    def saliency(self, film: EvaluatedFilm) -> Saliency:
        """The mean of the members' maps for the label that it gave, or a CT slice's lungs."""
        inputs = self._scorer.read(film.example.path)
        if inputs.lungs is not None:
            return Saliency(inputs.picture, (inputs.lungs * 0.5).tolist(), {})
        maps = self._scorer(film.example.path).maps
        label = list(film.prediction.probabilities).index(str(film.result.label))
        each = [smoothed(activation_map(own, label), SIDE) for own in maps.values()]
        return Saliency(inputs.picture, np.mean(each, axis=0).tolist(), maps)


type Inference = BundleInference | RunInference
