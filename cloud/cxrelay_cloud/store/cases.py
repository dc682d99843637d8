"""Storing cases and their diagnoses, and reading them back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import IntEnum, StrEnum
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from pydantic import TypeAdapter

from cxrelay.labs import Lab
from cxrelay.model.diagnosis import Diagnosis
from cxrelay.model.manifest import Manifest
from cxrelay.next_step import is_urgent
from cxrelay.protocol.topics import Address, Identity
from cxrelay.result import NextStep, Result, Review, Verdict
from cxrelay.standing import findings_of, standing
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.database import insert_new
from cxrelay_cloud.store.database.schema import appearances, cases, diagnoses, labs, notices
from cxrelay_cloud.store.fleet import devices, held

MOST_IDS = 5_000  # in one query
URGENT = "@urgent"  # stands among the findings of a case that cannot wait
_DIAGNOSIS = TypeAdapter(Diagnosis)


class State(StrEnum):
    OPEN = "open"
    REVIEWED = "reviewed"
    WITHDRAWN = "withdrawn"
    ERASED = "erased"


class Rank(IntEnum):
    """A case's place in the worklist, the most urgent first.

    The numbers are stored, so changing one takes a migration.
    """

    URGENT_SUSPECTED = -2
    URGENT = -1  # with no finding flagged
    SUSPECTED = 0
    ABNORMAL = 1  # or suspected by an earlier result
    DOUBTFUL = 2  # sent to review for another reason
    SPOT_CHECK = 3  # it passed, and was drawn to be read
    CLEAR = 4

    @classmethod
    def of(cls, result: Result, *, is_spot_check: bool = False) -> Rank:
        if Review.URGENT in result.review_reasons:
            return cls.URGENT_SUSPECTED if result.flagged else cls.URGENT
        if result.flagged:
            return cls.SUSPECTED
        if {Review.ABNORMAL, Review.SUSPECTED_BEFORE} & set(result.review_reasons):
            return cls.ABNORMAL
        if result.needs_review:
            return cls.DOUBTFUL
        return cls.SPOT_CHECK if is_spot_check else cls.CLEAR


URGENT_RANKS = (Rank.URGENT_SUSPECTED, Rank.URGENT)
FLAGGED_RANKS = (Rank.URGENT_SUSPECTED, Rank.SUSPECTED)
PASSED_RANKS = (Rank.SPOT_CHECK, Rank.CLEAR)


@dataclass(frozen=True)
class Case:
    """A case's summary, which is all that a list shows."""

    id: int
    address: Address
    key: str
    received_at: datetime
    state: State
    revision: int
    edition: int
    rank: Rank
    headline: str  # the model's
    abnormality: float
    picture: str | None
    wants_picture: bool
    verdict: Verdict | None
    is_spot_check: bool
    taken_on: date
    is_the_models: bool  # its standing: it has no verdict and no positive lab result
    is_alert: bool  # no clinician has acted on its positive lab result
    raised_edition: int | None  # the rescore that the clinic is told of
    delivery: str | None  # what was amiss with the last notice: `unknown_case` or `nameless`
    is_unacknowledged: bool  # at the clinic

    @classmethod
    def of(cls, row: sa.Row[Any]) -> Self:
        return cls(
            id=row.id,
            address=Address(row.site, row.device),
            key=row.key,
            received_at=row.received_at,
            state=State(row.state),
            revision=row.revision,
            edition=row.edition,
            rank=Rank(row.rank),
            headline=row.headline,
            abnormality=row.abnormality,
            picture=row.picture,
            wants_picture=row.wants_picture,
            verdict=Verdict.model_validate_json(row.verdict) if row.verdict else None,
            is_spot_check=row.is_spot_check,
            taken_on=date.fromisoformat(row.day),
            is_the_models=row.found is None,
            is_alert=row.is_alert,
            raised_edition=row.raised_edition,
            delivery=row.delivery,
            is_unacknowledged=row.is_unacknowledged,
        )

    @property
    def identity(self) -> Identity:
        return Identity(self.address, self.key)

    @property
    def is_quietly_confirmed(self) -> bool:
        """The clinic hears of a spot check only if it is overruled or withdrawn."""
        agrees = self.verdict and self.verdict.outcome == "confirmed" and not self.verdict.amends
        return bool(agrees) and self.rank is Rank.SPOT_CHECK


class Record(Result):
    """A case in the API and in exports: its standing and its origin."""

    id: int
    site: str
    device: str
    received_at: datetime
    state: State
    revision: int
    picture: str | None
    taken_on: date


@dataclass(frozen=True)
class Details:
    case: Case
    diagnosis: Diagnosis  # the latest
    labs: list[Lab]  # with those that are struck out

    @cached_property
    def standing(self) -> Result:
        return standing(self.diagnosis.result, self.case.verdict, self.labs)

    def finding_scores(self, manifest: Manifest) -> dict[str, float]:
        """A case that 0.1.0 stored has only its labels' probabilities, which serve as scores."""
        result = self.diagnosis.result
        scores = result.findings or result.probabilities or {}
        return {finding: scores[finding] for finding in manifest.findings}

    @property
    def record(self) -> Record:
        case = self.case
        return Record(
            **dict(self.standing),
            id=case.id,
            site=case.address.site,
            device=case.address.device,
            received_at=case.received_at.replace(microsecond=0),
            state=case.state,
            revision=case.revision,
            picture=case.picture,
            taken_on=case.taken_on,
        )


class Sampling(NamedTuple):
    """How a film is drawn for a spot check, if it passes."""

    share: float = 0
    is_drawn: bool = False


class NewCase(NamedTuple):
    identity: Identity
    message: bytes
    diagnosis: Diagnosis
    sampling: Sampling = Sampling()

    @property
    def is_spot_check(self) -> bool:
        return self.sampling.is_drawn and not self.diagnosis.result.needs_clinician


def add(store: Store, new: Sequence[NewCase]) -> set[Identity]:
    """Gives the cases that were added. Another worker had already stored the rest."""
    if not new:
        return set()
    # The features first, so that no stored case lacks them.
    store.blobs.put_all({case_blob("features", *each.identity): each.message for each in new})
    now = datetime.now(UTC)
    by_identity = {each.identity: each for each in new}
    # In one order, so that two workers never wait for each other's rows.
    rows = [_new_row(by_identity[identity], now) for identity in sorted(by_identity)]
    with store.writing() as db:
        adding = insert_new(db, cases)
        found = db.execute(adding.returning(*cases.c["id", "site", "device", "key"]), rows)
        added = {Identity(Address(site, device), key): id_ for id_, site, device, key in found}
        if added:
            _add_beside(db, {id_: by_identity[each] for each, id_ in added.items()}, now)
            devices.update(db, {each.address for each in added}, last_study=now, last_contact=now)
            held.release(db, added)  # it may have come before, under another stem
    return set(added)


def revise(
    store: Store,
    changes: Mapping[Case, Diagnosis],
    then: Callable[[sa.Connection, Case], None] = lambda *_: None,
) -> list[Case]:
    """Earlier diagnoses are kept. Gives the cases that nobody else had revised or erased first.

    `then` is called for each of those, in the same transaction.
    """
    if not changes:
        return []
    revised, now = [], datetime.now(UTC)
    with store.writing() as db:
        for case, diagnosis in sorted(changes.items(), key=lambda change: change[0].id):
            edition = case.edition + 1
            updating = (
                cases.update()
                .filter_by(id=case.id, edition=case.edition)
                .where(cases.c.state != State.ERASED)
                .values(edition=edition, revision=cases.c.revision + 1)
            )
            summary = _summary(diagnosis.result, is_spot_check=case.is_spot_check)
            if row := db.execute(updating.values(summary).returning(cases.c.found)).first():
                db.execute(diagnoses.insert(), diagnosis_row(case.id, edition, diagnosis, now))
                if row.found is not None:
                    restate(db, case.id)
                then(db, case)
                revised.append(case)
    return revised


def restate(db: sa.Connection, case_id: int) -> None:
    """Call it after each change to a standing. It renews what lists and sums know of that."""
    (now,) = details_in(db, [Case.of(db.execute(cases.select().filter_by(id=case_id)).one())])
    result, untested = now.standing, standing(now.diagnosis.result, now.case.verdict)
    found = _listed([*findings_of(result), *[URGENT] * is_urgent(result)])
    values = {
        "found": found if result.verdict else None,
        "asks_for_sputum": untested.next_step is NextStep.SPUTUM_TEST,
    }
    db.execute(cases.update().filter_by(id=case_id), values)


def find(store: Store, identities: Sequence[Identity]) -> dict[Identity, Case]:
    """It finds erased cases too."""
    query = cases.select().where(cases.c.key.in_([each.key for each in identities]))
    query = query.where(cases.c.site.in_({each.address.site for each in identities}))
    with store.reading() as db:
        found = {case.identity: case for case in map(Case.of, db.execute(query))}
    return {identity: found[identity] for identity in identities if identity in found}


def details(store: Store, listed: Sequence[Case]) -> list[Details]:
    """The cases with their diagnoses and lab results, in order. Erased cases are left out."""
    if not listed:
        return []
    with store.reading() as db:
        return details_in(db, listed)


def details_in(db: sa.Connection, listed: Sequence[Case]) -> list[Details]:
    ids, results = [case.id for case in listed], _lab_results(db, listed)
    rows = db.execute(diagnoses.select().where(diagnoses.c.case_id.in_(ids)))
    texts = {(row.case_id, row.edition): row.diagnosis for row in rows}
    return [
        Details(case, _DIAGNOSIS.validate_json(text), results[case.id])
        for case in listed
        if (text := texts.get((case.id, case.edition)))
    ]


def lab_results(store: Store, listed: Sequence[Case]) -> defaultdict[int, list[Lab]]:
    """By the case's id, with those that are struck out."""
    with store.reading() as db:
        return _lab_results(db, listed)


def _lab_results(db: sa.Connection, listed: Sequence[Case]) -> defaultdict[int, list[Lab]]:
    results = defaultdict(list)
    query = labs.select().order_by("finding", "at", "lab_id")
    for ids in batched((case.id for case in listed), MOST_IDS, strict=False):
        for row in db.execute(query.where(labs.c.case_id.in_(ids))):
            results[row.case_id].append(Lab(id=row.lab_id, **row._asdict()))
    return results


def model_result(db: sa.Connection, case_id: int, edition: int) -> Result:
    query = sa.select(diagnoses.c.diagnosis).filter_by(case_id=case_id, edition=edition)
    return _DIAGNOSIS.validate_json(db.scalars(query).one()).result


def all_diagnoses(store: Store, case: Case) -> list[tuple[datetime, Diagnosis]]:
    query = diagnoses.select().filter_by(case_id=case.id).order_by("edition")
    with store.reading() as db:
        return [(row.at, _DIAGNOSIS.validate_json(row.diagnosis)) for row in db.execute(query)]


def week_of(day: date) -> int:
    """Weeks begin on Monday, as day 1 did."""
    return (day.toordinal() - 1) // 7


def dated(day: date) -> dict[str, Any]:
    return {"day": day.isoformat(), "week": week_of(day)}


def case_row(identity: Identity, result: Result, at: datetime) -> dict[str, Any]:
    where = {"key": identity.key, "site": identity.address.site, "device": identity.address.device}
    return where | {"received_at": at} | dated(at.date()) | _summary(result)


def diagnosis_row(case_id: int, edition: int, diagnosis: Diagnosis, at: datetime) -> dict[str, Any]:
    text = _DIAGNOSIS.dump_json(diagnosis).decode()
    return {"case_id": case_id, "edition": edition, "at": at, "diagnosis": text}


def _new_row(new: NewCase, at: datetime) -> dict[str, Any]:
    result, is_spot_check = new.diagnosis.result, new.is_spot_check
    row = case_row(new.identity, result, at) | _summary(result, is_spot_check=is_spot_check)
    # A device sends no picture of a film that passed, until its first notice asks for one.
    asking = {"wants_picture": is_spot_check, "notice": int(is_spot_check)}
    return row | asking | {"spot_share": new.sampling.share, "is_spot_check": is_spot_check}


def _add_beside(db: sa.Connection, added: Mapping[int, NewCase], at: datetime) -> None:
    """The rows that new cases have in other tables."""
    rows: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
    for id_, new in added.items():
        address, diagnosis = new.identity.address, new.diagnosis
        whose = {"case_id": id_, "site": address.site, "device": address.device}
        rows[diagnoses].append(diagnosis_row(id_, 1, diagnosis, at))
        if new.is_spot_check:
            rows[notices].append(whose | {"is_sent": False})
        if diagnosis.appearance:
            score = diagnosis.scores.stacked.abnormality  # which no new profile moves
            look = {"appearance": diagnosis.appearance, "abnormality": score}
            rows[appearances].append(whose | look | {"bundle": diagnosis.result.bundle})
    for table, its in rows.items():
        db.execute(table.insert(), its)


def _summary(result: Result, *, is_spot_check: bool = False) -> dict[str, Any]:
    return {
        "rank": Rank.of(result, is_spot_check=is_spot_check).value,
        "flagged": _listed(result.flagged),
        "asks_for_sputum": result.next_step is NextStep.SPUTUM_TEST,
        "headline": result.headline,
        "abnormality": result.abnormality,
        "bundle": result.bundle,
    }


def _listed(findings: Iterable[str]) -> str:
    return "".join(f"\n{finding}\n" for finding in findings)
