"""The dashboard, put together."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.sessions import SessionMiddleware

from cxrelay.network.link import Link
from cxrelay.network.web import WebServer, listen
from cxrelay.runtime.services import Service
from cxrelay.settings.schema import Settings
from cxrelay_cloud.dashboard import api, calibration_api, live, pages
from cxrelay_cloud.dashboard.context import Context, FileNames, context_of
from cxrelay_cloud.dashboard.errors import add_error_handlers
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.users.accounts import LIFETIMES, Purpose

MAX_REQUEST_BYTES = 1_000_000  # a laboratory's spreadsheet


class Dashboard(NamedTuple):
    url: str
    services: tuple[Service, ...]


@contextmanager
def open_dashboard(
    settings: Settings, store: Store, file_names: FileNames | None = None
) -> Iterator[Dashboard]:
    where = settings.dashboard
    with (
        listen("dashboard", where, where.USUAL_PORT) as listener,
        Link(settings.broker, f"dashboard-{secrets.token_hex(6)}", live.TOPICS) as link,
    ):
        context = Context(where, store, live.Live(link), file_names)
        server = WebServer(application(context), listener, where.certificate, where.key)
        yield Dashboard(str(where.url or server.url), (server.run, context.live.follow))


def application(context: Context) -> FastAPI:
    app = FastAPI(
        title="cxrelay",
        version=version("cxrelay"),
        openapi_url=None,
        max_body_size=MAX_REQUEST_BYTES,
    )
    app.state.context = context
    app.include_router(api.router)
    app.include_router(calibration_api.router)
    app.include_router(pages.router)
    app.add_api_route("/healthz", _health, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.add_middleware(
        SessionMiddleware,
        secret_key=context.store.secret("sessions"),
        # A host's cookies go to all its ports, so two clouds on one machine need two names.
        session_cookie=f"cxrelay-{context.store.secret('cookie')[:8]}",
        max_age=int(LIFETIMES[Purpose.SESSION].total_seconds()),
        https_only=context.settings.uses_https,
    )
    add_error_handlers(app)
    return app


def _health(request: Request) -> Response:
    """It can serve without the broker, so only the database decides the status."""
    context = context_of(request)
    with context.store.reading():
        return JSONResponse({"store": True, "broker": context.live.link.ready.is_set()})
