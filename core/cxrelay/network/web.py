"""Serving a web application, as both the dashboard and the clinic's page do."""

import asyncio
import socket
from pathlib import Path
from threading import Event

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from cxrelay.errors import CxrelayError
from cxrelay.network.ports import bind
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import Listening

# Over a load balancer's usual 60, or it sends requests down connections that are being closed.
KEEP_ALIVE_S = 75
HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
]


def listen(table: str, where: Listening, usual_port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    listener = bind(table, where, usual_port, lambda at: socket.create_server(at, family=family))
    # Connections inherit it. Without it, each body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_only(app: ASGIApp) -> ASGIApp:
    """A web page elsewhere could otherwise point its own name at loopback and read the cases."""
    return TrustedHostMiddleware(app, ["127.0.0.1", "localhost", "[::1]"])


class WebServer:
    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        certificate: Path | None = None,
        key: Path | None = None,
    ) -> None:
        host, port, *_ = listener.getsockname()
        self.url = (
            f"http{'s' if certificate else ''}://{f'[{host}]' if ':' in host else host}:{port}/"
        )
        self._listener = listener
        config = uvicorn.Config(
            app,
            log_config=None,
            headers=HEADERS,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,  # an idle HTTPS connection would hold it for 30
            timeout_keep_alive=KEEP_ALIVE_S,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except OSError as error:
            raise CxrelayError(f"{certificate} or its key cannot be loaded: {error}.") from error
        self._server = uvicorn.Server(config)

    @property
    def is_stopping(self) -> bool:
        return self._server.should_exit

    def run(self, stop: Event) -> None:
        async def serve() -> None:
            serving = asyncio.create_task(self._server.serve([self._listener]))
            while not stop.is_set() and not serving.done():
                await asyncio.sleep(POLL_S)
            self._server.should_exit = True
            await serving

        asyncio.run(serve())
