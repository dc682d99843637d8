"""A site's page: its profile, the thresholds that it could have, spot checks and retention."""

from collections.abc import Callable
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response
from pydantic import ConfigDict, Field
from starlette.datastructures import URL

from cxrelay.calibration.fitting import MIN_AUC, MIN_CASES, ScreenFor
from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard import calibration_api as api
from cxrelay_cloud.dashboard.auth import Caller, PageCaller
from cxrelay_cloud.dashboard.context import redirect
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store import ConflictError
from cxrelay_cloud.store.clinical.retention import Retention
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users.accounts import Role

router = APIRouter(prefix="/sites", route_class=OnceRoute)


class Where(api.AtSite):
    model_config = ConfigDict(extra="ignore")  # a form also has its token


class FitForm(Where):
    percent: Annotated[float, Field(ge=50, lt=100)] | None = None
    tests_per_100: Annotated[float, Field(gt=0, lt=100)] | None = None
    screen_for: ScreenFor | None = None


class ApprovalForm(Where):
    profile: Line = ""
    named: list[Line] = Field([], max_length=100)


class RollbackForm(Where):
    profile: Line


class SpotCheckForm(Where):
    percent: Annotated[float, Field(ge=0, le=100)]
    read_all_until: date | None = None


class RetentionForm(Where, Retention):
    pass


@router.get("")
def site_page(
    caller: PageCaller, site: Annotated[str, Query(max_length=200)] = "", bundle: Line = ""
) -> Response:
    caller.require(Role.ADMIN)
    if site:
        return _page(caller, api.AtSite(site=site, bundle=bundle or None))
    return caller.page("site/list.html", sites=devices.site_names(caller.store, caller.user.sites))


@router.post("/fit")
def fit(caller: PageCaller, form: Annotated[FitForm, Form()]) -> Response:
    sensitivity = form.percent and round(form.percent / 100, 6)
    change = api.FitRequest(**form.model_dump(exclude={"percent"}), sensitivity=sensitivity)
    return _submit(api.fit_profiles, caller, change)


@router.post("/approval")
def approve(caller: PageCaller, form: Annotated[ApprovalForm, Form()]) -> Response:
    return _submit(api.approve_profile, caller, api.ApprovalRequest(**form.model_dump()))


@router.post("/rollback")
def roll_back(caller: PageCaller, form: Annotated[RollbackForm, Form()]) -> Response:
    return _submit(api.roll_back_profile, caller, api.RollbackRequest(**form.model_dump()))


@router.post("/spot-checks")
def set_spot_checks(caller: PageCaller, form: Annotated[SpotCheckForm, Form()]) -> Response:
    return _submit(api.set_spot_checks, caller, api.SpotCheckRequest(**form.model_dump()))


@router.post("/retention")
def set_retention(caller: PageCaller, form: Annotated[RetentionForm, Form()]) -> Response:
    return _submit(api.set_retention, caller, api.RetentionRequest(**form.model_dump()))


def _submit(act: Callable[..., object], caller: Caller, change: api.AtSite) -> Response:
    try:
        act(caller, change)
    except (InvalidError, ConflictError) as error:
        status = 409 if isinstance(error, ConflictError) else 422
        return _page(caller, change, status, error=str(error))
    where = change.model_dump(include={"site", "bundle"}, exclude_none=True)
    return redirect(str(URL("/sites").include_query_params(**where)))


def _page(caller: Caller, where: api.AtSite, status: int = 200, **more: Any) -> Response:
    found = api.get_calibration(caller, where)
    return caller.page(
        "site/page.html", status, it=found, min_auc=MIN_AUC, min_cases=MIN_CASES, **more
    )
