"""The parcels that the cloud has sent: one file for each slot, and one for its transfer."""

from collections import Counter
from pathlib import Path

from cxrelay.protocol.parcels import Offer, Slot, parcel_id
from cxrelay.runtime.files import exists, make_folder, write_durably

FOLDER = ".parcels"  # hidden, so that a watched folder that holds the state folder skips it


class Parcels:
    def __init__(self, state: Path) -> None:
        self.damaged: Counter[str] = Counter()  # how often each parcel has come so
        self._folder = state / FOLDER
        make_folder(self._folder)
        self._ids: dict[str, str] = {}

    @property
    def held(self) -> dict[str, str]:
        """The parcel in each slot that the cloud fills, by its hash."""
        return {str(slot): self._id(slot) for slot in Slot}

    def holds(self, offer: Offer) -> bool:
        return self._id(offer.slot) == offer.parcel

    def read(self, slot: str) -> bytes:
        return (self._folder / slot).read_bytes() if exists(self._folder / slot) else b""

    def received(self, offer: Offer) -> int:
        """How many of its bytes are here."""
        try:
            return self._part(offer).stat().st_size
        except FileNotFoundError:
            return offer.size if self.holds(offer) else 0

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
            self._ids[offer.slot] = offer.parcel
        else:
            self.damaged[offer.parcel] += 1
        self._part(offer).unlink()
        return is_sound

    def clear(self, slot: str) -> None:
        (self._folder / slot).unlink(missing_ok=True)
        self._ids[slot] = parcel_id(b"")

    def _id(self, slot: str) -> str:
        # Another thread may finish a parcel while this one reads the last.
        return self._ids.get(slot) or self._ids.setdefault(slot, parcel_id(self.read(slot)))

    def _part(self, offer: Offer) -> Path:
        return self._folder / f"{offer.slot}.{offer.parcel}"
