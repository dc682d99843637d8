"""Opening a port to listen on, with an error that says which setting to change."""

import errno
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cxrelay.errors import CxrelayError
from cxrelay.settings import Listening

Server = TypeVar("Server")


def bind(
    key: str, where: Listening, usual_port: int, open_at: Callable[[tuple[str, int]], Server]
) -> Server:
    """A port that nobody chose and no other machine can reach may move, if it is taken."""
    port = usual_port if where.port is None else where.port
    try:
        return open_at((where.host, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE and where.port is None and where.is_loopback:
            with suppress(OSError):
                return open_at((where.host, 0))
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise CxrelayError(
            f"cxrelay cannot listen on {where.host}:{port}: {cause}. "
            f"Choose another port with `{key}`, or check the host."
        ) from error
