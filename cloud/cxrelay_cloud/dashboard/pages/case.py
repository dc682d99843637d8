"""A case's page, and its forms."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Response
from pydantic import ConfigDict, Field, field_validator

from cxrelay.errors import InvalidError
from cxrelay.labs import OUTCOME_WORDS, positives
from cxrelay.model.decision import MAX_DISAGREEMENT
from cxrelay.next_step import next_step_words
from cxrelay.protocol.status import FIRST_VOCABULARY
from cxrelay.result import BY_MODEL, REVIEW_WORDS, Result, Review
from cxrelay.standing import findings_of
from cxrelay_cloud.dashboard import api
from cxrelay_cloud.dashboard.auth import Caller, Id, PageCaller
from cxrelay_cloud.dashboard.context import redirect
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store import ConflictError, audit, bundles, cases
from cxrelay_cloud.store.clinical import follow_ups, notices, pictures, retention, reviews, worklist
from cxrelay_cloud.store.clinical.labs import LabResult, StrikingOut
from cxrelay_cloud.store.clinical.reviews import Change, Judgement, Withdrawal
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database.text import Line, Note
from cxrelay_cloud.store.fleet import devices

router = APIRouter(prefix="/cases/{case_id}", route_class=OnceRoute)

MOST_SKIPPED = 100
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


class LabForm(LabResult):
    model_config = ConfigDict(extra="ignore")  # the form's own token

    @field_validator("date", mode="before")
    @classmethod
    def _unless_blank(cls, text: str | None) -> str | None:
        return text or None


class Round(Filter):
    """The list that a clinician is working through."""

    skipped: str = Field("", max_length=4000)  # open cases, each as its id and its revision


@router.get("")
def case_page(caller: PageCaller, case_id: Id) -> Response:
    return _page(caller, case_id)


@router.get("/next")
def next_case(caller: PageCaller, case_id: Id, wanted: Annotated[Round, Query()]) -> Response:
    """In the queue, the most urgent that was not skipped as it is now. Elsewhere, the one after."""
    store, sites = caller.store, caller.user.sites
    if caller.request.query_params.get("state", "open") != "open":
        found, skipped = worklist.page(store, sites, wanted, 1, case_id), []
    else:
        skipped, this = wanted.skipped.split(), worklist.get(store, sites, case_id)
        if this and (this.is_alert or this.state is cases.State.OPEN):
            skipped = [*skipped, f"{this.id}.{this.revision}"][-MOST_SKIPPED:]
        queue = wanted.model_copy(update={"state": "open"})
        found = [
            case
            for case in worklist.page(store, sites, queue, len(skipped) + 1, None)
            if f"{case.id}.{case.revision}" not in skipped
            and (case.is_alert or case.rank is not cases.Rank.CLEAR or wanted.finding)
        ]
    if not found:
        return redirect(f"/{_query(caller, skipped='')}")
    return redirect(f"/cases/{found[0].id}{_query(caller, skipped=' '.join(skipped))}")


@router.post("/verdict")
def give_verdict(caller: PageCaller, case_id: Id, form: Annotated[VerdictForm, Form()]) -> Response:
    return _submit(api.give_verdict, caller, case_id, form.judgement, "verdict")


@router.post("/lab")
def add_lab_result(caller: PageCaller, case_id: Id, form: Annotated[LabForm, Form()]) -> Response:
    return _submit(api.add_lab_result, caller, case_id, LabResult(**dict(form)), "lab")


@router.post("/lab-strike-out")
def strike_out(caller: PageCaller, case_id: Id, change: Annotated[StrikingOut, Form()]) -> Response:
    return _submit(api.strike_out_lab_result, caller, case_id, change, "lab-strike-out")


@router.post("/withdrawal")
def withdraw(caller: PageCaller, case_id: Id, change: Annotated[Withdrawal, Form()]) -> Response:
    return _submit(api.withdraw_case, caller, case_id, change, "withdrawal")


@router.post("/picture-request")
def ask_for_picture(caller: PageCaller, case_id: Id) -> Response:
    api.ask_for_picture(caller, case_id)
    return redirect(f"/cases/{case_id}{_query(caller)}")


@router.post("/erasure")
def erase(caller: PageCaller, case_id: Id) -> Response:
    api.erase_case(caller, case_id)
    return caller.page(
        "message.html",
        title="Case erased",
        text="The cloud keeps only its key, so that it cannot come back.",
    )


def _submit(
    act: Callable[..., object], caller: Caller, case_id: int, change: Change, form: str
) -> Response:
    """If it is turned down, the page comes back as the case now is, with what was typed."""
    try:
        act(caller, case_id, change)
    except (InvalidError, ConflictError) as error:
        status = 409 if isinstance(error, ConflictError) else 422
        return _page(
            caller, case_id, status, error=str(error), typed={type(change).__name__: change}
        )
    return redirect(f"/cases/{case_id}{_query(caller)}#saved-{form}")  # see drafts.js


def _query(caller: Caller, **changes: str) -> str:
    """The `Round` that the page was opened in, for its links and forms to keep."""
    fields = dict(caller.request.query_params) | changes
    query = urlencode({key: it for key, it in fields.items() if it and key in Round.model_fields})
    return query and f"?{query}"


def _page(caller: Caller, case_id: int, status: int = 200, **more: Any) -> Response:
    store, details = caller.store, caller.view_case(case_id)
    case = details.case
    manifest = reviews.manifest_of(store, details)
    heartbeat = devices.last_heartbeat(store, case.address)
    history = [
        (at, BY_MODEL, "diagnosed", _in_history(each.result))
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
        next_step=next_step_words(details.standing),
        standing=details.standing,
        found=findings_of(details.standing),
        is_positive=bool(positives(details.labs)),
        outcomes=OUTCOME_WORDS,
        steps=follow_ups.steps_of(store, case),
        device_is_older=not heartbeat or heartbeat.reads == FIRST_VOCABULARY,
        query=_query(caller),
        findings=bundles.known_findings(manifest),
        choices=reviews.choices(manifest),
        suggested=reviews.suggested(details),
        reasons=[
            (REVIEW_WORDS[each], WHY[each]) for each in details.diagnosis.result.review_reasons
        ],
        history=sorted(history, key=lambda entry: entry[0], reverse=True),
        why_no_picture=pictures.why_not_sent(store, case),
        deleted=retention.deleted(store, case),
        is_undelivered=notices.pending(store, case) is not None,
        **{"typed": {}} | more,
    )


def _in_history(result: Result) -> str:
    profile = f", profile {result.profile}" if result.profile else ""
    return f"{result.headline}\nBundle {result.bundle}{profile}"
