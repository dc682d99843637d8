"""The bundles that a worker serves, loaded when a study first needs them."""

import logging
import time
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cxrelay.errors import CxrelayError, StorageError
from cxrelay.imaging.framing import WHOLE
from cxrelay.model.bundle import Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.protocol.messages import Features
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import Store, bundles

log = logging.getLogger(__name__)

MOST_LOADED = 8
SETTING = "bundle_setting"  # the bundle that a worker's settings last named
RETRY_S = 60  # for a bundle that would not load


class Models:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._load = lru_cache(MOST_LOADED)(partial(_fetched, store))
        self._broken_until: dict[str, float] = {}
        self.served = bundles.Served({}, {})

    @property
    def stems(self) -> list[bytes]:
        """Those whose features can be diagnosed."""
        return [stem for stem, bundle in self.served.general.items() if self._works(bundle)]

    def refresh(self) -> None:
        self.served = bundles.served(self._store)

    def diagnoser(self, site: str, stem: bytes) -> Diagnoser | None:
        bundle = self.served.at(site).get(stem)
        if not bundle or not self._works(bundle):
            return None
        try:
            return self._load(bundle)
        except StorageError:
            raise
        except CxrelayError as error:
            log.error("Bundle %s is not served until it is published again. %s", bundle, error)
            self._broken_until[bundle] = time.monotonic() + RETRY_S
            return None

    def _works(self, bundle: str) -> bool:
        return self._broken_until.get(bundle, 0) < time.monotonic()


def publish(store: Store, bundle: Bundle, site: str = bundles.EVERY_SITE) -> None:
    _smoke_tested(bundle)
    bundles.publish(store, bundle, site)


def publish_at_start(store: Store, settings: Settings) -> None:
    """Only where its stem has none, or the setting is new: a restart undoes no publication."""
    bundle = Bundle(settings.bundle)
    is_new = "bundle" in settings.model_fields_set and store.fact(SETTING) != bundle.id
    if is_new or bundle.stem_id not in bundles.served(store).general:
        publish(store, bundle)
    if is_new:
        store.set_fact(SETTING, bundle.id)


def _fetched(store: Store, bundle_id: str) -> Diagnoser:
    with TemporaryDirectory() as folder:
        return _smoke_tested(bundles.fetch(store, bundle_id, Path(folder)))


def _smoke_tested(bundle: Bundle) -> Diagnoser:
    """After one study it has read all that it needs from its folder."""
    try:
        blank = bundle.codec.encode(np.zeros(bundle.manifest.feature_shape, np.int8))
        diagnoser = Diagnoser(bundle)
        diagnoser.diagnose(Features("00" * 16, bundle.stem_id, WHOLE, blank))
    except (ValueError, KeyError, RuntimeError) as error:
        raise CxrelayError(f"The bundle in {bundle.folder} does not run: {error}") from error
    return diagnoser
