"""What every request can use, logged in or not: the store, templates and the CSRF check."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates
from wtforms import Form
from wtforms.csrf.session import SessionCSRF

from cxrelay.settings.schema import DashboardSettings
from cxrelay_cloud.dashboard import charts, formatting
from cxrelay_cloud.dashboard.live import Live
from cxrelay_cloud.store import Store

FileNames = Callable[[str], list[str]]  # from a case's key; only `up` has the device at hand

WAYS_IN = ("/login", "/invitation/")  # the forms that need no session
TEMPLATES = Jinja2Templates(Path(__file__).parent / "templates")
TEMPLATES.env.filters.update(formatting.FILTERS)
TEMPLATES.env.globals.update(
    plot=charts.plot, trade_off=charts.trade_off, sign_of=formatting.sign_of
)
TEMPLATES.env.trim_blocks = TEMPLATES.env.lstrip_blocks = True
TEMPLATES.env.auto_reload = False


@dataclass(frozen=True)
class Context:
    settings: DashboardSettings
    store: Store
    live: Live
    file_names: FileNames | None
    logged_at: dict[object, float] = field(default_factory=dict)  # who last saw what, and when


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    form: Any = _csrf_form(request, None)
    values |= {"csrf": form.csrf_token.current_token, "file_names": context_of(request).file_names}
    return TEMPLATES.TemplateResponse(request, template, values, status)


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


async def check_csrf(request: Request) -> None:
    if request.method == "POST" and not _csrf_form(request, await request.form()).validate():
        if "token" not in request.session and not request.url.path.startswith(WAYS_IN):
            raise HTTPException(401, "Log in first.")
        raise HTTPException(
            403, "This form is out of date. Go back, reload the page and try again."
        )


def _csrf_form(request: Request, posted: Any) -> Form:
    meta = {
        "csrf": True,
        "csrf_class": SessionCSRF,
        "csrf_secret": context_of(request).store.secret("forms").encode(),
        "csrf_context": request.session,
        "csrf_time_limit": None,  # it ends with the session
    }
    return Form(posted, meta=meta)
