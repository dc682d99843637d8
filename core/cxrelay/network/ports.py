"""Opening a port to listen on, with an error that says which setting to change."""

import errno
from collections.abc import Callable
from contextlib import suppress

from cxrelay.errors import CxrelayError
from cxrelay.settings.schema import Listening

FLAGS_OF_UP = {"dashboard": "--port", "dicom": "--dicom-port", "page": "--page-port"}


def bind[Server](
    table: str, where: Listening, usual_port: int, open_at: Callable[[tuple[str, int]], Server]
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
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            remedy = f"Choose another port with `{table}.port`"
            remedy += f", or for `up` with {FLAGS_OF_UP[table]}" if table in FLAGS_OF_UP else ""
        else:
            remedy = f"Set `{table}.host` to one of this machine's addresses"
        raise CxrelayError(
            f"cxrelay cannot listen on {where.host}:{port}: {cause}. {remedy}."
        ) from error
