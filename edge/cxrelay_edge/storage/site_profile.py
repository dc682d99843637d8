"""The site's profile, as the device holds it."""

from pydantic import ValidationError

from cxrelay.model.bundle import Bundle
from cxrelay.model.profile import Profile
from cxrelay.protocol.parcels import Slot
from cxrelay_edge.health import Health
from cxrelay_edge.storage.parcels import Parcels

UNREADABLE = "This device cannot read its site's profile. Upgrade cxrelay on it."


class SiteProfile:
    def __init__(self, parcels: Parcels, bundle: Bundle, health: Health) -> None:
        self._parcels, self._health = parcels, health
        self._bundles_own = bundle.starting_profile
        self._last_read = "", self._bundles_own

    def __call__(self) -> Profile:
        """The cloud's, if it was fitted on this device's head. Otherwise the bundle's own."""
        if (parcel := self._parcels.held[Slot.PROFILE]) != self._last_read[0]:
            sent = self._read()
            fits = sent and sent.head_id == self._bundles_own.head_id
            self._last_read = parcel, sent if sent and fits else self._bundles_own
        return self._last_read[1]

    def _read(self) -> Profile | None:
        content = self._parcels.read(Slot.PROFILE)
        try:
            profile = Profile.model_validate_json(content) if content else None
        except ValidationError:
            self._health.report("the profile", UNREADABLE)
            return None
        self._health.report("the profile", None)
        return profile
