"""Made-up cases for the outbox, which does not look inside their features."""

from datetime import UTC, datetime

from cxrelay.findings import FINDINGS, screen_names
from cxrelay.imaging.framing import WHOLE
from cxrelay.model.decision import decide
from cxrelay.model.manifest import Manifest, Thresholds
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.protocol.messages import Features
from cxrelay.result import Result, Verdict
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.picture import Pictures
from cxrelay_edge.storage.file_index import SourceFile

STEM = b"stem-one"
PICTURE, SHARP = bytes(3000), bytes(5000)
A, B, C = (Features(digit * 32, STEM, WHOLE, b"coded") for digit in "abc")
_WORDS = {"headline": "TB", "model_headline": "", "note": "", "by": "Reader"}
TB = Verdict(outcome="overruled", label="tuberculosis", at=datetime.now(UTC), **_WORDS)

MANIFEST = Manifest.model_construct(
    findings=screen_names(FINDINGS), named=("effusion", "pneumonia", "tuberculosis")
)
THRESHOLDS = Thresholds(
    abnormality=0.2,
    findings=dict.fromkeys(FINDINGS, 0.5),
    high=dict.fromkeys(FINDINGS, 0.8),
    sputum=0.3,
)
# Scores for `decided`, by what they lead to.
PASSES, ABNORMAL, FLAGGED = {}, {"covid": 0.9}, {"pneumonia": 0.9}
SPUTUM, URGENT = {"tuberculosis": 0.4}, {"pneumothorax": 0.9}


def told(features, *flagged, **more):
    """A result whose headline is its flags."""
    headline = " ".join(flagged) or "clear"
    return Result(case=features.case, status="ok", headline=headline, flagged=flagged, **more)


def decided(features, scores, **more):
    """What a bundle with seven findings makes of a message. Its likeliest label is COVID-19."""
    findings = dict.fromkeys(FINDINGS, 0.01) | scores
    prediction = Prediction({"covid": 0.75, "normal": 0.25}, 0.125, findings)
    flags = {"under_15": features.under_15, "suspected_before": features.suspected_before}
    result = decide(Scores(prediction, {}, 0, [[0]]), THRESHOLDS, MANIFEST, **flags)
    return result.model_copy(update={"case": features.case, "payload_bytes": 700} | more)


def add(
    outbox,
    name,
    features,
    *suspected,
    scores=None,
    signature="1",
    sharp=SHARP,
    film=None,
    **identity,
):
    """Its provisional result is `decided` if there are scores, and otherwise `told`."""
    result = told(features, *suspected) if scores is None else decided(features, scores)
    provisional = result.model_copy(update={"provisional": True})
    analysis = Analysis(features, provisional, [[0.5]], Pictures(PICTURE, sharp), film)
    outbox.add_film(SourceFile(name, signature, identity), analysis)


def payloads(outbox):
    return [message.payload for message in outbox.messages.waiting(10)]


def write(outbox):
    """The results that were due, by name."""
    outbox.files.mark_written(due := outbox.files.unwritten())
    return {file.name: file.result for file in due}
