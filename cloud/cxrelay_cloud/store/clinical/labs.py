"""Adding lab results to a case, and striking them out. None replaces another."""

import datetime
import hashlib
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cxrelay.errors import InvalidError
from cxrelay.findings import TUBERCULOSIS
from cxrelay.labs import Lab, LabOutcome, positives
from cxrelay_cloud.store import Store, audit, cases
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.bundles import known_findings
from cxrelay_cloud.store.cases import Case, Details, State
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.clinical.reviews import Change, advance, manifest_of, require_revision
from cxrelay_cloud.store.database import schema, upsert
from cxrelay_cloud.store.database.text import Line, Note

MOST_LABS = 40  # of one case, which all travel in each notice
EARLIEST = datetime.date(2000, 1, 1)
OF_TUBERCULOSIS = (LabOutcome.TRACE, LabOutcome.RESISTANT)


class Entry(BaseModel):
    """Give `outcome`, or else `positive`."""

    model_config = ConfigDict(extra="forbid")

    finding: Line
    outcome: LabOutcome | None = None
    positive: bool | None = None
    test: Line = ""
    specimen: Annotated[Line, Field(description="Its id. Never a name.")] = ""
    date: datetime.date | None = None

    @model_validator(mode="after")
    def _can_be(self) -> Self:
        if self.outcome is None and self.positive is None:
            raise ValueError("give `outcome` or `positive`")
        if self.outcome and self.positive not in (None, self.outcome.is_positive):
            raise ValueError("`outcome` and `positive` disagree")
        if self.outcome in OF_TUBERCULOSIS and self.finding != TUBERCULOSIS:
            raise ValueError("trace and rifampicin resistance are outcomes for tuberculosis only")
        tomorrow = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(1)
        if self.date and not EARLIEST <= self.date <= tomorrow:
            raise ValueError(f"the date {self.date} is in the future, or before {EARLIEST.year}")
        return self

    @property
    def lab(self) -> Lab:
        """Its id comes from what it says, so a result that is entered twice is one."""
        outcome = self.outcome or (LabOutcome.POSITIVE if self.positive else LabOutcome.NEGATIVE)
        said = f"{self.finding}\n{outcome}\n{self.test}\n{self.specimen}\n{self.date}".casefold()
        return Lab(
            id=hashlib.sha256(said.encode()).hexdigest()[:12],
            outcome=outcome,
            at=_now(),
            **self.model_dump(include={"finding", "test", "specimen", "date"}),
        )


class LabResult(Entry, Change):
    """Give `outcome`, or else `positive`."""


class StrikingOut(Change):
    lab: Annotated[Line, Field(description="The result's `id`.")]
    note: Note = Field("", description="Why.")


def add(store: Store, details: Details, by: str, change: LabResult) -> None:
    """One that was struck out counts again."""
    known = known_findings(manifest_of(store, details))
    require_revision(details.case, change)
    if change.finding not in known:
        raise InvalidError(f"A lab result is for one of: {', '.join(known)}.")
    with store.writing() as db:
        advance(db, details.case, {})
        _save(db, details, by, change.lab)


def add_if_new(db: sa.Connection, case: Case, by: str, lab: Lab) -> bool:
    """Whatever the case's revision. One that was struck out stays so."""
    query = schema.cases.select().filter_by(id=case.id).where(schema.cases.c.state != State.ERASED)
    found = cases.details_in(db, [*map(Case.of, db.execute(query.with_for_update()))])
    if not found or lab.id in (each.id for each in found[0].labs):
        return False
    advance(db, found[0].case, {})
    _save(db, found[0], by, lab)
    return True


def strike_out(store: Store, details: Details, by: str, change: StrikingOut) -> None:
    require_revision(details.case, change)
    if not (lab := next((each for each in details.labs if each.id == change.lab), None)):
        raise InvalidError("This case has no such lab result.")
    struck = lab.model_copy(update={"struck_out": True, "at": _now()})
    with store.writing() as db:
        advance(db, details.case, {})
        _save(db, details, by, struck, change.note)


def _save(db: sa.Connection, details: Details, by: str, lab: Lab, note: str = "") -> None:
    case, labs = details.case, {each.id: each for each in details.labs}
    if lab.id in labs and labs[lab.id].struck_out == lab.struck_out:
        return
    if len(labs := labs | {lab.id: lab}) > MOST_LABS:
        raise InvalidError(f"A case has at most {MOST_LABS} lab results.")
    row: dict[str, Any] = dict(lab) | {"case_id": case.id, "date": lab.date and str(lab.date)}
    row["lab_id"] = row.pop("id")
    del row["positive"]
    db.execute(upsert(db, schema.labs, row), row)

    found = positives(labs.values())
    is_news = any(each.id == lab.id for each in found.values()) and (
        lab.outcome != getattr(positives(details.labs).get(lab.finding), "outcome", None)
    )
    is_alert = is_news or (case.is_alert and bool(found))
    db.execute(schema.cases.update().filter_by(id=case.id), {"is_alert": is_alert})
    cases.restate(db, case.id)
    notices.post(db, case)
    action = Action.STRUCK_OUT_LAB if lab.struck_out else Action.ADDED_LAB
    audit.log(db, by, action, case, f"{lab.words}\n{note}".strip())


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC).replace(microsecond=0)
