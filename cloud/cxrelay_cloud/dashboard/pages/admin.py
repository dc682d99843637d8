"""Users and the audit log. An admin of some sites sees and grants nothing beyond them."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Query, Response
from pydantic import BaseModel

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.auth import MAX_ID, Caller, Id, PageCaller
from cxrelay_cloud.dashboard.context import context_of, redirect
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store import audit
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.sites import Sites, covers
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Role, User

router = APIRouter(route_class=OnceRoute)

ROWS = 100
MaybeId = Annotated[int | None, Query(ge=0, le=MAX_ID)]


class Rights(BaseModel):
    name: Line = ""
    role: Role
    sites: list[str] = []
    all_sites: bool = False


@router.get("/users")
def users_page(caller: PageCaller) -> Response:
    return _list(caller)


@router.post("/users")
def add_user(caller: PageCaller, rights: Annotated[Rights, Form()]) -> Response:
    sites = _granted(caller, rights)
    try:
        user = accounts.add(caller.store, caller.user.name, rights.name, rights.role, sites)
    except InvalidError as error:
        return _list(caller, 422, error=str(error), typed=rights)
    return _with_link(caller, user, accounts.invite(caller.store, caller.user.name, user))


@router.get("/users/{user_id}")
def user_page(caller: PageCaller, user_id: Id) -> Response:
    other = _managed(caller, user_id)
    sites = sorted({*devices.site_names(caller.store, caller.user.sites), *(other.sites or ())})
    return caller.page("admin/user.html", other=other, sites=sites, roles=Role)


@router.post("/users/{user_id}")
def change_user(caller: PageCaller, user_id: Id, rights: Annotated[Rights, Form()]) -> Response:
    other = _managed(caller, user_id)
    accounts.change(caller.store, caller.user.name, other, rights.role, _granted(caller, rights))
    return redirect("/users")


@router.post("/users/{user_id}/invitation")
def reset_user(caller: PageCaller, user_id: Id) -> Response:
    other = _managed(caller, user_id)
    return _with_link(caller, other, accounts.reset(caller.store, caller.user.name, other))


@router.post("/users/{user_id}/removal")
def remove_user(caller: PageCaller, user_id: Id) -> Response:
    accounts.remove(caller.store, caller.user.name, _managed(caller, user_id))
    return redirect("/users")


@router.get("/audit")
def audit_page(
    caller: PageCaller, actor: Line = "", case: MaybeId = None, before: MaybeId = None
) -> Response:
    caller.require(Role.ADMIN)
    found = audit.newest(caller.store, caller.user.sites, ROWS + 1, before, actor, case)
    return caller.page(
        "admin/audit.html", events=found[:ROWS], has_more=len(found) > ROWS, actor=actor
    )


def _with_link(caller: Caller, invited: User, token: str) -> Response:
    home = context_of(caller.request).settings.url or caller.request.base_url
    return _list(caller, invited=invited, link=f"{home}invitation/{token}")


def _list(caller: Caller, status: int = 200, **more: Any) -> Response:
    sites = devices.site_names(caller.store, caller.user.sites)
    return caller.page(
        "admin/users.html", status, users=_users(caller), sites=sites, roles=Role, **more
    )


def _users(caller: Caller) -> list[User]:
    caller.require(Role.ADMIN)
    return [
        each for each in accounts.everyone(caller.store) if covers(caller.user.sites, each.sites)
    ]


def _managed(caller: Caller, user_id: int) -> User:
    """An admin cannot change their own account here, so none is locked out by mistake."""
    for other in _users(caller):
        if other.id == user_id != caller.user.id:
            return other
    raise HTTPException(404, "There is no such user for you to manage.")


def _granted(caller: Caller, rights: Rights) -> Sites:
    caller.require(Role.ADMIN)
    sites = None if rights.all_sites else frozenset(rights.sites)
    if not covers(caller.user.sites, sites):
        raise HTTPException(403, "You can give access only to your own sites.")
    return sites
