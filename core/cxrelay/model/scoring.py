"""From features to scores: by the whole ensemble in the cloud, or by the head on the device."""

from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, Field

from cxrelay.model import bundle as parts
from cxrelay.model.bundle import Bundle
from cxrelay.model.manifest import Outputs
from cxrelay.model.ood import ood_score
from cxrelay.model.profile import ABNORMALITY, Adjustment, pooled, sigmoid
from cxrelay.runtime.known_answer import checked_model
from cxrelay.runtime.litert import Model

Floats = NDArray[np.float32]
HeatMap = list[list[float]]  # rows of a grid over the frame, from 0 to 1
FAINT = 0.2  # a heat map whose peak is under this probability of a lesion is not scaled up to 1


@dataclass(frozen=True)
class Prediction:
    probabilities: dict[str, float]  # of the labels, which sum to 1
    abnormality: float
    findings: dict[str, float] = field(default_factory=dict)  # each on its own

    @classmethod
    def of(cls, outputs: Outputs, probabilities: Floats) -> Self:
        *values, abnormality = (round(each, 6) for each in probabilities.tolist())
        count = len(outputs.labels)
        labels = dict(zip(outputs.labels, values[:count], strict=True))
        findings = dict(zip(outputs.findings, values[count:], strict=True))
        return cls(labels, abnormality, findings or {each: labels[each] for each in outputs.scored})

    @property
    def by_name(self) -> dict[str, float]:
        """The scores that decide a result."""
        return self.findings | {ABNORMALITY: self.abnormality}

    def corrected(self, adjustment: Adjustment, features: NDArray[np.int8]) -> Self:
        changed = adjustment.corrected(self.by_name, pooled(features))
        scores = self.by_name | {name: float(score) for name, score in changed.items()}
        return replace(self, abnormality=scores.pop(ABNORMALITY), findings=scores)


@dataclass(frozen=True)
class Scores:
    """The cloud stores these as JSON, so a new field needs a default."""

    stacked: Prediction  # the members' together, calibrated
    members: dict[str, Prediction]
    # Over 1 for a film that is out of the training data's distribution.
    ood_score: Annotated[float, Field(validation_alias=AliasChoices("ood_score", "strangeness"))]
    heat_map: HeatMap  # of any lesion
    finding_maps: dict[str, HeatMap] = field(default_factory=dict)


class Scorer:
    """Use it from one thread at a time."""

    def __init__(self, bundle: Bundle, *, offline: bool = False) -> None:
        self._outputs = bundle.manifest.outputs
        files = {name: parts.member_file(name) for name in bundle.manifest.members}
        self._members = {
            name: checked_model(bundle.read(file), name)
            for name, file in ({"head": parts.HEAD} if offline else files).items()
        }
        self._stacker = Model(bundle.read(parts.HEAD_STACKER if offline else parts.STACKER))
        self._ood_reference = np.load(BytesIO(bundle.read(parts.OOD_REFERENCE)))

    def maps(self, features: NDArray[np.int8]) -> dict[str, Floats]:
        """Each member's, as `pool` reads them."""
        return {name: member(features) for name, member in self._members.items()}

    def __call__(self, features: NDArray[np.int8]) -> Scores:
        outputs, label_count = self._outputs, len(self._outputs.labels)
        maps = np.stack(list(self.maps(features).values()))
        logits = pool(maps, label_count)
        lesions = sigmoid(maps[..., label_count:].mean(axis=0)).astype(float)
        heat = lesions / lesions.max(axis=(0, 1), initial=FAINT)
        *by_finding, of_any = heat.round(2).transpose(2, 0, 1).tolist()
        return Scores(
            stacked=Prediction.of(outputs, self._stacker(logits)),
            members={
                name: Prediction.of(outputs, own)
                for name, own in zip(self._members, activate(logits, label_count), strict=True)
            },
            ood_score=round(float(ood_score(features, self._ood_reference)), 3),
            heat_map=of_any,
            finding_maps=dict(zip(outputs.findings, by_finding, strict=True)),
        )


def pool(maps: Floats, label_count: int) -> Floats:
    """A member's maps to its logits: those of the labels, the findings, and abnormality.

    A label's logit is its map's mean. The other maps hold the log-odds of a lesion in each cell.
    One lesion is enough, so their odds are summed.
    """
    cells = maps.reshape(*maps.shape[:-3], -1, maps.shape[-1])
    lesions = np.logaddexp.reduce(cells[..., label_count:], axis=-2)
    return np.concatenate([cells[..., :label_count].mean(axis=-2), lesions], axis=-1)


def activate(logits: Floats, label_count: int) -> Floats:
    """Logits to probabilities: a softmax over the labels, and a sigmoid for each of the rest."""
    labels, rest = np.split(logits, [label_count], axis=-1)
    softmax = np.exp(labels - np.logaddexp.reduce(labels, axis=-1, keepdims=True))
    return np.concatenate([softmax, sigmoid(rest)], axis=-1)
