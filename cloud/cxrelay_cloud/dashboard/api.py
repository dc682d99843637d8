"""The JSON API. Pages take their pictures and exports from here too."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from cxrelay.imaging.heat_map import heat_png
from cxrelay_cloud import exports
from cxrelay_cloud.dashboard.visitor import MAX_ID, Calling, Id
from cxrelay_cloud.store import cases, devices, pictures, programme, reviews
from cxrelay_cloud.store.accounts import Role
from cxrelay_cloud.store.cases import Record
from cxrelay_cloud.store.events import Action
from cxrelay_cloud.store.worklist import Filter

router = APIRouter(prefix="/api")

Weeks = Annotated[int, Query(ge=1, le=104, description="How many, up to this one.")]


class Listing(Filter):
    after: int | None = Field(
        None, ge=0, le=MAX_ID, description="The last `id` of the page before."
    )
    limit: int = Field(50, ge=1, le=500, description="The most cases on a page.")


class Exporting(Filter):
    format: Literal["jsonl", "csv", "fhir", "labelled"] = "jsonl"


@router.get("/cases")
def list_cases(visitor: Calling, wanted: Annotated[Listing, Query()]) -> list[Record]:
    """A page of the cases at your sites."""
    listed = visitor.list_cases(wanted, wanted.limit, wanted.after)
    return [each.record for each in cases.details(visitor.store, listed)]


@router.get("/cases/{case_id}")
def get_case(visitor: Calling, case_id: Id) -> Record:
    """One case."""
    return visitor.look_at(case_id).record


@router.get("/cases/{case_id}/film.webp", response_class=Response)
def get_film(visitor: Calling, case_id: Id) -> Response:
    """The lung frame, if the device has sent it."""
    case = visitor.look_at(case_id, Action.VIEWED_FILM).case
    if picture := pictures.picture(visitor.store, case):
        return Response(picture, media_type="image/webp")
    raise HTTPException(404, "The device has not sent this case's picture.")


@router.get("/cases/{case_id}/heat.png", response_class=Response)
def get_heat_map(visitor: Calling, case_id: Id) -> Response:
    """A see-through image, to stretch over the film edge to edge."""
    heat_map = visitor.look_at(case_id).diagnosis.scores.heat_map
    return Response(heat_png(heat_map), media_type="image/png")


@router.post("/cases/{case_id}/verdict")
def give_verdict(visitor: Calling, case_id: Id, change: reviews.Judgement) -> Record:
    """Confirm or overrule the model. Answers 409 if the case has changed. For clinicians."""
    with visitor.changing(case_id) as details:
        reviews.judge(visitor.store, details, visitor.user.name, change)
    return get_case(visitor, case_id)


@router.post("/cases/{case_id}/lab")
def add_lab_result(visitor: Calling, case_id: Id, change: reviews.LabResult) -> Record:
    """Add or replace the lab result for a finding. For clinicians."""
    with visitor.changing(case_id) as details:
        reviews.add_lab(visitor.store, details, visitor.user.name, change)
    return get_case(visitor, case_id)


@router.post("/cases/{case_id}/withdrawal")
def withdraw_case(visitor: Calling, case_id: Id, change: reviews.Withdrawal) -> Record:
    """Tell the clinic to disregard the result. A later verdict undoes this. For clinicians."""
    with visitor.changing(case_id) as details:
        reviews.withdraw(visitor.store, details.case, visitor.user.name, change)
    return get_case(visitor, case_id)


@router.post("/cases/{case_id}/picture-request", status_code=202, response_class=Response)
def ask_for_picture(visitor: Calling, case_id: Id) -> None:
    """Ask the device for its sharpest picture. For clinicians."""
    with visitor.changing(case_id) as details:
        reviews.ask_for_picture(visitor.store, details.case, visitor.user.name)


@router.delete("/cases/{case_id}", status_code=204)
def erase_case(visitor: Calling, case_id: Id) -> None:
    """Erase a case from the cloud for good. For admins."""
    with visitor.changing(case_id, Role.ADMIN) as details:
        reviews.erase(visitor.store, details.case, visitor.user.name)


@router.get("/devices")
def list_devices(visitor: Calling) -> list[devices.Device]:
    """The devices at your sites, silent ones first."""
    return devices.fleet(visitor.store, visitor.user.sites)


@router.get("/programme")
def get_programme(visitor: Calling, weeks: Weeks = 12) -> programme.Programme:
    """Sums by site and week, and agreement with lab results."""
    return programme.programme(visitor.store, visitor.user.sites, weeks)


@router.get("/export", response_class=StreamingResponse)
def export_cases(visitor: Calling, wanted: Annotated[Exporting, Query()]) -> Response:
    """Every matching case, oldest first, as `cxrelay export` gives them."""
    visitor.log_sight(Action.EXPORTED, detail=str(wanted))
    form = exports.FORMATS[wanted.format]
    return StreamingResponse(
        exports.export(visitor.store, visitor.user.sites, wanted, wanted.format),
        media_type=form.media_type,
        headers={"Content-Disposition": f'attachment; filename="cxrelay-cases.{form.suffix}"'},
    )
