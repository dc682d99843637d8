"""The dashboard's pages, pictures and JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi import Path as PathParameter
from fastapi.templating import Jinja2Templates

from cxrelay.heat import heat_png
from cxrelay.result import short_code
from cxrelay_cloud.store import Case, Store

PAGE_SIZE = 50
MAX_ID = 2**63 - 1

FileNames = Callable[[str], list[str]]  # from a case's key; only `up` has the device at hand
Before = Annotated[int | None, Query(ge=0, le=MAX_ID)]


def pages(store: Store, file_names: FileNames | None) -> APIRouter:
    router = APIRouter()
    templates = Jinja2Templates(Path(__file__).parent / "templates")
    templates.env.filters["short_code"] = short_code
    templates.env.globals["file_names"] = file_names

    def stored_case(case_id: Annotated[int, PathParameter(ge=0, le=MAX_ID)]) -> Case:
        if case := store.get(case_id):
            return case
        raise HTTPException(404, "There is no such case.")

    @router.get("/")
    def case_list(request: Request, before: Before = None) -> Response:
        found = store.newest(PAGE_SIZE + 1, before)
        context = {
            "cases": found[:PAGE_SIZE],
            "has_older": len(found) > PAGE_SIZE,
            "malformed": store.malformed_messages(),
        }
        return templates.TemplateResponse(request, "cases.html", context)

    @router.get("/cases/{case_id}")
    def case_page(request: Request, case: Annotated[Case, Depends(stored_case)]) -> Response:
        context = {"case": case, "has_film": store.picture(case.id) is not None}
        return templates.TemplateResponse(request, "case.html", context)

    @router.get("/cases/{case_id}/film.webp")
    def film(case: Annotated[Case, Depends(stored_case)]) -> Response:
        if picture := store.picture(case.id):
            return Response(picture, media_type="image/webp")
        raise HTTPException(404, "The device has not sent this case's picture.")

    @router.get("/cases/{case_id}/heat.png")
    def heat(case: Annotated[Case, Depends(stored_case)]) -> Response:
        return Response(heat_png(case.diagnosis.scores.heat_map), media_type="image/png")

    @router.get("/api/cases")
    def case_records(before: Before = None) -> list[dict[str, Any]]:
        return [{"id": case.id} | case.record() for case in store.newest(PAGE_SIZE, before)]

    return router
