from datetime import UTC, datetime, timedelta

from cxrelay_cloud.store.fleet import devices, workers
from tests.stores import NORTH, SOUTH


def test_a_device_is_not_called_silent_for_the_time_that_no_worker_listened(store):
    now = datetime.now(UTC)
    workers.note_listening(store, stopped := now - timedelta(minutes=10))
    with store.writing() as db:
        devices.update(db, [NORTH], state="online", last_contact=stopped)
        devices.update(db, [SOUTH], state="online", last_contact=stopped - timedelta(hours=1))
    for down_since in (stopped, None):
        assert workers.down_since(store) == down_since
        conditions = {each.site: each.condition for each in devices.fleet(store, None)}
        assert conditions == {NORTH.site: "unknown", SOUTH.site: "silent"}
        workers.note_listening(store, now)
