"""A form that is sent twice, by a double click or a reload, acts once and is answered alike.

Each page has a nonce in its forms. The same nonce with the same fields is the same form.
"""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from cxrelay.errors import StorageError
from cxrelay_cloud.dashboard.context import context_of
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose
from cxrelay_cloud.store.users.submissions import Submission

PATIENCE_S, POLL_S = 50, 0.1  # a load balancer waits for 60

type Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class Answer(BaseModel):
    status: int
    headers: dict[str, str]
    body: bytes
    sender: str | None  # the token of the session that sent the form
    session: dict[str, Any]  # as the form left it


class OnceRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        return partial(_once, super().get_route_handler())


async def _once(act: Handler, request: Request) -> Response:
    if request.method != "POST" or "nonce" not in (form := await request.form()):
        return await act(request)
    sent = json.dumps([request.url.path, form.multi_items()], default=str)
    submission = Submission(context_of(request).store, sent.encode())
    deadline = time.monotonic() + PATIENCE_S
    while not await run_in_threadpool(submission.claim):
        if kept := await run_in_threadpool(submission.answer):
            return await run_in_threadpool(_again, request, Answer.model_validate_json(kept))
        if time.monotonic() > deadline:
            raise HTTPException(
                503, "This form was sent before, and has no answer yet. See whether it was saved."
            )
        await asyncio.sleep(POLL_S)
    return await _first(act, request, submission)


async def _first(act: Handler, request: Request, submission: Submission) -> Response:
    """A form that is refused has changed nothing, so it may be tried again."""
    sender, settle = request.session.get("token"), submission.release
    try:
        response = await act(request)
        if response.status_code < 400:
            answer = Answer(
                status=response.status_code,
                headers=dict(response.headers),
                body=bytes(response.body),
                sender=sender,
                session=dict(request.session),
            )
            settle = partial(submission.keep, answer.model_dump_json().encode())
        return response
    finally:
        with suppress(StorageError):  # the user must still learn what became of the form
            await run_in_threadpool(settle)


def _again(request: Request, answer: Answer) -> Response:
    """Only within its session: after a logout, the Back button must show nobody a token."""
    token = answer.session.get("token")
    has_ended = token and not accounts.holder(context_of(request).store, token, Purpose.SESSION)
    if has_ended or request.session.get("token") not in (answer.sender, token):
        raise HTTPException(401, "Log in first.")
    if token != request.session.get("token"):  # the browser dropped the first answer's cookie
        request.session.clear()
        request.session.update(answer.session)
    return Response(answer.body, answer.status, answer.headers)
