"""The cloud's side of `cxrelay.protocol.reconciliation`: its marks, and taking facts back."""

import hmac
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from cxrelay.labs import positives
from cxrelay.protocol.follow_ups import FollowUp
from cxrelay.protocol.reconciliation import ERASED_MARK, Replica, Swap, mark_of, verdict_id
from cxrelay.protocol.topics import Address, Identity
from cxrelay.result import Result, Verdict
from cxrelay.standing import no_lower
from cxrelay_cloud.store import Store, audit, cases
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import PASSED_RANKS, Case, Details, State
from cxrelay_cloud.store.clinical import follow_ups, labs, notices, reviews
from cxrelay_cloud.store.database import schema


def marks(store: Store, address: Address, prefix: str) -> dict[str, str]:
    """Of the device's cases whose keys begin with the prefix."""
    column = schema.cases.c
    wanted = column.site == address.site, column.device == address.device
    within = sa.and_(*wanted, column.key.between(prefix.ljust(32, "0"), prefix.ljust(32, "f")))
    entries = defaultdict(list)
    with store.database.snapshot() as db:
        for table, its_id in ((schema.labs, "lab_id"), (schema.steps, "step_id")):
            query = sa.select(*table.c["case_id", its_id, "struck_out"]).join(schema.cases)
            for case_id, *entry in db.execute(query.where(within)):
                entries[case_id].append(tuple(entry))
        rows = db.execute(schema.cases.select().where(within).execution_options(yield_per=1000))
        return {row.key: _mark(row, entries[row.id]) for row in rows}


def join(store: Store, address: Address, theirs: Swap) -> Swap:
    """Takes what is newer in the device's replica, and gives the cloud's as it then is."""
    identity, by = Identity(address, theirs.case), f"Device {address.device}"
    seal, claim = notices.erasure_seal(store, identity), theirs.replica.erased or ""
    if hmac.compare_digest(claim.encode(), seal.encode()):
        _erase_again(store, identity, by)
    elif theirs.replica.result:
        _keep_urgency(store, identity, theirs.replica.result)
    query = schema.cases.select().filter_by(
        site=address.site, device=address.device, key=theirs.case
    )
    with store.writing() as db:
        for each in cases.details_in(db, [*map(Case.of, db.execute(query.with_for_update()))]):
            _take(db, each, theirs, by)
    if steps := theirs.replica.steps:
        told = FollowUp(case=theirs.case, edition=1, taken_on=None, steps=steps)
        follow_ups.file(store, address, told, only_steps=True)
    with store.database.snapshot() as db:
        if not (row := db.execute(query).first()) or row.state == State.ERASED:
            return Swap(case=theirs.case, replica=Replica(erased=seal if row else None))
        (now,) = cases.details_in(db, [Case.of(row)])
        replica = _replica(db, now).model_copy(update={"verdict": now.case.told_verdict})
    lacks_picture = (
        not (now.case.picture or row.picture_deleted_at) and now.case.rank not in PASSED_RANKS
    )
    return Swap(case=theirs.case, replica=replica, lacks_picture=lacks_picture)


def _mark(row: sa.Row[Any], entries: list[Any]) -> str:
    if row.state == State.ERASED:
        return ERASED_MARK
    verdict = Case.of(row).told_verdict if row.verdict else None
    return mark_of(row.headline, row.asks_for_sputum, verdict, entries)


def _replica(db: sa.Connection, details: Details) -> Replica:
    return Replica(
        result=details.diagnosis.result,
        verdict=details.case.verdict,
        replaced=details.case.replaced,
        labs=tuple(details.labs),
        steps=tuple(follow_ups.all_steps(db, details.case.id)),
    )


def _erase_again(store: Store, identity: Identity, by: str) -> None:
    """A case that came after the backup gets a row too, so that it cannot come again."""
    if not cases.find(store, [identity]):
        row = cases.case_row(identity, Result.refusal(""), datetime.now(UTC)) | reviews.ERASED_ROW
        with store.writing() as db:
            cases.insert_rows(db, [row])
    reviews.erase(store, cases.find(store, [identity])[identity], by)


def _keep_urgency(store: Store, identity: Identity, told: Result) -> None:
    """The clinic's result may be from a rescore or a profile that the backup lacks."""
    for each in cases.details(store, [*cases.find(store, [identity]).values()]):
        if (kept := no_lower(told, each.diagnosis.result)) != each.diagnosis.result:
            cases.revise(store, {each.case: replace(each.diagnosis, result=kept)})


def _take(db: sa.Connection, details: Details, theirs: Swap, by: str) -> None:
    case, mine = details.case, _replica(db, details)
    both = mine.joined(theirs.replica)
    values: dict[str, Any] = {"replaced": " ".join(both.replaced)}
    if not theirs.is_shown:
        values["delivery"] = "unknown_case"
    elif case.delivery == "unknown_case":
        values["delivery"] = None
    if theirs.features and theirs.taken_on:
        values |= follow_ups.dating(theirs.taken_on, case.received_at)
    for lab in (new_labs := [each for each in both.labs if each not in mine.labs]):
        labs.put(db, case, lab)
        struck_out = "Struck out: " * lab.struck_out
        audit.log(db, by, Action.BROUGHT_BACK, case, f"{struck_out}{lab.words}")

    verdict, given = both.verdict, theirs.replica.verdict
    if verdict and given:
        known = {*mine.replaced, *([verdict_id(mine.verdict)] if mine.verdict else [])}
        if verdict_id(given) not in known:
            audit.log(db, by, Action.BROUGHT_BACK, case, _in_history(given, verdict))
        if not replace(case, verdict=verdict).told_verdict:  # yet the clinic has one
            verdict = verdict.model_copy(update={"amends": True})
    if verdict and verdict != mine.verdict:
        values |= reviews.verdict_row(case, verdict)
    if has_changed := bool(new_labs) or verdict != mine.verdict:
        found = positives(both.labs).values()
        values["is_alert"] = any(not verdict or lab.at >= verdict.at for lab in found)
        values["revision"] = case.revision + 1
    db.execute(schema.cases.update().filter_by(id=case.id).values(values))
    if has_changed:
        cases.restate(db, case.id)


def _in_history(given: Verdict, standing: Verdict) -> str:
    whose = f"{given.headline} ({given.by}, {given.at.astimezone(UTC):%Y-%m-%d %H:%M} UTC)"
    remark = "" if given == standing else "A verdict given after the restore replaces it."
    return "\n".join(filter(None, (whose, given.note, remark)))
