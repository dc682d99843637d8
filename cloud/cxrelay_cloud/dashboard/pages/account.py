"""A user's own password and API tokens, and the API's documentation."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.context import redirect
from cxrelay_cloud.dashboard.pages.login import Typed, checked, start_session
from cxrelay_cloud.dashboard.visitor import Browsing, Calling, Visitor
from cxrelay_cloud.store import accounts, passwords
from cxrelay_cloud.store.accounts import Purpose
from cxrelay_cloud.store.text import Line

router = APIRouter()


@router.get("/account")
def account_page(visitor: Browsing, changed: bool = False) -> Response:
    return _page(visitor, changed=changed)


@router.post("/account/password")
def change_password(visitor: Browsing, password: Typed = "", current: Typed = "") -> Response:
    user = visitor.user
    try:
        if user.has_password and not checked(visitor.request, user.name, current):
            raise InvalidError("Your present password is wrong.")
        passwords.set_hash(visitor.store, user, passwords.hash_new(password))
    except (InvalidError, passwords.ThrottledError) as error:
        return _page(visitor, 422, error=str(error))
    return start_session(visitor.request, user, "/account?changed=1")


@router.post("/account/tokens")
def make_token(visitor: Browsing, name: Annotated[Line, Form()]) -> Response:
    return _page(visitor, token=accounts.issue(visitor.store, visitor.user, Purpose.API, name))


@router.post("/account/tokens/end")
def end_token(visitor: Browsing, sha256: Annotated[Line, Form()]) -> Response:
    accounts.end_api_token(visitor.store, visitor.user, sha256)
    return redirect("/account")


@router.get("/api/openapi.json")
def schema(visitor: Calling) -> dict[str, Any]:
    return dict(visitor.request.app.openapi())


@router.get("/api/docs")
def documentation(visitor: Browsing) -> Response:
    """Drawn here from the schema, as FastAPI's own page loads its scripts from a CDN."""
    return visitor.page("api.html", schema=schema(visitor))


def _page(visitor: Visitor, status: int = 200, **more: Any) -> Response:
    tokens = accounts.api_tokens(visitor.store, visitor.user)
    return visitor.page(
        "account.html", status, tokens=tokens, shortest=passwords.MIN_LENGTH, **more
    )
