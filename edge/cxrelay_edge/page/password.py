"""One password for the whole page, by HTTP Basic authentication."""

import asyncio
import base64
import secrets

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

WRONG_GUESS_S = 1.0
CHALLENGE = {"WWW-Authenticate": 'Basic realm="cxrelay", charset="UTF-8"'}


def behind_password(app: ASGIApp, password: str) -> ASGIApp:
    """Any user name will do. Guesses wait in one line, so many at once are no faster."""
    one_at_a_time = asyncio.Lock()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_right = False
        if (guess := _guess(Headers(scope=scope))) is not None:
            async with one_at_a_time:
                if not (is_right := secrets.compare_digest(guess, password.encode())):
                    await asyncio.sleep(WRONG_GUESS_S)
        refusal = PlainTextResponse("This page needs the device's password.", 401, CHALLENGE)
        await (app if is_right else refusal)(scope, receive, send)

    return guarded


def _guess(headers: Headers) -> bytes | None:
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else None
    except ValueError:
        return None
