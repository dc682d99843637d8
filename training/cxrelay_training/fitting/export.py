"""Trained networks to the int8 files that serve, and what is then fitted on those files."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrelay.imaging.framing import to_tensor
from cxrelay.model import bundle
from cxrelay.model.codec import fit_tables
from cxrelay.model.manifest import Outputs
from cxrelay.model.ood import fit_reference
from cxrelay.model.scoring import Prediction, pool
from cxrelay.runtime.litert import Model
from cxrelay_training.data.frames import NO_LABEL, UNKNOWN, Frames
from cxrelay_training.fitting.stacking import fit_stacker
from cxrelay_training.fitting.student import Student
from cxrelay_training.models import convert
from cxrelay_training.thresholds import ScoredFilm

CALIBRATION_FILMS = 256  # set the int8 ranges
SAMPLE_FILMS = 3_000  # set the entropy tables, and the reference of the out-of-distribution score

Files = dict[str, bytes]


class Scored(NamedTuple):
    """The same films, by both of a bundle's models."""

    ensemble: list[ScoredFilm]
    head: list[ScoredFilm]

    def joined(self, other: Scored) -> Scored:
        return Scored(self.ensemble + other.ensemble, self.head + other.head)


class Export:
    """Stackers and thresholds learn from the int8 models, errors of rounding and all."""

    def __init__(
        self, networks: Student, train: Frames, val: Frames, outputs: Outputs, checkpoint: Path
    ) -> None:
        self._networks, self._outputs, self._val = networks, outputs, val
        sample = train[np.random.default_rng(0).permutation(len(train))[:SAMPLE_FILMS]]
        self.files = {
            bundle.STEM: convert.stem_to_int8(networks.stem, sample.pixels[:CALIBRATION_FILMS]),
            bundle.FLOAT_STEM: convert.float_weights(networks.stem),
        }
        features, held_out = self._features(sample), self._features(val)
        self.feature_shape = features.shape[1:]
        self.files[bundle.TABLES] = _npy(fit_tables(features))
        self.files[bundle.OOD_REFERENCE] = _npy(fit_reference(features, held_out))

        self.members = tuple(networks.members)
        self._readers = networks.members | {"head": networks.head}
        self._models = []
        for name, reader in self._readers.items():
            file = bundle.HEAD if reader is networks.head else bundle.member_file(name)
            self.files[file] = convert.to_int8(reader, features[:CALIBRATION_FILMS])
            self._models.append(Model(self.files[file]))

        self._val_logits = self._logits(held_out)
        normal = outputs.labels.index(str(outputs.normal))
        for file, logits in self._by_stacker(self._val_logits).items():
            at = checkpoint.with_name(f"{checkpoint.name}-{Path(file).stem}")
            self.files[file] = convert.to_float(fit_stacker(logits, val, normal, at))

    def scored(self, frames: Frames | None) -> Scored:
        if not frames:
            return Scored([], [])
        return self._scored(frames, self._logits(self._features(frames)))

    def scored_val(self) -> Scored:
        return self._scored(self._val, self._val_logits)

    def _scored(self, frames: Frames, logits: NDArray[np.float32]) -> Scored:
        return Scored(
            *(
                scored_films(frames, self._outputs, map(Model(self.files[stacker]), votes))
                for stacker, votes in self._by_stacker(logits).items()
            )
        )

    def accuracies(self) -> dict[str, dict[str, float]]:
        """Each network's on `val`'s labels, before and after it and the stem were made int8."""
        chosen = self._val.labels != NO_LABEL
        val, count = self._val[chosen], len(self._outputs.labels)
        stem = convert.in_float32(self._networks.stem)
        features = stem.predict(val.pixels[..., None] / np.float32(255), verbose=0).round()

        def accuracy(logits: NDArray[np.float32]) -> float:
            return float(np.mean(logits[:, :count].argmax(axis=-1) == val.labels))

        return {
            name: {
                "float": accuracy(pool(reader.predict(features, verbose=0), count)),
                "int8": accuracy(int8),
            }
            for (name, reader), int8 in zip(
                self._readers.items(), self._val_logits[chosen].swapaxes(0, 1), strict=True
            )
        }

    def _features(self, frames: Frames) -> NDArray[np.int8]:
        stem = Model(self.files[bundle.STEM], exact=True)
        return np.stack([stem(to_tensor(frame)) for frame in frames.pixels])

    def _logits(self, features: NDArray[np.int8]) -> NDArray[np.float32]:
        count = len(self._outputs.labels)
        return np.array([[pool(model(film), count) for model in self._models] for film in features])

    @staticmethod
    def _by_stacker(logits: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        return {bundle.STACKER: logits[:, :-1], bundle.HEAD_STACKER: logits[:, -1:]}


def scored_films(
    frames: Frames, outputs: Outputs, probabilities: Iterable[NDArray[np.float32]]
) -> list[ScoredFilm]:
    return [
        ScoredFilm(
            Prediction.of(outputs, own),
            is_sick=bool(label == NO_LABEL or outputs.labels[label] != outputs.normal),
            findings={
                finding: bool(value)
                for finding, value in zip(outputs.scored, stated, strict=True)
                if value != UNKNOWN
            },
            source=str(source),
        )
        for own, label, stated, source in zip(
            probabilities, frames.labels, frames.findings, frames.sources, strict=True
        )
    ]


def _npy(array: NDArray[Any]) -> bytes:
    saved = BytesIO()
    np.save(saved, array)
    return saved.getvalue()
