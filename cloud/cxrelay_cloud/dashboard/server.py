"""The dashboard's web server, and the stream that tells open pages when to look again."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from threading import Event

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles

from cxrelay.link import Link
from cxrelay.services import POLL_S
from cxrelay.settings import Listening, Settings
from cxrelay.topics import Kind
from cxrelay.web import WebServer, listen, local_only
from cxrelay_cloud.dashboard.pages import FileNames, pages
from cxrelay_cloud.store import Store

STREAM_TICK_S = 0.2  # a burst of replies makes one refresh


class Dashboard:
    def __init__(
        self, store: Store, link: Link, listener: socket.socket, file_names: FileNames | None
    ) -> None:
        self._link = link
        self._replies = 0

        app = FastAPI(openapi_url=None)
        app.include_router(pages(store, file_names))
        app.add_api_route("/events", self._events)
        app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
        self._server = WebServer(local_only(app), listener)
        self.url, self.serve = self._server.url, self._server.run

    def follow_replies(self, stop: Event) -> None:
        """A worker replies after each thing that it stores, so a reply means news."""
        while not stop.is_set():
            if self._link.receive(POLL_S):
                self._replies += 1

    def _events(self) -> StreamingResponse:
        async def changes() -> AsyncIterator[str]:
            told = None
            while not self._server.is_stopping:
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
    # There is no login, so no other machine may connect.
    listener = listen("port", Listening(port=settings.port), settings.port)
    client_id = f"dashboard-{secrets.token_hex(6)}"
    with listener, Link(settings.broker, client_id, [Kind.REPLY.from_any_device]) as link:
        yield Dashboard(store, link, listener, file_names)
