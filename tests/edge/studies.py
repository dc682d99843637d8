"""Made-up studies for the outbox, which does not look inside them."""

from cxrelay.imaging.framing import WHOLE
from cxrelay.model.diagnosis import Diagnosis
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.protocol.messages import Features
from cxrelay.result import Result
from cxrelay_edge.storage.outbox import Pictures, Taken

STEM = b"stem-one"
PICTURE, SHARP = bytes(3000), bytes(5000)
A, B, C = (Features(digit * 32, STEM, WHOLE, b"coded") for digit in "abc")


def told(features, *flagged, **more):
    headline = " ".join(flagged) or "clear"
    return Result(case=features.case, status="ok", headline=headline, flagged=flagged, **more)


def add(outbox, name, features, *suspected, signature="1", **identity):
    scores = Scores(Prediction({}, 0), {}, 0, [[0.5]])
    offline = Diagnosis(told(features, *suspected, provisional=True), {}, scores)
    outbox.add_study(Taken(name, signature, identity), features, offline, Pictures(PICTURE, SHARP))


def payloads(outbox):
    return [waiting.payload for waiting in outbox.waiting(10)]


def write(outbox):
    """The results that were due, by name."""
    outbox.mark_written(due := outbox.unwritten())
    return {file.name: file.result for file in due}
