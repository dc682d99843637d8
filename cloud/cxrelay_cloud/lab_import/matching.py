"""Finding each row's case, by its code or its specimen's id, and saving those that have one."""

import re
from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from cxrelay.protocol.follow_ups import StepKind
from cxrelay.result import key_start
from cxrelay_cloud.lab_import import sheet
from cxrelay_cloud.lab_import.sheet import Row
from cxrelay_cloud.lab_import.wording import DateOrder
from cxrelay_cloud.store import Store, bundles, cases
from cxrelay_cloud.store.cases import Case
from cxrelay_cloud.store.clinical import labs, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.sites import Sites, within

CODE_DIGITS = 8
MOST_ALIKE = 10


class Status(StrEnum):
    """In the order in which they need someone's attention."""

    AMBIGUOUS = "ambiguous"
    UNMATCHED = "unmatched"
    UNREADABLE = "unreadable"
    MATCHED = "matched"
    STORED = "already stored"


class Match(NamedTuple):
    row: Row
    status: Status
    words: str  # the result, or what is wrong
    case: Case | None = None


def preview(store: Store, sites: Sites, content: bytes, dates: DateOrder | None) -> list[Match]:
    """It stores nothing."""
    rows = sheet.read(content, bundles.known_findings(*bundles.manifests(store).values()), dates)
    owners = _specimens(store, sites)
    # A specimen that one row gives to a case is that case's in the other rows too.
    coded = [_by_code(store, sites, row.code) for row in rows]
    unowned = {_alike(row.specimen) for row in rows} - {"", *owners}
    for row, found in zip(rows, coded, strict=True):
        if row.entry and (alike := _alike(row.specimen)) in unowned and len(found) == 1:
            owners[alike].add(found[0].id)
    matches = [
        _match(store, sites, row, found, owners[_alike(row.specimen)])
        for row, found in zip(rows, coded, strict=True)
    ]
    stored = cases.lab_results(store, [each.case for each in matches if each.case])
    seen = {(case_id, lab.id) for case_id, its in stored.items() for lab in its}
    for place, match in enumerate(matches):
        if match.case and match.row.entry:
            if (result := (match.case.id, match.row.entry.lab.id)) in seen:
                matches[place] = match._replace(status=Status.STORED)
            seen.add(result)
    return matches


def save(store: Store, matches: list[Match], by: str) -> list[Case]:
    """Gives the case of each result that was new. Each is saved alone, so workers wait little."""
    changed = []
    for row, status, _, case in matches:
        if status is Status.MATCHED and case and row.entry:
            with store.writing() as db:
                changed += [case] * labs.add_if_new(db, case, by, row.entry.lab)
    return changed


def _match(store: Store, sites: Sites, row: Row, coded: list[Case], owners: set[int]) -> Match:
    if not row.entry:
        return Match(row, Status.UNREADABLE, row.fault)
    if not row.code:
        found = [case for each in owners if (case := worklist.get(store, sites, each))]
    elif not (found := [case for case in coded if not owners or case.id in owners]) and owners:
        return Match(row, Status.AMBIGUOUS, "its specimen id belongs to a case with another code")
    if len(found) == 1:
        return Match(row, Status.MATCHED, row.entry.lab.words, found[0])
    name = "case code" if row.code else "specimen id"
    if found:
        return Match(row, Status.AMBIGUOUS, f"{len(found)} cases have this {name}")
    return Match(row, Status.UNMATCHED, f"no case has this {name}")


def _by_code(store: Store, sites: Sites, code: str) -> list[Case]:
    """Only a whole code will do, as the start of one could be another patient's."""
    if len(start := key_start(code) or "") < CODE_DIGITS:
        return []
    return worklist.page(store, sites, Filter(code=start), MOST_ALIKE, None)


def _specimens(store: Store, sites: Sites) -> defaultdict[str, set[int]]:
    """The cases of each specimen that a clinic took, or that an earlier result names."""
    steps, results, owners = schema.steps, schema.labs, defaultdict(set)
    taken = sa.select(steps.c.detail, steps.c.case_id).filter_by(kind=StepKind.SPUTUM_TAKEN)
    named = sa.select(results.c.specimen, results.c.case_id)
    with store.reading() as db:
        for query in (taken, named):
            ours = query.filter_by(struck_out=False).join(schema.cases)
            for specimen, case_id in db.execute(ours.where(within(sites, schema.cases.c.site))):
                if alike := _alike(specimen):
                    owners[alike].add(case_id)
    return owners


def _alike(specimen: str) -> str:
    """Without what typists and spreadsheets change: case, spacing and leading zeros."""
    parts = re.findall(r"\d+|[^\W\d_]+", specimen.casefold())
    return " ".join(part.lstrip("0") or "0" for part in parts)
