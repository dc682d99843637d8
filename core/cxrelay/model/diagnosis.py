"""The cloud's half of a diagnosis: a message in, a result and the scores behind it out."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from cxrelay.model.bundle import Bundle
from cxrelay.model.decision import decide
from cxrelay.model.ood import appearance
from cxrelay.model.profile import Profile
from cxrelay.model.scoring import Scorer, Scores
from cxrelay.protocol.messages import Features
from cxrelay.result import Result


@dataclass(frozen=True)
class Diagnosis:
    result: Result
    label_names: dict[str, str]
    scores: Scores  # the bundle's own, before any profile's correction
    # As float16, to watch for drift. It is not stored with the rest.
    appearance: Annotated[bytes, Field(exclude=True)] = field(default=b"", compare=False)


class Diagnoser:
    """The ensemble, or with `offline` the device's head. Use it from one thread at a time."""

    def __init__(self, bundle: Bundle, *, offline: bool = False) -> None:
        self.bundle = bundle
        self._offline = offline
        self._score = Scorer(bundle, offline=offline)
        self._starting_profile = bundle.starting_profile

    def diagnose(self, message: Features, profile: Profile | None = None) -> Diagnosis:
        """The site's profile, if it has one, replaces any that the bundle carries."""
        profile = profile or self._starting_profile
        manifest = profile.over(self.bundle.manifest)
        adjustment = profile.head if self._offline else profile.ensemble
        features = self.bundle.codec.decode(message.coded)
        scores = self._score(features)
        result = decide(
            replace(scores, stacked=scores.stacked.corrected(adjustment, features)),
            adjustment.thresholds,
            manifest,
            under_15=message.under_15,
            suspected_before=message.suspected_before,
            coverage=message.coverage,
        ).model_copy(
            update={
                "case": message.case,
                "provisional": self._offline,
                "payload_bytes": len(message.pack()),
                "features_sha256": hashlib.sha256(features.tobytes()).hexdigest(),
                "bundle": self.bundle.id,
                "profile": profile.id or None,
            }
        )
        return Diagnosis(
            result, manifest.screen_names, scores, appearance(features).astype("<f2").tobytes()
        )
