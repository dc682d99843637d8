"""The JSON API. Pages take their pictures and exports from here too."""

import calendar
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, model_validator

from cxrelay.imaging.heat_map import heat_png
from cxrelay_cloud import exports
from cxrelay_cloud.dashboard.auth import MAX_ID, ApiCaller, Id
from cxrelay_cloud.dashboard.downloads import attachment
from cxrelay_cloud.exports import cascade as cascade_file
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import Record
from cxrelay_cloud.store.clinical import cascade, labs, pictures, programme, reviews
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users.accounts import Role

router = APIRouter(prefix="/api")

Weeks = Annotated[int, Query(ge=1, le=104, description="How many, up to this one.")]
WhichMap = Annotated[str, Query(description="For this finding alone. Without it, for any lesion.")]


class Listing(Filter):
    after: int | None = Field(
        None, ge=0, le=MAX_ID, description="The last `id` of the page before."
    )
    limit: int = Field(50, ge=1, le=500, description="The most cases on a page.")


class Exporting(Filter):
    format: Literal["jsonl", "csv", "fhir", "labelled"] = "jsonl"


class Period(BaseModel):
    """A calendar month, or a range of days. With neither, this month."""

    site: Line = ""
    month: str | None = Field(
        None, pattern=r"^[1-9]\d{3}-(0[1-9]|1[0-2])$", description="Such as 2027-01."
    )
    since: date | None = Field(None, description="The first film's day.")
    until: date | None = Field(None, description="The last. Without it, the end of the month.")

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.first > self.last:
            raise ValueError("the first day is after the last")
        return self

    @property
    def first(self) -> date:
        return self.since or self._in_month.replace(day=1)

    @property
    def last(self) -> date:
        day = self._in_month
        return self.until or day.replace(day=calendar.monthrange(day.year, day.month)[1])

    @property
    def _in_month(self) -> date:
        if self.month:
            return date.fromisoformat(f"{self.month}-01")
        return self.until or self.since or datetime.now(UTC).date()


@router.get("/cases")
def list_cases(caller: ApiCaller, wanted: Annotated[Listing, Query()]) -> list[Record]:
    """A page of the cases at your sites."""
    listed = caller.list_cases(wanted, wanted.limit, wanted.after)
    return [each.record for each in cases.details(caller.store, listed)]


@router.get("/cases/{case_id}")
def get_case(caller: ApiCaller, case_id: Id) -> Record:
    """One case."""
    return caller.view_case(case_id).record


@router.get("/cases/{case_id}/film.webp", response_class=Response)
def get_film(caller: ApiCaller, case_id: Id) -> Response:
    """The picture of the lungs, if the device has sent it."""
    case = caller.view_case(case_id, Action.VIEWED_FILM).case
    if picture := pictures.picture(caller.store, case):
        return Response(picture, media_type="image/webp")
    raise HTTPException(404, "This case's picture has not been sent, or has been deleted.")


@router.get("/cases/{case_id}/heat.png", response_class=Response)
def get_heat_map(caller: ApiCaller, case_id: Id, finding: WhichMap = "") -> Response:
    """A see-through image, to stretch over the picture edge to edge."""
    scores = caller.view_case(case_id).diagnosis.scores
    if not (heat_map := scores.finding_maps.get(finding) if finding else scores.heat_map):
        own = ", ".join(scores.finding_maps) or "none"
        raise HTTPException(404, f"The findings with a heat map in this case are: {own}.")
    return Response(heat_png(heat_map), media_type="image/png")


@router.post("/cases/{case_id}/verdict")
def give_verdict(caller: ApiCaller, case_id: Id, change: reviews.Judgement) -> Record:
    """Confirm or overrule the model. Answers 409 if the case has changed. For clinicians."""
    with caller.changing(case_id) as details:
        reviews.judge(caller.store, details, caller.user.name, change)
    return get_case(caller, case_id)


@router.post("/cases/{case_id}/lab")
def add_lab_result(caller: ApiCaller, case_id: Id, change: labs.LabResult) -> Record:
    """Add a lab result. Earlier ones are kept. For clinicians."""
    with caller.changing(case_id) as details:
        labs.add(caller.store, details, caller.user.name, change)
    return get_case(caller, case_id)


@router.post("/cases/{case_id}/lab-strike-out")
def strike_out_lab_result(caller: ApiCaller, case_id: Id, change: labs.StrikingOut) -> Record:
    """Strike out a lab result that was entered by mistake. For clinicians."""
    with caller.changing(case_id) as details:
        labs.strike_out(caller.store, details, caller.user.name, change)
    return get_case(caller, case_id)


@router.post("/cases/{case_id}/withdrawal")
def withdraw_case(caller: ApiCaller, case_id: Id, change: reviews.Withdrawal) -> Record:
    """Tell the clinic to disregard the result. A later verdict undoes this. For clinicians."""
    with caller.changing(case_id) as details:
        reviews.withdraw(caller.store, details.case, caller.user.name, change)
    return get_case(caller, case_id)


@router.post("/cases/{case_id}/picture-request", status_code=202, response_class=Response)
def ask_for_picture(caller: ApiCaller, case_id: Id) -> None:
    """Ask the device for its sharpest picture. For clinicians."""
    with caller.changing(case_id) as details:
        reviews.ask_for_picture(caller.store, details.case, caller.user.name)


@router.delete("/cases/{case_id}", status_code=204)
def erase_case(caller: ApiCaller, case_id: Id) -> None:
    """Erase a case from the cloud for good. For admins."""
    with caller.changing(case_id, Role.ADMIN) as details:
        reviews.erase(caller.store, details.case, caller.user.name)


@router.get("/devices")
def list_devices(caller: ApiCaller) -> list[devices.Device]:
    """The devices at your sites, silent ones first, each with its progress in a rollout."""
    return devices.fleet(caller.store, caller.user.sites)


@router.get("/programme")
def get_programme(caller: ApiCaller, weeks: Weeks = 12) -> programme.Programme:
    """Sums by site and week, and agreement with lab results."""
    return programme.programme(caller.store, caller.user.sites, weeks)


@router.get("/cascade")
def get_cascade(
    caller: ApiCaller, period: Annotated[Period, Query()]
) -> dict[str, cascade.Cascade]:
    """By site, how many people reached each step from film to treatment, and how many wait."""
    return cascade.by_site(caller.store, caller.sites(period.site), period.first, period.last)


@router.get("/cascade.csv", response_class=Response)
def download_cascade(caller: ApiCaller, period: Annotated[Period, Query()]) -> Response:
    """The same as a spreadsheet, with the yield and the number needed to screen."""
    return Response(
        cascade_file.write(get_cascade(caller, period), period.first, period.last),
        media_type="text/csv",
        headers=attachment("cascade", "csv", period.site, period.first, period.last),
    )


@router.get("/export", response_class=StreamingResponse)
def export_cases(caller: ApiCaller, wanted: Annotated[Exporting, Query()]) -> Response:
    """Every matching case, oldest first, as `cxrelay export` gives them."""
    sites = caller.sites(wanted.site)
    caller.log_access(Action.EXPORTED, detail=str(wanted))
    form = exports.FORMATS[wanted.format]
    return StreamingResponse(
        exports.export(caller.store, sites, wanted, wanted.format),
        media_type=form.media_type,
        headers=attachment("cases", form.suffix, wanted.site, wanted.since, wanted.until),
    )
