"""A case's page, and its forms."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response
from pydantic import Field

from cxrelay.errors import InvalidError
from cxrelay.model.decision import MAX_DISAGREEMENT
from cxrelay.next_step import next_step_words
from cxrelay.result import REVIEW_WORDS, Result, Review
from cxrelay_cloud.dashboard import api
from cxrelay_cloud.dashboard.auth import Caller, Id, PageCaller
from cxrelay_cloud.dashboard.context import redirect
from cxrelay_cloud.store import ConflictError, audit, bundles, cases
from cxrelay_cloud.store.clinical import notices, pictures, reviews, worklist
from cxrelay_cloud.store.clinical.reviews import (
    Change,
    Judgement,
    LabResult,
    Withdrawal,
)
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database.text import Line, Note

router = APIRouter(prefix="/cases/{case_id}")

WHY = {
    Review.TRIAL: "The bundle is from a trial of training, and its scores mean nothing.",
    Review.URGENT: "The score for pneumothorax is high. Look for one before anything else.",
    Review.ABNORMAL: "The model sees something wrong, but flags no finding that it may name.",
    Review.LUNG_CUT_OFF: "The clinic is asked for another film. The scores are of this one.",
    Review.LUNG_IN_DOUBT: "It may be cut off, blank, or white with disease. If need be, repeat it.",
    Review.SUSPECTED_BEFORE: "The clinic may have seen an earlier result that flagged a finding.",
    Review.CHILD: "The model is not to be trusted on a child's chest.",
    Review.OUT_OF_DISTRIBUTION: "Its scores may mean little on such a film.",
    Review.DISAGREEMENT: f"Two members differ by over {MAX_DISAGREEMENT * 100:.0f} points.",
}


class VerdictForm(Change):
    """A button with a `label`, such as "No finding", counts for more than the ticked boxes."""

    findings: list[Line] = Field([], max_length=100)
    label: Line = ""
    note: Note = ""

    @property
    def judgement(self) -> Judgement:
        if self.label:
            return Judgement(revision=self.revision, label=self.label, note=self.note)
        return Judgement(revision=self.revision, findings=self.findings, note=self.note)


@router.get("")
def case_page(caller: PageCaller, case_id: Id) -> Response:
    return _page(caller, case_id)


@router.get("/next")
def next_case(caller: PageCaller, case_id: Id) -> Response:
    """The one after this in the queue, or at its end the first that is still open."""
    for after in (case_id, None):
        found = worklist.page(caller.store, caller.user.sites, Filter(state="open"), 1, after)
        if found and found[0].id != case_id and found[0].rank is not cases.Rank.CLEAR:
            return redirect(f"/cases/{found[0].id}")
    return redirect("/")


@router.post("/verdict")
def give_verdict(caller: PageCaller, case_id: Id, form: Annotated[VerdictForm, Form()]) -> Response:
    return _submit(api.give_verdict, caller, case_id, form.judgement)


@router.post("/lab")
def add_lab_result(
    caller: PageCaller, case_id: Id, change: Annotated[LabResult, Form()]
) -> Response:
    return _submit(api.add_lab_result, caller, case_id, change)


@router.post("/withdrawal")
def withdraw(caller: PageCaller, case_id: Id, change: Annotated[Withdrawal, Form()]) -> Response:
    return _submit(api.withdraw_case, caller, case_id, change)


@router.post("/picture-request")
def ask_for_picture(caller: PageCaller, case_id: Id) -> Response:
    api.ask_for_picture(caller, case_id)
    return redirect(f"/cases/{case_id}")


@router.post("/erasure")
def erase(caller: PageCaller, case_id: Id) -> Response:
    api.erase_case(caller, case_id)
    return caller.page(
        "message.html",
        title="Case erased",
        text="The cloud keeps only its key, so that it cannot come back.",
    )


def _submit(act: Callable[..., object], caller: Caller, case_id: int, change: Change) -> Response:
    """If it is turned down, the page comes back as the case now is, with what was typed."""
    try:
        act(caller, case_id, change)
    except (InvalidError, ConflictError) as error:
        status = 409 if isinstance(error, ConflictError) else 422
        return _page(
            caller, case_id, status, error=str(error), typed={type(change).__name__: change}
        )
    return redirect(f"/cases/{case_id}")


def _page(caller: Caller, case_id: int, status: int = 200, **more: Any) -> Response:
    store, details = caller.store, caller.view_case(case_id)
    case = details.case
    manifest = reviews.manifest_of(store, details)
    history = [
        (at, "The model", "diagnosed", _in_history(each.result))
        for at, each in cases.all_diagnoses(store, case)
    ] + [(row.at, row.actor, row.action, row.detail) for row in audit.history(store, case)]
    return caller.page(
        "case/page.html",
        status,
        case=case,
        result=details.diagnosis.result,
        scores=details.diagnosis.scores,
        labs=details.labs,
        manifest=manifest,
        finding_scores=details.finding_scores(manifest),
        next_step=next_step_words(details.record),
        findings=bundles.known_findings(manifest),
        choices=reviews.choices(manifest),
        suggested=reviews.suggested(details),
        reasons=[
            (REVIEW_WORDS[each], WHY[each]) for each in details.diagnosis.result.review_reasons
        ],
        history=sorted(history, key=lambda entry: entry[0], reverse=True),
        why_no_picture=pictures.why_not_sent(store, case),
        is_undelivered=notices.pending(store, case) is not None,
        **{"typed": {}} | more,
    )


def _in_history(result: Result) -> str:
    profile = f", profile {result.profile}" if result.profile else ""
    return f"{result.headline}\nBundle {result.bundle}{profile}"
