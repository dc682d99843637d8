"""How a site stands: its bundle, its profile, its latest fit and its spot checks."""

import sqlalchemy as sa
from pydantic import BaseModel

from cxrelay.errors import InvalidError
from cxrelay.model.manifest import Thresholds
from cxrelay_cloud.calibration import proposals
from cxrelay_cloud.calibration.proposals import Proposal
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.calibration import profiles, spot_checks
from cxrelay_cloud.store.calibration.profiles import Approval
from cxrelay_cloud.store.calibration.spot_checks import SpotChecks
from cxrelay_cloud.store.clinical import retention
from cxrelay_cloud.store.clinical.retention import Retention
from cxrelay_cloud.store.database.schema import cases
from cxrelay_cloud.store.fleet import devices


class Calibration(BaseModel):
    site: str
    bundle: str
    other_bundles: list[str]  # which serve devices with other stems
    profile: str | None
    thresholds: Thresholds
    named: list[str]
    findings: dict[str, str]  # with their names on screens
    needs_refit: bool  # the site's last profile belongs to another bundle
    device_profiles: dict[str, str | None]  # what each one's provisional results follow
    spot_checks: SpotChecks
    retention: Retention
    proposal: Proposal | None
    history: list[Approval]


def bundle_at(store: Store, site: str, wanted: str | None = None) -> str:
    """One that serves the site: by default, that for the stem of its latest case."""
    served = bundles.served(store).at(site)
    if not served:
        raise InvalidError("No bundle is published yet. Start a worker first.")
    if wanted and wanted not in served.values():
        raise InvalidError(f"That bundle no longer serves {site}. Open the site's page again.")
    c = cases.c
    latest = sa.select(c.bundle).where(c.site == site, c.bundle != "")
    with store.reading() as db:
        last = db.scalar(latest.order_by(c.received_at.desc(), c.id.desc()).limit(1))
    stem = bundles.stems(store).get(last or "", b"")
    return wanted or served.get(stem) or next(iter(served.values()))


def calibration_of(store: Store, site: str, bundle: str) -> Calibration:
    profile, history = profiles.in_force(store, site, bundle), profiles.history(store, site)
    approved_for = {each.bundle for each in history if not each.is_rolled_back}
    return Calibration(
        site=site,
        bundle=bundle,
        other_bundles=sorted({*bundles.served(store).at(site).values()} - {bundle}),
        profile=profile.id or None,
        thresholds=profile.ensemble.thresholds,
        named=list(profile.named),
        findings=bundles.manifests(store)[bundle].findings,
        needs_refit=bool(approved_for) and bundle not in approved_for,
        device_profiles={
            each.device: each.heartbeat and each.heartbeat.profile
            for each in devices.fleet(store, frozenset({site}))
            if each.condition is not devices.Condition.REVOKED
        },
        spot_checks=spot_checks.by_site(store)[site],
        retention=retention.of_site(store, site),
        proposal=proposals.latest(store, site, bundle),
        history=history,
    )
