"""The cloud's half of a diagnosis: a message in, a result and the scores behind it out."""

import hashlib
from dataclasses import dataclass

from cxrelay.model.bundle import Bundle
from cxrelay.model.decision import decide
from cxrelay.model.scoring import Scorer, Scores
from cxrelay.protocol.messages import Features
from cxrelay.result import Result


@dataclass(frozen=True)
class Diagnosis:
    result: Result
    label_names: dict[str, str]
    scores: Scores


class Diagnoser:
    """The ensemble, or with `offline` the device's head. Use it from one thread at a time."""

    def __init__(self, bundle: Bundle, *, offline: bool = False) -> None:
        self.bundle = bundle
        self._offline = offline
        self._score = Scorer(bundle, offline=offline)

    def diagnose(self, message: Features) -> Diagnosis:
        manifest = self.bundle.manifest
        thresholds = manifest.head_thresholds if self._offline else manifest.thresholds
        features = self.bundle.codec.decode(message.coded)
        scores = self._score(features)
        result = decide(
            scores,
            thresholds,
            manifest,
            under_15=message.under_15,
            suspected_before=message.suspected_before,
            lung_in_doubt=message.lung_in_doubt,
        ).model_copy(
            update={
                "case": message.case,
                "provisional": self._offline,
                "payload_bytes": len(message.pack()),
                "features_sha256": hashlib.sha256(features.tobytes()).hexdigest(),
                "bundle": self.bundle.id,
            }
        )
        return Diagnosis(result, manifest.screen_names, scores)
