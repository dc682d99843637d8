"""The dashboard's web server, and the stream that tells open pages when to look again."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from threading import Event

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles

from cxrelay.errors import CxrelayError
from cxrelay.link import Link
from cxrelay.services import POLL_S
from cxrelay.settings import Settings
from cxrelay.topics import Kind
from cxrelay_cloud.dashboard.pages import FileNames, pages
from cxrelay_cloud.store import Store

HOST = "127.0.0.1"  # there is no login, so no other machine may connect
STREAM_TICK_S = 0.2  # a burst of replies makes one refresh
HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


class Dashboard:
    def __init__(
        self, store: Store, link: Link, listener: socket.socket, file_names: FileNames | None
    ) -> None:
        self.url = f"http://{HOST}:{listener.getsockname()[1]}/"
        self._link = link
        self._listener = listener
        self._replies = 0

        app = FastAPI(openapi_url=None)
        # A web page elsewhere could otherwise point its own name at loopback and read the cases.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
        app.include_router(pages(store, file_names))
        app.add_api_route("/events", self._events)
        app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, headers=HEADERS))

    def serve(self, _stop: Event) -> None:
        self._server.run([self._listener])

    def follow_replies(self, stop: Event) -> None:
        """A worker replies after each thing that it stores, so a reply means news."""
        try:
            while not stop.is_set():
                if self._link.receive(POLL_S):
                    self._replies += 1
        finally:
            self._server.should_exit = True

    def _events(self) -> StreamingResponse:
        async def changes() -> AsyncIterator[str]:
            told = None
            while not self._server.should_exit:
                live = self._link.ready.is_set()
                if told != (now := (live, self._link.connections, self._replies)):
                    told = now
                    yield f"retry: 1000\ndata: {'live' if live else 'offline'}\n\n"
                await asyncio.sleep(STREAM_TICK_S)

        return StreamingResponse(changes(), media_type="text/event-stream")


@contextmanager
def open_dashboard(
    settings: Settings, store: Store, file_names: FileNames | None = None
) -> Iterator[Dashboard]:
    try:
        listener = socket.create_server((HOST, settings.port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise CxrelayError(
            f"The dashboard cannot listen on port {settings.port}: {cause}. Choose another port."
        ) from error
    client_id = f"dashboard-{secrets.token_hex(6)}"
    with listener, Link(settings.broker, client_id, [Kind.REPLY.from_any_device]) as link:
        yield Dashboard(store, link, listener, file_names)
