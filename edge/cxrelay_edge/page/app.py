"""Today's patients, each with a headline, the next step, the picture and its heat map."""

import os
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.templating import Jinja2Templates

from cxrelay.imaging.heat_map import heat_png
from cxrelay.next_step import is_urgent, next_step_words
from cxrelay.protocol.topics import Address
from cxrelay.result import short_code
from cxrelay_edge.health import Health
from cxrelay_edge.storage.exam_log import Exam, Picture
from cxrelay_edge.storage.outbox import Outbox

PAGE_SIZE = 200
MAX_DAYS, MAX_ID = 3660, 2**63 - 1


def clinic_app(
    address: Address,
    outbox: Outbox,
    health: Health,
    is_linked: Callable[[], bool],
) -> Starlette:
    templates = Jinja2Templates(Path(__file__).parent / "templates")
    templates.env.filters.update(short_code=short_code, patient=_patient, local=_local_time)
    templates.env.globals.update(is_urgent=is_urgent, next_step_words=next_step_words)

    def patients(request: Request) -> Response:
        days = min(_number(request, "days") or 1, MAX_DAYS)
        now = datetime.now().astimezone()
        since = now.replace(hour=0, minute=0, second=0) - timedelta(days - 1)
        before = min(_number(request, "before") or MAX_ID, MAX_ID)
        exams = outbox.exams.recent((now - since).total_seconds(), PAGE_SIZE + 1, before)
        context = {
            "address": address,
            "now": now,
            "days": days,
            "exams": exams[:PAGE_SIZE],
            "has_more": len(exams) > PAGE_SIZE,
            "linked": is_linked(),
            "waiting": outbox.messages.backlog().unanswered,
            "faults": health.faults,
        }
        return templates.TemplateResponse(request, "patients.html", context)

    def kept_picture(request: Request) -> Picture:
        if kept := outbox.exams.picture(request.path_params["case"]):
            return kept
        raise HTTPException(404, "The device keeps no such film.")

    def picture(request: Request) -> Response:
        return Response(kept_picture(request).webp, media_type="image/webp")

    def heat(request: Request) -> Response:
        return Response(heat_png(kept_picture(request).heat_map), media_type="image/png")

    return Starlette(
        routes=[
            Route("/", patients),
            Route("/films/{case}.webp", picture),
            Route("/heat/{case}.png", heat),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ]
    )


def _number(request: Request, name: str) -> int:
    text = request.query_params.get(name, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise HTTPException(400, f"`{name}` must be a whole number.")
    return int(text)


def _patient(exam: Exam) -> str:
    """DICOM's Family^Given^Middle as people write it, or the file's name where there is none."""
    spellings = exam.identity.get("PatientName", "").split("=")
    parts = ([part.strip() for part in spelling.split("^")] for spelling in spellings)
    names = [", ".join(filter(None, (family, " ".join(rest).strip()))) for family, *rest in parts]
    return " / ".join(filter(None, names)) or os.fsencode(exam.name).decode(errors="replace")


def _local_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()
