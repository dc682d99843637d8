"""Logging in and out: by password, by a link that works once, or by an invitation."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.context import context_of, redirect, render
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.users import accounts, passwords
from cxrelay_cloud.store.users.accounts import Purpose, User

router = APIRouter(route_class=OnceRoute)

FormText = Annotated[str, Form(max_length=1000)]
LINK_EXPIRED = "This link has been used, or has run out. Ask an admin for another."


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    is_new = not accounts.everyone(context_of(request).store)
    return render(request, "account/login.html", next=next, is_new=is_new)


@router.post("/login")
def log_in(
    request: Request,
    name: Annotated[Line, Form()] = "",
    password: FormText = "",
    next: FormText = "/",
) -> Response:
    try:
        if user := checked(request, name, password):
            return start_session(request, user, next)
        status, error = 401, "The name or the password is wrong."
    except passwords.ThrottledError as throttled:
        status, error = 429, str(throttled)
    return render(request, "account/login.html", status, next=next, name=name, error=error)


@router.post("/logout")
def log_out(request: Request) -> Response:
    accounts.log_out(context_of(request).store, request.session.get("token", ""))
    request.session.clear()
    return redirect("/login")


@router.get("/enter/{token}")
def enter(request: Request, token: str) -> Response:
    if user := accounts.spend(context_of(request).store, token, Purpose.ENTRY):
        return start_session(request, user)
    raise HTTPException(
        410, "This link has been used. For another, run: cxrelay user link operator"
    )


# Opening it spends nothing, as mail and chat programs open links to preview them.
@router.get("/invitation/{token}")
def invitation_page(request: Request, token: str) -> Response:
    return _invitation(request, token)


@router.post("/invitation/{token}")
def accept_invitation(request: Request, token: str, password: FormText = "") -> Response:
    store = context_of(request).store
    if not accounts.holder(store, token, Purpose.INVITATION):
        raise HTTPException(410, LINK_EXPIRED)
    try:
        password_hash = passwords.hash_new(password)
    except InvalidError as error:
        return _invitation(request, token, 422, str(error))
    if not (user := accounts.spend(store, token, Purpose.INVITATION)):
        raise HTTPException(410, LINK_EXPIRED)
    passwords.set_hash(store, user, password_hash)
    return start_session(request, user)


def checked(request: Request, name: str, password: str) -> User | None:
    address = request.client.host if request.client else "nowhere"
    return passwords.check(context_of(request).store, name, password, address)


def start_session(request: Request, user: User, path: str = "/") -> Response:
    request.session.clear()
    request.session["token"] = accounts.issue(context_of(request).store, user, Purpose.SESSION)
    # Only to a page of ours: a browser reads `//host` and `/\host` as another site.
    return redirect(path if re.fullmatch(r"/(\w[\w/-]*)?(\?[!-~]*)?", path) else "/")


def _invitation(request: Request, token: str, status: int = 200, error: str = "") -> Response:
    if not (invited := accounts.holder(context_of(request).store, token, Purpose.INVITATION)):
        raise HTTPException(410, LINK_EXPIRED)
    return render(
        request,
        "account/invitation.html",
        status,
        invited=invited,
        error=error,
        shortest=passwords.MIN_LENGTH,
    )
