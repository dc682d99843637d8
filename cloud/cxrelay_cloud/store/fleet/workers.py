"""Whether any worker is listening. While none is, the cloud hears nothing of any device."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic import TypeAdapter

from cxrelay_cloud.store import Store

FACT = "workers"
NOTED_EVERY = timedelta(seconds=15)
DOWN_AFTER = timedelta(minutes=1)


class Listening(NamedTuple):
    last: datetime
    gap: tuple[datetime, datetime] | None = None  # the latest in which no worker listened

    def is_down(self, now: datetime) -> bool:
        return now - self.last > DOWN_AFTER

    def time_heard(self, since: datetime, now: datetime) -> timedelta:
        """For how long, since then, a device's word would have been heard."""
        gaps = [self.gap, (self.last, now) if self.is_down(now) else None]
        deaf = (max(end - max(start, since), timedelta()) for start, end in filter(None, gaps))
        return now - since - sum(deaf, timedelta())


_LISTENING = TypeAdapter(Listening)


def listening(store: Store) -> Listening | None:
    """None if no worker has ever run."""
    return _LISTENING.validate_json(text) if (text := store.fact(FACT)) else None


def down_since(store: Store) -> datetime | None:
    known = listening(store)
    return known.last if known and known.is_down(datetime.now(UTC)) else None


def note_listening(store: Store, now: datetime) -> None:
    known = listening(store)
    if known and abs(now - known.last) < NOTED_EVERY:
        return
    gap = known and ((known.last, now) if known.is_down(now) else known.gap)
    store.set_fact(FACT, _LISTENING.dump_json(Listening(now, gap or None)).decode())
