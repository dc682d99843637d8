"""The logged-in user. Pages and the API reach cases only through here, within their sites."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from cxrelay.protocol.status import News
from cxrelay.protocol.topics import Kind
from cxrelay_cloud.dashboard.context import context_of, render
from cxrelay_cloud.store import Store, audit, cases
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import Case, Details
from cxrelay_cloud.store.clinical import notices, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.sites import Sites
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose, Role, User

MAX_ID = 2**63 - 1
LOG_AGAIN_S = 300  # a live page refreshes often, which counts as one access in the audit log
MOST_REMEMBERED = 10_000

Id = Annotated[int, Path(ge=0, le=MAX_ID)]
_BEARER = HTTPBearer(auto_error=False, description="A token from your account's page.")


@dataclass(frozen=True)
class Caller:
    request: Request
    user: User

    @property
    def store(self) -> Store:
        return context_of(self.request).store

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        return render(self.request, template, status, user=self.user, **values)

    def require(self, role: Role) -> None:
        if not self.user.is_at_least(role):
            raise HTTPException(
                403, f"This needs the role of {role}, and yours is {self.user.role}."
            )

    def sites(self, chosen: str | None) -> Sites:
        """The user's, or the one of them that is chosen."""
        if not chosen:
            return self.user.sites
        return frozenset({chosen} & {*devices.site_names(self.store, self.user.sites)})

    def list_cases(self, wanted: Filter, size: int, after: int | None) -> list[Case]:
        self.log_access(Action.LISTED, detail=str(wanted))
        return worklist.page(self.store, self.user.sites, wanted, size, after)

    def view_case(self, case_id: int, action: Action = Action.VIEWED) -> Details:
        details = self._details(case_id)
        self.log_access(action, details.case)
        return details

    @contextmanager
    def changing(self, case_id: int, role: Role = Role.CLINICIAN) -> Iterator[Details]:
        """Afterwards the device hears of it, if it is online, and so do open pages."""
        self.require(role)
        details = self._details(case_id)
        yield details
        self.announce(details.case)

    def announce(self, case: Case) -> None:
        address, link = case.address, context_of(self.request).live.link
        if notice := notices.pending(self.store, case):
            link.publish(address.topic(Kind.NOTICE), notice.pack())
        link.publish(address.topic(Kind.NEWS), News(about="cases").pack())

    def log_access(self, action: Action, case: Case | None = None, detail: str = "") -> None:
        logged_at = context_of(self.request).logged_at
        now = time.monotonic()
        access = self.user.id, action, case and case.id, detail
        if action is Action.EXPORTED or now - logged_at.get(access, -LOG_AGAIN_S) >= LOG_AGAIN_S:
            with self.store.writing() as db:
                audit.log(db, self.user.name, action, case, detail)
            if len(logged_at) > MOST_REMEMBERED:
                logged_at.clear()
            logged_at[access] = now

    def _details(self, case_id: int) -> Details:
        case = worklist.get(self.store, self.user.sites, case_id)
        if found := cases.details(self.store, [case] if case else []):
            return found[0]
        # The same for another site's case, so that not even its existence shows.
        raise HTTPException(404, "There is no such case at your sites. It may have been erased.")


def session_user(request: Request) -> User | None:
    token = request.session.get("token")
    return accounts.holder(context_of(request).store, token, Purpose.SESSION) if token else None


def _by_session(request: Request) -> Caller:
    if user := session_user(request):
        return Caller(request, user)
    raise HTTPException(401, "Log in first.")


def _by_token(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Caller:
    """A browser's session may read the API too. It may not write, as no form guards it there."""
    if bearer:
        user = accounts.holder(context_of(request).store, bearer.credentials, Purpose.API)
    else:
        user = session_user(request) if request.method == "GET" else None
    if not user:
        hint = "Send a token from your account's page, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})
    return Caller(request, user)


PageCaller = Annotated[Caller, Depends(_by_session)]
ApiCaller = Annotated[Caller, Depends(_by_token)]
