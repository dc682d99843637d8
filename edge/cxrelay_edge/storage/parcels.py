"""The parcels that the cloud has sent: one file for each slot, and one for its transfer."""

from pathlib import Path

from cxrelay.protocol.parcels import Offer, Slot, parcel_id
from cxrelay.runtime.files import exists, make_folder, write_durably

FOLDER = ".parcels"  # hidden, so that a watched folder that holds the state folder skips it


class Parcels:
    def __init__(self, state: Path) -> None:
        self._folder = state / FOLDER
        make_folder(self._folder)
        self._held = {str(slot): parcel_id(self.read(slot)) for slot in Slot}

    @property
    def held(self) -> dict[str, str]:
        """Each slot's parcel, by its hash."""
        return self._held.copy()

    def read(self, slot: Slot) -> bytes:
        return (self._folder / slot).read_bytes() if exists(self._folder / slot) else b""

    def begin(self, offer: Offer) -> int:
        """Gives how many of its bytes are here already. It ends any other transfer to the slot."""
        part = self._part(offer)
        for other in set(self._folder.glob(f"{offer.slot}.*")) - {part}:
            other.unlink()
        part.touch()
        return part.stat().st_size

    def append(self, offer: Offer, content: bytes) -> None:
        """It needs no sync: the hash of the whole finds whatever a power cut spoils."""
        with self._part(offer).open("ab") as part:
            part.write(content)

    def finish(self, offer: Offer) -> bool:
        """Gives whether the parcel was sound. If not, the slot keeps the one that it had."""
        content = self._part(offer).read_bytes()
        if is_sound := parcel_id(content) == offer.parcel:
            write_durably(self._folder / offer.slot, content)
            self._held[offer.slot] = offer.parcel
        self._part(offer).unlink()
        return is_sound

    def _part(self, offer: Offer) -> Path:
        return self._folder / f"{offer.slot}.{offer.parcel}"
