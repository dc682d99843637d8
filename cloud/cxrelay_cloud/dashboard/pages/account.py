"""A user's own password and API tokens, and the API's documentation."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.auth import ApiCaller, Caller, PageCaller
from cxrelay_cloud.dashboard.context import redirect
from cxrelay_cloud.dashboard.pages.login import FormText, checked, start_session
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.users import accounts, passwords
from cxrelay_cloud.store.users.accounts import Purpose

router = APIRouter(route_class=OnceRoute)


@router.get("/account")
def account_page(caller: PageCaller, changed: bool = False) -> Response:
    return _page(caller, changed=changed)


@router.post("/account/password")
def change_password(
    caller: PageCaller, password: FormText = "", current: FormText = ""
) -> Response:
    user = caller.user
    try:
        if user.has_password and not checked(caller.request, user.name, current):
            raise InvalidError("Your present password is wrong.")
        passwords.set_hash(caller.store, user, passwords.hash_new(password))
    except (InvalidError, passwords.ThrottledError) as error:
        return _page(caller, 422, error=str(error))
    return start_session(caller.request, user, "/account?changed=1")


@router.post("/account/tokens")
def make_token(caller: PageCaller, name: Annotated[Line, Form()]) -> Response:
    return _page(caller, token=accounts.issue(caller.store, caller.user, Purpose.API, name))


@router.post("/account/tokens/end")
def end_token(caller: PageCaller, sha256: Annotated[Line, Form()]) -> Response:
    accounts.end_api_token(caller.store, caller.user, sha256)
    return redirect("/account")


@router.get("/api/openapi.json")
def schema(caller: ApiCaller) -> dict[str, Any]:
    return dict(caller.request.app.openapi())


@router.get("/api/docs")
def documentation(caller: PageCaller) -> Response:
    """Drawn here from the schema, as FastAPI's own page loads its scripts from a CDN."""
    return caller.page("account/api.html", schema=schema(caller))


def _page(caller: Caller, status: int = 200, **more: Any) -> Response:
    tokens = accounts.api_tokens(caller.store, caller.user)
    return caller.page(
        "account/account.html", status, tokens=tokens, shortest=passwords.MIN_LENGTH, **more
    )
