"""The site's profile, as the device holds it."""

from functools import lru_cache

from pydantic import ValidationError

from cxrelay.model.bundle import Bundle
from cxrelay.model.profile import Profile
from cxrelay.protocol.parcels import Slot
from cxrelay_edge.health import Health
from cxrelay_edge.storage.parcels import Parcels

UNREADABLE = "This device cannot read its site's profile. Upgrade cxrelay on it."


class SiteProfile:
    def __init__(self, parcels: Parcels, health: Health) -> None:
        self._parcels, self._health = parcels, health
        self._choose = lru_cache(1)(self._chosen)

    def __call__(self, bundle: Bundle) -> Profile:
        """The cloud's, if it was fitted on this bundle's head. Otherwise the bundle's own."""
        return self._choose(bundle, self._parcels.held[Slot.PROFILE])

    def _chosen(self, bundle: Bundle, _parcel: str) -> Profile:
        own, sent = bundle.starting_profile, self._read()
        return sent if sent and sent.head_id == own.head_id else own

    def _read(self) -> Profile | None:
        content = self._parcels.read(Slot.PROFILE)
        try:
            profile = Profile.model_validate_json(content) if content else None
        except ValidationError:
            self._health.report("the profile", UNREADABLE)
            return None
        self._health.report("the profile", None)
        return profile
