"""Users and the audit log. An admin of some sites sees and grants nothing beyond them."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Query, Response
from pydantic import BaseModel

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.context import context_of, redirect
from cxrelay_cloud.dashboard.visitor import MAX_ID, Browsing, Id, Visitor
from cxrelay_cloud.store import accounts, devices, events
from cxrelay_cloud.store.accounts import Role, User
from cxrelay_cloud.store.sites import Sites, covers
from cxrelay_cloud.store.text import Line

router = APIRouter()

ROWS = 100
MaybeId = Annotated[int | None, Query(ge=0, le=MAX_ID)]


class Rights(BaseModel):
    name: Line = ""
    role: Role
    sites: list[str] = []
    all_sites: bool = False


@router.get("/users")
def users_page(visitor: Browsing) -> Response:
    return _list(visitor)


@router.post("/users")
def add_user(visitor: Browsing, rights: Annotated[Rights, Form()]) -> Response:
    sites = _granted(visitor, rights)
    try:
        user = accounts.add(visitor.store, visitor.user.name, rights.name, rights.role, sites)
    except InvalidError as error:
        return _list(visitor, 422, error=str(error), typed=rights)
    return invite_user(visitor, user.id)


@router.get("/users/{user_id}")
def user_page(visitor: Browsing, user_id: Id) -> Response:
    other = _managed(visitor, user_id)
    sites = sorted({*devices.site_names(visitor.store, visitor.user.sites), *(other.sites or ())})
    return visitor.page("user.html", other=other, sites=sites, roles=Role)


@router.post("/users/{user_id}")
def change_user(visitor: Browsing, user_id: Id, rights: Annotated[Rights, Form()]) -> Response:
    other = _managed(visitor, user_id)
    accounts.change(visitor.store, visitor.user.name, other, rights.role, _granted(visitor, rights))
    return redirect("/users")


@router.post("/users/{user_id}/invitation")
def invite_user(visitor: Browsing, user_id: Id) -> Response:
    other, request = _managed(visitor, user_id), visitor.request
    token = accounts.invite(visitor.store, visitor.user.name, other)
    home = context_of(request).settings.url or request.base_url
    return _list(visitor, invited=other, link=f"{home}invitation/{token}")


@router.post("/users/{user_id}/removal")
def remove_user(visitor: Browsing, user_id: Id) -> Response:
    accounts.remove(visitor.store, visitor.user.name, _managed(visitor, user_id))
    return redirect("/users")


@router.get("/audit")
def audit_page(
    visitor: Browsing, actor: Line = "", case: MaybeId = None, before: MaybeId = None
) -> Response:
    visitor.require(Role.ADMIN)
    found = events.newest(visitor.store, visitor.user.sites, ROWS + 1, before, actor, case)
    return visitor.page("audit.html", events=found[:ROWS], has_more=len(found) > ROWS, actor=actor)


def _list(visitor: Visitor, status: int = 200, **more: Any) -> Response:
    sites = devices.site_names(visitor.store, visitor.user.sites)
    return visitor.page(
        "users.html", status, users=_users(visitor), sites=sites, roles=Role, **more
    )


def _users(visitor: Visitor) -> list[User]:
    visitor.require(Role.ADMIN)
    return [
        each for each in accounts.everyone(visitor.store) if covers(visitor.user.sites, each.sites)
    ]


def _managed(visitor: Visitor, user_id: int) -> User:
    """Never oneself, so that no admin is locked out by a slip."""
    for other in _users(visitor):
        if other.id == user_id != visitor.user.id:
            return other
    raise HTTPException(404, "There is no such user for you to manage.")


def _granted(visitor: Visitor, rights: Rights) -> Sites:
    visitor.require(Role.ADMIN)
    sites = None if rights.all_sites else frozenset(rights.sites)
    if not covers(visitor.user.sites, sites):
        raise HTTPException(403, "You can give access only to your own sites.")
    return sites
