"""The patients, with what needs attention on top; one patient's slip; and the steps taken."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.templating import Jinja2Templates

from cxrelay.errors import CxrelayError, InvalidError
from cxrelay.imaging.heat_map import heat_png
from cxrelay.protocol.follow_ups import MAX_SPECIMEN, StepKind
from cxrelay.protocol.topics import Address
from cxrelay_edge.health import Health
from cxrelay_edge.page import formatting, search
from cxrelay_edge.storage.exam_log import Exam, Picture
from cxrelay_edge.storage.outbox import Outbox

PAGE_SIZE = 200
MAX_DAYS, MAX_ID = 3660, 2**63 - 1
MAX_REQUEST_BYTES = 10_000
RECORDED = {kind.value: kind for kind in StepKind if kind.is_by_hand}

type Form = dict[str, str]


def clinic_app(
    address: Address,
    outbox: Outbox,
    health: Health,
    is_linked: Callable[[], bool],
) -> Starlette:
    templates = Jinja2Templates(Path(__file__).parent / "templates")
    templates.env.filters.update(formatting.FILTERS)
    templates.env.globals.update(
        formatting.FUNCTIONS, address=address, kinds=RECORDED, max_specimen=MAX_SPECIMEN
    )
    templates.env.globals["corrected"] = outbox.exams.corrected

    def page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
        values["now"] = datetime.now().astimezone()
        return templates.TemplateResponse(request, name, values, status)

    def patients(request: Request) -> Response:
        asked = dict(request.query_params)
        days, typed = min(_number(asked, "days") or 1, MAX_DAYS), asked.get("q", "").strip()
        before = min(_number(asked, "before") or MAX_ID, MAX_ID)
        now = datetime.now().astimezone()
        since = now.replace(hour=0, minute=0, second=0) - timedelta(days - 1)
        by_date = (now - since).total_seconds()
        seconds = outbox.exams.despite_the_date(by_date)
        late = outbox.exams.late(seconds, PAGE_SIZE + 1, before)
        if typed:
            exams = outbox.exams.matching(partial(search.matches, typed), PAGE_SIZE + 1, before)
        else:
            exams = late if "late" in asked else outbox.exams.recent(seconds, PAGE_SIZE + 1, before)
        return page(
            request,
            "patients.html",
            days=days,
            doubts_date=seconds > by_date,
            typed=typed,
            is_late="late" in asked,
            late=f"over {PAGE_SIZE}" if len(late) > PAGE_SIZE else len(late),
            attention=outbox.exams.needing_attention(),
            exams=exams[:PAGE_SIZE],
            has_more=len(exams) > PAGE_SIZE,
            linked=is_linked(),
            waiting=outbox.messages.backlog().unanswered,
            unread=health.unread,
            faults=health.faults,
        )

    def exam_of(case: str, number: int = 0) -> Exam:
        if exam := outbox.exams.of_case(case, number):
            return exam
        raise HTTPException(404, "The device knows no such case.")

    def slip(request: Request) -> Response:
        number = min(_number(dict(request.query_params), "exam"), MAX_ID)
        return page(request, "slip.html", exam=exam_of(request.path_params["case"], number))

    def record(case: str, form: Form) -> None:
        if not (kind := RECORDED.get(form.get("kind", ""))):
            raise InvalidError(f"A step is one of: {', '.join(RECORDED)}.")
        outbox.follow_ups.record(case, kind, form.get("specimen", ""))

    def strike_out(case: str, form: Form) -> None:
        outbox.follow_ups.strike_out(case, form.get("step", ""))

    def acknowledge(case: str, form: Form) -> None:
        if result := exam_of(case).result:
            outbox.follow_ups.acknowledge(case, _number(form, "alerts"), result.headline)

    def kept_picture(request: Request) -> Picture:
        if kept := outbox.exams.picture(request.path_params["case"]):
            return kept
        raise HTTPException(404, "The device keeps no such film.")

    def picture(request: Request) -> Response:
        return Response(kept_picture(request).webp, media_type="image/webp")

    def heat(request: Request) -> Response:
        return Response(heat_png(kept_picture(request).heat_map), media_type="image/png")

    def refused(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return page(request, "error.html", error.status_code, text=error.detail)
        return page(
            request, "error.html", 422 if isinstance(error, InvalidError) else 500, text=str(error)
        )

    return Starlette(
        routes=[
            Route("/", patients),
            Route("/cases/{case}/slip", slip),
            Route("/cases/{case}/step", _taking_form(record), methods=["POST"]),
            Route("/cases/{case}/strike-out", _taking_form(strike_out), methods=["POST"]),
            Route("/cases/{case}/acknowledgement", _taking_form(acknowledge), methods=["POST"]),
            Route("/films/{case}.webp", picture),
            Route("/heat/{case}.png", heat),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        exception_handlers={HTTPException: refused, CxrelayError: refused},
        max_body_size=MAX_REQUEST_BYTES,
    )


def _taking_form(act: Callable[[str, Form], None]) -> Callable[[Request], Awaitable[Response]]:
    """Afterwards the browser returns to the list that it was on."""

    async def endpoint(request: Request) -> Response:
        # A browser sends the password with any site's form, but says whose the form was.
        origin = request.headers.get("origin")
        if origin and origin.partition("://")[2] != request.headers.get("host"):
            raise HTTPException(403, "This form came from another site.")
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        await run_in_threadpool(act, request.path_params["case"], form)
        return RedirectResponse(f"/?{urlsplit(form.get('back', '')).query}".rstrip("?"), 303)

    return endpoint


def _number(fields: Form, name: str) -> int:
    text = fields.get(name, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise HTTPException(400, f"`{name}` must be a whole number.")
    return int(text)
