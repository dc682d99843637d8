"""The bundles and profiles that a worker serves, each loaded when a case first needs it."""

import logging
import time
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cxrelay.errors import CxrelayError, StorageError
from cxrelay.imaging.framing import WHOLE
from cxrelay.model.bundle import DEFAULT_BUNDLE, MANIFEST, Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.model.profile import Profile
from cxrelay.protocol.messages import Features
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.calibration import profiles, spot_checks
from cxrelay_cloud.store.calibration.spot_checks import SpotChecks

log = logging.getLogger(__name__)

SHIPPED = DEFAULT_BUNDLE.parent  # today's bundle, and those that earlier releases shipped
MOST_LOADED, MOST_PROFILES = 8, 2_000
SETTING = "bundle_setting"  # the bundle that a worker's settings last named
RETRY_S = 60  # for a bundle that would not load


class Models:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._load = lru_cache(MOST_LOADED)(partial(_fetched, store))
        self._broken_until: dict[str, float] = {}
        self._shipped = _shipped_bundles()
        self.served = bundles.Served({}, {})
        self._load_profile = lru_cache(MOST_PROFILES)(partial(bundles.profile, store))
        self._approved: dict[tuple[str, str], str] = {}
        self.spot_checks: defaultdict[str, SpotChecks] = defaultdict(SpotChecks)

    @property
    def stems(self) -> list[bytes]:
        """The stems whose features can be diagnosed."""
        return [
            stem for stem, bundle in self._ids_at(bundles.EVERY_SITE).items() if self._works(bundle)
        ]

    def refresh(self) -> None:
        self.served = bundles.served(self._store)
        self._approved = profiles.approved(self._store)
        self.spot_checks = spot_checks.by_site(self._store)

    def profile(self, site: str, diagnoser: Diagnoser) -> Profile | None:
        approved = self._approved.get((site, diagnoser.bundle.id))
        return self._load_profile(approved) if approved else None

    def diagnoser(self, site: str, stem: bytes) -> Diagnoser | None:
        bundle = self._ids_at(site).get(stem)
        if not bundle or not self._works(bundle):
            return None
        try:
            if stem not in self.served.at(site):
                _publish_shipped(self._store, self._shipped[stem])
                self.refresh()
                bundle = self.served.at(site)[stem]
            return self._load(bundle)
        except StorageError:
            raise
        except CxrelayError as error:
            log.error("Bundle %s is not served until it is published again. %s", bundle, error)
            self._broken_until[bundle] = time.monotonic() + RETRY_S
            return None

    def _ids_at(self, site: str) -> dict[bytes, str]:
        """By stem. A shipped bundle serves a stem that has no published one."""
        return {stem: bundle.id for stem, bundle in self._shipped.items()} | self.served.at(site)

    def _works(self, bundle: str) -> bool:
        return self._broken_until.get(bundle, 0) < time.monotonic()


def publish(store: Store, bundle: Bundle, site: str = bundles.EVERY_SITE) -> None:
    _smoke_tested(bundle)
    if site and (shipped := _shipped_bundles().get(bundle.stem_id)):
        _publish_shipped(store, shipped)  # a site's own bundle needs a general one behind it
    bundles.publish(store, bundle, site)


def publish_at_start(store: Store, settings: Settings) -> None:
    """Publishes the `bundle` setting if it is new, or if its stem has no bundle.

    So a restart never undoes a publication.
    """
    bundle = Bundle(settings.bundle)
    is_new = "bundle" in settings.model_fields_set and store.fact(SETTING) != bundle.id
    if is_new or bundle.stem_id not in bundles.served(store).general:
        publish(store, bundle)
    if is_new:
        store.set_fact(SETTING, bundle.id)


def _shipped_bundles() -> dict[bytes, Bundle]:
    """By stem. Of two for one stem the last name wins, and `default` sorts after any version."""
    shipped = (Bundle(manifest.parent) for manifest in sorted(SHIPPED.glob(f"*/{MANIFEST}")))
    return {bundle.stem_id: bundle for bundle in shipped}


def _publish_shipped(store: Store, bundle: Bundle) -> None:
    """It never replaces a bundle, even one that is published at the same moment."""
    if bundle.stem_id not in bundles.served(store).general:
        bundles.publish(store, bundle, replace=False)
        log.info("Published the shipped bundle %s, as its stem had none.", bundle.id)


def _fetched(store: Store, bundle_id: str) -> Diagnoser:
    with TemporaryDirectory() as folder:
        return _smoke_tested(bundles.fetch(store, bundle_id, Path(folder)))


def _smoke_tested(bundle: Bundle) -> Diagnoser:
    """Runs the bundle once, after which it needs its folder no more."""
    try:
        blank = bundle.codec.encode(np.zeros(bundle.manifest.feature_shape, np.int8))
        diagnoser = Diagnoser(bundle)
        diagnoser.diagnose(Features("00" * 16, bundle.stem_id, WHOLE, blank))
    except (ValueError, KeyError, RuntimeError) as error:
        raise CxrelayError(f"The bundle in {bundle.folder} does not run: {error}") from error
    return diagnoser
