"""Error responses, as JSON for the API and as a page for people."""

import logging
import re
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from cxrelay.errors import InvalidError, StorageError
from cxrelay_cloud.dashboard.auth import session_user
from cxrelay_cloud.dashboard.context import redirect, render
from cxrelay_cloud.store import ConflictError

log = logging.getLogger(__name__)

TITLES = {
    403: "Not allowed",
    404: "Not found",
    409: "Nothing was saved",
    422: "That could not be used",
    500: "Something went wrong",
    503: "Not available just now",
}


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        if error.status_code == 401 and not _wants_json(request):
            path = f"{request.url.path}?{request.url.query}".rstrip("?")
            back = path if request.method == "GET" else _came_from(request) or "/"
            return redirect(f"/login?{urlencode({'next': back})}")
        response = _answer(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        faults = (
            f"{each['loc'][-1]}: {each['msg'].removeprefix('Value error, ')}."
            for each in error.errors()
        )
        return _answer(request, 422, " ".join(faults))

    @app.exception_handler(InvalidError)
    def invalid(request: Request, error: InvalidError) -> Response:
        return _answer(request, 422, str(error))

    @app.exception_handler(ConflictError)
    def conflict(request: Request, error: ConflictError) -> Response:
        return _answer(request, 409, str(error))

    @app.exception_handler(StorageError)
    def outage(request: Request, error: StorageError) -> Response:
        log.error("%s", error)
        return _answer(request, 503, "The cloud's store is not answering. Try again in a moment.")

    @app.exception_handler(Exception)
    def fault(request: Request, _: Exception) -> Response:
        return _answer(request, 500, "This is a fault in cxrelay, and is in its log. Try again.")


def _wants_json(request: Request) -> bool:
    path = request.url.path
    return path in ("/events", "/healthz") or (path.startswith("/api/") and path != "/api/docs")


def _answer(request: Request, status: int, text: str) -> Response:
    if _wants_json(request):
        return JSONResponse({"detail": text}, status)
    title, back = TITLES.get(status, HTTPStatus(status).phrase), _came_from(request)
    user = session_user(request) if status < 500 else None  # the store may be what is at fault
    return render(request, "message.html", status, title=title, text=text, user=user, back=back)


def _came_from(request: Request) -> str | None:
    """The page of ours that had the form or the link. A case's forms can come back as its page."""
    page = urlsplit(request.headers.get("referer", ""))
    if page.netloc != request.headers.get("host") or not re.fullmatch(r"/(\w[\w/-]*)?", page.path):
        return None
    path = re.sub(r"^(/cases/\d+|/labs)/.*", r"\1", page.path)
    return f"{path}?{page.query}".rstrip("?")
