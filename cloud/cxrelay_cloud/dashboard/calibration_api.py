"""The JSON API for a site's calibration. It is for admins, and the site's page calls it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from cxrelay.calibration.fitting import Goal
from cxrelay.protocol.topics import Address, Kind
from cxrelay_cloud import parcels
from cxrelay_cloud.calibration import proposals
from cxrelay_cloud.calibration.site import Calibration, bundle_at, calibration_of
from cxrelay_cloud.dashboard.auth import ApiCaller, Caller
from cxrelay_cloud.dashboard.context import context_of
from cxrelay_cloud.store.calibration import profiles, spot_checks
from cxrelay_cloud.store.calibration.spot_checks import SpotChecks
from cxrelay_cloud.store.clinical import retention
from cxrelay_cloud.store.clinical.retention import Retention
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users.accounts import Role

router = APIRouter(prefix="/api/calibration")


class AtSite(BaseModel):
    model_config = ConfigDict(extra="forbid")

    site: Annotated[str, Field(max_length=200)]
    bundle: Line | None = Field(None, description="By default, the one for its latest case's stem.")


class FitRequest(AtSite, Goal):
    """`sensitivity` and `tests_per_100` each add a row to the usual ones."""


class ApprovalRequest(AtSite):
    profile: Line | None = Field(None, description="A row's. Without it, only the names change.")
    named: Annotated[list[Line], Field(max_length=100)] | None = Field(
        None, description="The findings that results may name. Without it, they stay."
    )


class RollbackRequest(AtSite):
    profile: Line = Field(description="The one in force, as you last saw it.")


class SpotCheckRequest(AtSite, SpotChecks):
    pass


class RetentionRequest(AtSite, Retention):
    pass


@router.get("")
def get_calibration(caller: ApiCaller, where: Annotated[AtSite, Query()]) -> Calibration:
    """A site's profile, its latest proposal and its history. For admins."""
    return calibration_of(caller.store, where.site, _bundle(caller, where))


@router.post("/fit")
def fit_profiles(caller: ApiCaller, change: FitRequest) -> Calibration:
    """Fit the site's stored cases, and propose profiles. It changes no result. For admins."""
    with _changing(caller, change) as bundle:
        proposals.propose(caller.store, change.site, bundle, change, caller.user.name)
    return get_calibration(caller, change)


@router.post("/approval")
def approve_profile(caller: ApiCaller, change: ApprovalRequest) -> Calibration:
    """Put a proposed profile in force, or name other findings. For admins."""
    with _changing(caller, change) as bundle:
        chosen = change.profile, change.named
        proposals.approve(caller.store, change.site, bundle, *chosen, caller.user.name)
    return get_calibration(caller, change)


@router.post("/rollback")
def roll_back_profile(caller: ApiCaller, change: RollbackRequest) -> Calibration:
    """Return to the profile before. Answers 409 if another is in force. For admins."""
    with _changing(caller, change) as bundle:
        profiles.roll_back(caller.store, change.site, bundle, change.profile, caller.user.name)
    return get_calibration(caller, change)


@router.post("/spot-checks")
def set_spot_checks(caller: ApiCaller, change: SpotCheckRequest) -> Calibration:
    """Choose how many of the films that pass go to a clinician. For admins."""
    with _changing(caller, change):
        spot_checks.choose(caller.store, change.site, change, caller.user.name)
    return get_calibration(caller, change)


@router.post("/retention")
def set_retention(caller: ApiCaller, change: RetentionRequest) -> Calibration:
    """Choose how long features and pictures are kept. Older ones go for good. For admins."""
    with _changing(caller, change):
        retention.choose(caller.store, change.site, change, caller.user.name)
    return get_calibration(caller, change)


def _bundle(caller: Caller, where: AtSite) -> str:
    caller.require(Role.ADMIN)
    if where.site not in devices.site_names(caller.store, caller.user.sites):
        raise HTTPException(404, "There is no such site among yours.")
    return bundle_at(caller.store, where.site, where.bundle)


@contextmanager
def _changing(caller: Caller, where: AtSite) -> Iterator[str]:
    """Gives the bundle. Afterwards the devices that are online need not wait for a heartbeat."""
    yield _bundle(caller, where)
    link = context_of(caller.request).live.link
    for each in devices.fleet(caller.store, frozenset({where.site})):
        if each.condition is not devices.Condition.REVOKED:
            address = Address(each.site, each.device)
            for offer in parcels.offers(caller.store, address, each.heartbeat):
                link.publish(address.topic(Kind.NOTICE), offer.pack())
