"""A site's latest fit, as a table of proposed profiles. Nothing changes until one is approved."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, TypeAdapter

from cxrelay.calibration.fitting import (
    SENSITIVITIES,
    Evidence,
    Fitter,
    Goal,
    Option,
    TooFewLabelsError,
)
from cxrelay.calibration.outcomes import Outcomes
from cxrelay.errors import InvalidError
from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.manifest import Thresholds
from cxrelay.model.profile import Profile
from cxrelay_cloud.calibration.site_films import read_site
from cxrelay_cloud.store import ConflictError, Store, audit, bundles
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.calibration import profiles
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import proposals

BUDGETS = (5, 10, 20, 30, 50)  # sputum tests per 100 people
_OPTIONS = TypeAdapter(list[Option])


class Row(BaseModel):
    profile: str | None
    goal: Goal | None
    thresholds: Thresholds
    corrected: list[str]  # the scores that it corrects
    outcomes: Outcomes

    @classmethod
    def of(cls, option: Option) -> Self:
        ensemble = option.profile.ensemble
        return cls(
            profile=option.profile.id or None,
            goal=option.goal,
            thresholds=ensemble.thresholds,
            corrected=list(ensemble.corrections),
            outcomes=option.outcomes,
        )


class Proposal(BaseModel):
    by: str
    at: datetime
    labelled: int  # cases
    in_force: Row  # when it was fitted
    rows: list[Row]
    lacking: list[str]  # why a sensitivity has no row
    evidence: dict[str, Evidence]  # by score


def propose(store: Store, site: str, bundle_id: str, own: Goal, by: str) -> Proposal:
    """The usual sensitivities and budgets, and those of the site's own goal."""
    with TemporaryDirectory() as folder:
        bundle = bundles.fetch(store, bundle_id, Path(folder))
        films, labelled = read_site(store, site, bundle)
    if own.screen_for and own.screen_for not in bundle.manifest.findings:
        raise InvalidError(f"This bundle gives no score for {own.screen_for}.")
    fitter = Fitter(films, profiles.in_force(store, site, bundle_id))
    budgets = (*BUDGETS, own.tests_per_100) if TUBERCULOSIS in bundle.manifest.findings else ()
    wanted = {"sensitivity": (*SENSITIVITIES, own.sensitivity), "tests_per_100": budgets}
    options, lacking = [], []
    for kind, values in wanted.items():
        for value in sorted({*filter(None, values)}):
            try:
                options.append(fitter.fit(Goal(screen_for=own.screen_for, **{kind: value})))
            except TooFewLabelsError as error:
                lacking.append(str(error))
    proposal = Proposal(
        by=by,
        at=datetime.now(UTC),
        labelled=labelled,
        in_force=Row.of(fitter.in_force()),
        rows=list(map(Row.of, options)),
        lacking=lacking,
        evidence=fitter.evidence(),
    )
    row = {"proposal": proposal.model_dump_json(), "options": _OPTIONS.dump_json(options).decode()}
    with store.writing() as db:
        db.execute(upsert(db, proposals, row), row | {"site": site, "bundle": bundle_id})
        words = f"Bundle {bundle_id}, on {proposal.labelled:,} labelled cases."
        audit.log(db, by, Action.FITTED, detail=words, site=site)
    return proposal


def latest(store: Store, site: str, bundle: str) -> Proposal | None:
    text = _stored(store, site, bundle, "proposal")
    return Proposal.model_validate_json(text) if text else None


def approve(
    store: Store, site: str, bundle: str, row: str | None, named: Sequence[str] | None, by: str
) -> None:
    """`row` is a profile of the proposal. With none, only the names change."""
    profile = now = profiles.in_force(store, site, bundle)
    words = "The thresholds stay."
    if row:
        options = _OPTIONS.validate_json(_stored(store, site, bundle, "options") or "[]")
        if not (option := next((each for each in options if each.profile.id == row), None)):
            raise ConflictError("Nothing was approved, as the site has been fitted again since.")
        profile, words = option.profile, f"{option.goal}."
    known = profile.ensemble.thresholds.findings
    names = tuple(sorted({*(now.named if named is None else named)}))
    if not known.keys() >= {*names}:
        raise InvalidError(f"Choose among these findings: {', '.join(known)}.")
    if row or names != tuple(sorted(now.named)):
        summary = f"{words} {_names_in_words(names, profile)}"
        profiles.approve(store, site, profile.changed(named=names, bundle=bundle), by, summary)


def _names_in_words(names: Sequence[str], profile: Profile) -> str:
    only = profile.ensemble.thresholds.screen_for
    return f"Screens for {only} only. " * bool(only) + f"Names {', '.join(names) or 'nothing'}."


def _stored(store: Store, site: str, bundle: str, column: str) -> str | None:
    with store.reading() as db:
        text: str | None = db.scalar(
            sa.select(proposals.c[column]).filter_by(site=site, bundle=bundle)
        )
    return text
