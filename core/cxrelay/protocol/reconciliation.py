"""How a device and the cloud find the cases on which they differ, and rebuild each other.

Each end gives each case a mark: a hash of all that both should know of it. The device walks down
the keys' digits to the marks that differ, and for each of those the two swap and join replicas.
The cloud invites it after each heartbeat until all marks agree, so any message may be lost.

The messages go on `receipt` and `notice`, which every broker's rules allow.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from cxrelay.labs import Lab
from cxrelay.protocol.follow_ups import Step
from cxrelay.protocol.notices import CaseKey
from cxrelay.protocol.parcels import Z85
from cxrelay.protocol.status import Payload
from cxrelay.result import NextStep, Result, Verdict
from cxrelay.standing import no_lower, standing

MOST_LISTED = 16  # marks in a listing, which then takes under a kilobyte
ERASED_MARK = "erased"

Prefix = Annotated[str, Field(pattern="^[0-9a-f]{0,32}$")]
type Marks = Mapping[str, str]  # by key


class Replica(BaseModel):
    """What one end holds of a case. With no result and no erasure, it does not have the case."""

    model_config = ConfigDict(frozen=True)

    result: Result | None = None  # the model's
    verdict: Verdict | None = None
    replaced: tuple[str, ...] = ()  # the ids of earlier verdicts
    labs: tuple[Lab, ...] = ()  # with those that are struck out
    steps: tuple[Step, ...] = ()
    erased: str | None = None  # the cloud's seal, without which no device can erase a case

    @property
    def mark(self) -> str | None:
        if self.erased or not self.result:
            return ERASED_MARK if self.erased else None
        sputum = standing(self.result, self.verdict).next_step is NextStep.SPUTUM_TEST
        entries = [(each.id, each.struck_out) for each in self.labs]
        entries += [(each.id, each.struck_out) for each in self.steps]
        return mark_of(self.result.headline, sputum, self.verdict, entries)

    def joined(self, device: Replica) -> Self:
        """The newer of each fact. This one is the cloud's."""
        verdict = device.verdict if _is_newer(device, self) else self.verdict
        given = [verdict_id(each) for each in (self.verdict, device.verdict) if each]
        replaced = {*self.replaced, *device.replaced, *given} - {verdict and verdict_id(verdict)}
        labs = {each.id: each for each in device.labs}
        labs |= {it.id: it for it in self.labs if it.at >= labs.get(it.id, it).at}
        steps = sorted((*device.steps, *self.steps), key=lambda each: (each.struck_out, each.at))
        result = self.result or device.result
        return type(self)(
            result=no_lower(device.result, result) if result and device.result else result,
            verdict=verdict,
            replaced=tuple(sorted(replaced)),
            labs=tuple(labs.values()),
            steps=tuple(sorted({it.id: it for it in steps}.values(), key=lambda it: it.at)),
            erased=self.erased or device.erased,
        )


class Invitation(Payload):
    reconcile: Literal["invitation"] = "invitation"


class Query(Payload):
    """The device's digest of the cases whose keys begin with the prefix."""

    reconcile: Literal["query"] = "query"
    prefix: Prefix
    digest: str


class Listing(Payload):
    """The cloud's answer to a query. It has neither part if the digests agree."""

    reconcile: Literal["listing"] = "listing"
    prefix: Prefix
    marks: dict[CaseKey, str] | None = None
    digests: dict[Prefix, str] | None = None  # where there are too many marks: see `digests_below`


class Swap(Payload):
    """The device sends its replica of a case, and the cloud answers with the joined one."""

    reconcile: Literal["swap"] = "swap"
    case: CaseKey
    replica: Replica
    # From the device
    features: Z85 | None = None  # its message, if the cloud lacks the case
    taken_on: date | None = None
    is_shown: bool = False  # the clinic has its result
    # From the cloud
    lacks_picture: bool = False
    is_held: bool = False

    def pack(self) -> bytes:
        return self.model_dump_json(exclude={key for key, value in self if not value}).encode()


type Message = Invitation | Query | Listing | Swap

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="reconcile")])


class _Subject(BaseModel):
    reconcile: object = None


def read_reconciliation(payload: bytes) -> Message | None:
    """None for a message of another kind. Raises ValueError if it is malformed."""
    is_ours = _Subject.model_validate_json(payload).reconcile is not None
    return _MESSAGE.validate_json(payload) if is_ours else None


def verdict_id(verdict: Verdict) -> str:
    """Of the parts that no rewording for an older device changes."""
    return _hash([int(verdict.at.timestamp()), verdict.by, verdict.outcome, verdict.note])


def mark_of(
    headline: str, sputum: bool, verdict: Verdict | None, entries: Iterable[tuple[str, bool]]
) -> str:
    """`entries` has the id of each lab result and step, and whether it is struck out."""
    said = (verdict_id(verdict), verdict.headline) if verdict else ()
    return _hash([headline, int(sputum), *said, *sorted(f"{id_} {out:d}" for id_, out in entries)])


def digest_of(marks: Marks) -> str:
    return _hash(f"{key} {marks[key]}" for key in sorted(marks))


def digests_below(prefix: str, marks: Marks) -> dict[str, str]:
    """By each prefix that is one digit longer, and that some key has."""
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for key, mark in marks.items():
        parts[key[: len(prefix) + 1]][key] = mark
    return {longer: digest_of(part) for longer, part in parts.items()}


def _is_newer(device: Replica, cloud: Replica) -> bool:
    """Of their verdicts. A clock may have been wrong, so this goes by which replaced which.

    If neither did, the cloud's was given after a restore, and so is the newer.
    """
    if not (device.verdict and cloud.verdict):
        return device.verdict is not None
    if verdict_id(device.verdict) in cloud.replaced:
        return False
    if device.verdict.amends and not device.replaced:  # version 0.1 kept no such record
        return device.verdict.at > cloud.verdict.at
    return verdict_id(cloud.verdict) in device.replaced


def _hash(parts: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:12]
