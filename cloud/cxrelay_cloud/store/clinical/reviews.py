"""What clinicians do to a case. Each change names the revision that the clinician saw."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from cxrelay.errors import InvalidError
from cxrelay.findings import OTHER, TUBERCULOSIS
from cxrelay.labs import positives
from cxrelay.model.manifest import Manifest
from cxrelay.protocol.topics import Kind
from cxrelay.result import NextStep, Outcome, Verdict, verdict_headline
from cxrelay_cloud.store import ConflictError, Store, audit, bundles
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.bundles import known_findings
from cxrelay_cloud.store.cases import Case, Details, Rank, State, restate
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.database.schema import cases, metadata
from cxrelay_cloud.store.database.text import Line, Note
from cxrelay_cloud.store.fleet import held

OTHER_LABEL = "@other"  # how a judgement's `label` says `other`
ERASED_ROW = {
    **{"state": State.ERASED, "rank": Rank.CLEAR, "abnormality": 0, "wants_picture": False},
    **dict.fromkeys(("is_spot_check", "is_alert", "asks_for_sputum", "is_unacknowledged"), False),
    **dict.fromkeys(("flagged", "headline", "bundle"), ""),
    **dict.fromkeys(
        ("picture", "verdict", "agreed", "waited_s", "found", "raised_edition", "delivery")
    ),
}


class Change(BaseModel):
    revision: Annotated[int, Field(ge=1, lt=2**31, description="The case's, as you last saw it.")]


class Judgement(Change):
    """Give either `findings` or `label`."""

    findings: Annotated[list[Line], Field(max_length=100)] | None = Field(
        None,
        description=f"All that you find, with `{OTHER}` for another abnormality. It can be empty.",
    )
    label: Line | None = Field(
        None, description=f"One finding, `{OTHER_LABEL}`, or the bundle's normal label."
    )
    note: Note = Field("", description="Needed to overrule. The clinic sees it.")


class Withdrawal(Change):
    note: Note = Field("", description="Why. It is needed. The clinic sees it.")


def choices(manifest: Manifest) -> dict[str, str]:
    """What a clinician can find, with screen names, in the order of a verdict.

    Tuberculosis leads, so that a program which reads only a verdict's `label` never misses it.
    """
    known = known_findings(manifest)
    return {TUBERCULOSIS: known[TUBERCULOSIS]} | known | {OTHER: "another abnormality"}


def suggested(details: Details) -> tuple[str, ...]:
    """The findings of a verdict that simply confirms the lab, and the model's flags."""
    if tested := positives(details.labs):
        return tuple(dict.fromkeys([*tested, *details.diagnosis.result.flagged]))
    return _by_model(details)


def _by_model(details: Details) -> tuple[str, ...]:
    is_abnormal = details.case.rank in (Rank.URGENT, Rank.ABNORMAL)
    return (OTHER,) if is_abnormal else details.diagnosis.result.flagged


def manifest_of(store: Store, details: Details) -> Manifest:
    """With the thresholds and names that gave the result."""
    result = details.diagnosis.result
    manifest = bundles.manifests(store)[str(result.bundle)]
    return bundles.profile(store, result.profile).over(manifest) if result.profile else manifest


def judge(store: Store, details: Details, by: str, change: Judgement) -> None:
    manifest, case = manifest_of(store, details), details.case
    require_revision(case, change)
    offered, ticked = choices(manifest), _ticked(change, manifest)
    found = {key: name for key, name in offered.items() if key in ticked}
    agrees = _confirms(details, ticked, is_complete=change.label is None)
    if not (agrees or change.note or ticked == {*suggested(details)}):
        raise InvalidError("To overrule the model, say why in the note.")
    label: str | None = next(iter(found), manifest.normal)
    if label == OTHER and OTHER not in manifest.labels:
        label = None
    verdict = _verdict(case, "confirmed" if agrees else "overruled", label, found, by, change.note)
    asked_for_sputum = details.diagnosis.result.next_step is NextStep.SPUTUM_TEST
    if agrees and asked_for_sputum and TUBERCULOSIS not in found:
        verdict = verdict.model_copy(update={"keeps_sputum_test": True})
    waited = sa.func.coalesce(
        cases.c.waited_s, int((verdict.at - case.received_at).total_seconds())
    )
    values = {"state": State.REVIEWED, "agreed": int(agrees), "waited_s": waited}
    _give(store, case, verdict, Action.JUDGED, values)


def withdraw(store: Store, case: Case, by: str, change: Withdrawal) -> None:
    require_revision(case, change)
    if not change.note:
        raise InvalidError("To withdraw the case, say why in the note.")
    verdict = _verdict(case, "withdrawn", None, {}, by, change.note)
    _give(store, case, verdict, Action.WITHDREW, {"state": State.WITHDRAWN, "agreed": None})


def ask_for_picture(store: Store, case: Case, by: str) -> None:
    can_improve = cases.c.state != State.ERASED, cases.c.picture.is_distinct_from(Kind.SHARP)
    asking = cases.update().filter_by(id=case.id).where(*can_improve).values(wants_picture=True)
    with store.writing() as db:
        if db.execute(asking).rowcount:
            notices.post(db, case)
            audit.log(db, by, Action.ASKED, case)


def erase(store: Store, case: Case, by: str) -> None:
    """Its key, place and time of arrival stay, so that a repeat of its message is refused."""
    with store.writing() as db:
        db.execute(cases.update().filter_by(id=case.id), ERASED_ROW)
        for table in metadata.sorted_tables:
            if table.name == "events":  # who saw it and who changed it is kept, but not how
                db.execute(table.update().filter_by(case_id=case.id), {"detail": ""})
            elif "case_id" in table.c:
                db.execute(table.delete().filter_by(case_id=case.id))
        held.release(db, [case.identity])
        audit.log(db, by, Action.ERASED, case)
        # Last, and inside: if they cannot be deleted, the case stays, to be erased again.
        store.blobs.delete(case_blob("pictures", *case.identity))
        store.blobs.delete(case_blob("features", *case.identity))
    store.database.forget_deleted()


def _ticked(change: Judgement, manifest: Manifest) -> set[str]:
    """The findings that a judgement gives, in either of its two forms."""
    if (change.findings is None) == (change.label is None):
        raise InvalidError("Give either `findings` or `label`.")
    if change.label == manifest.normal:
        return set()
    given = [change.label] if change.label is not None else change.findings or []
    ticked = {OTHER if each == OTHER_LABEL else each for each in given}
    if not ticked <= choices(manifest).keys():
        raise InvalidError(f"Choose among these findings: {', '.join(choices(manifest))}.")
    return ticked


def _confirms(details: Details, found: set[str], *, is_complete: bool) -> bool:
    """A list of findings must keep every flagged one. A lone label says nothing of the others."""
    if flagged := set(details.diagnosis.result.flagged):
        return flagged <= found if is_complete else bool(flagged & found)
    return bool(found) == bool(_by_model(details))


def _verdict(
    case: Case, outcome: Outcome, label: str | None, found: dict[str, str], by: str, note: str
) -> Verdict:
    return Verdict(
        outcome=outcome,
        label=label,
        headline=verdict_headline(outcome, list(found.values())),
        findings=tuple(found),
        model_headline=case.headline,
        note=note,
        by=by,
        at=datetime.now(UTC).replace(microsecond=0),
        amends=case.verdict is not None
        and not (outcome == "confirmed" and case.is_quietly_confirmed),
    )


def _give(
    store: Store, case: Case, verdict: Verdict, action: Action, values: dict[str, Any]
) -> None:
    with store.writing() as db:
        advance(db, case, values | {"verdict": verdict.model_dump_json(), "is_alert": False})
        restate(db, case.id)
        if not replace(case, verdict=verdict).is_quietly_confirmed:
            notices.post(db, case)
        audit.log(db, verdict.by, action, case, f"{verdict.headline}\n{verdict.note}".strip())


def require_revision(case: Case, change: Change) -> None:
    if change.revision != case.revision:
        raise _conflict()


def advance(db: sa.Connection, case: Case, values: dict[str, Any]) -> None:
    as_seen = cases.update().filter_by(id=case.id, revision=case.revision)
    advancing = as_seen.where(cases.c.state != State.ERASED).values(revision=case.revision + 1)
    if not db.execute(advancing.values(values)).rowcount:
        raise _conflict()


def _conflict() -> ConflictError:
    return ConflictError(
        "Nothing was saved, as the case has changed since you opened it. "
        "Read its history, and then save again if yours should stand."
    )
