"""The cloud's half of a diagnosis: features in, a result and a heat map out."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cxrelay.bundle import STACKER, Bundle, Manifest, member_file
from cxrelay.litert import Model
from cxrelay.messages import Features
from cxrelay.result import Result, headline


@dataclass(frozen=True)
class Diagnosis:
    result: Result
    label_names: dict[str, str]
    heat_label: str  # the likeliest finding
    heat_map: list[list[float]]  # rows of a grid over the frame, from 0 to 1


class Ensemble:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._members = [Model(bundle.read(member_file(name))) for name in bundle.manifest.members]
        self._stacker = Model(bundle.read(STACKER))

    def diagnose(self, message: Features) -> Diagnosis:
        manifest = self.bundle.manifest
        features = self.bundle.codec.decode(message.coded)
        # A member gives a map for each label, and the map's mean is that label's logit.
        maps = np.stack([member(features) for member in self._members])
        chances = self._stacker(maps.mean(axis=(1, 2))).tolist()
        probabilities = {
            label: round(chance, 6) for label, chance in zip(manifest.labels, chances, strict=True)
        }
        result = decide(message.case, probabilities, manifest).model_copy(
            update={
                "payload_bytes": len(message.pack()),
                "features_sha256": hashlib.sha256(features.tobytes()).hexdigest(),
                "bundle": self.bundle.id,
            }
        )
        finding = max(manifest.finding_thresholds, key=probabilities.__getitem__)
        by_label = dict(zip(manifest.labels, maps.mean(axis=0).transpose(2, 0, 1), strict=True))
        heat_map = _heat_map(by_label[finding] - by_label[manifest.normal])
        return Diagnosis(result, manifest.labels, finding, heat_map)


def decide(case: str, probabilities: dict[str, float], manifest: Manifest) -> Result:
    """First whether anything is wrong, then what: the first holds up better at a new hospital."""
    ranked = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    findings = [label for label in ranked if label != manifest.normal]
    flagged = tuple(
        label
        for label in findings
        if label == ranked[0] or probabilities[label] >= manifest.finding_thresholds[label]
    )
    abnormality = round(1 - probabilities[manifest.normal], 6)
    needs_review = not flagged and abnormality >= manifest.abnormality_threshold
    names = manifest.labels
    return Result(
        case=case,
        status="ok",
        headline=headline(
            [names[each] for each in flagged], [names[each] for each in findings], needs_review
        ),
        label=ranked[0],
        probabilities=probabilities,
        abnormality=abnormality,
        flagged=flagged,
        needs_review=needs_review,
    )


def _heat_map(evidence: NDArray[np.float32]) -> list[list[float]]:
    """The class activation map for a finding against normal. Faint evidence stays faint."""
    heat = np.maximum(evidence, 0).astype(float) / max(float(evidence.max()), 1)
    return list(heat.round(3).tolist())
