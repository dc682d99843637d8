"""Version 0.1 names no run in its heartbeats, and takes no part in a reconciliation."""

from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.protocol.status import Offline
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.backup import write_backup
from cxrelay_cloud.store.fleet import devices
from tests.processes import cxrelay

OLD, NEW = Address("North", "old"), Address("North", "new")


def heartbeat(run=None):
    return made_up_heartbeat().model_copy(update={"run": run})


@pytest.mark.parametrize(
    ("is_lost", "apart_s", "is_doubled"),
    [(True, 1, True), (True, 40, False), (False, 1, False)],
    ids=["a copied card", "a poor link", "a fault that comes and goes"],
)
def test_two_from_one_card_are_noticed(new_settings, is_lost, apart_s, is_doubled):
    with open_store(new_settings("local")) as store:
        for _ in range(20):
            with store.writing() as db:
                before = datetime.now(UTC) - timedelta(seconds=apart_s)
                devices.update(db, [OLD], last_contact=before)
            if is_lost:
                devices.note_status(store, OLD, Offline(state="lost"))
            devices.note_status(store, OLD, heartbeat())
        assert [each.is_doubled for each in devices.fleet(store, None)] == [is_doubled]


def test_a_restore_names_those_that_will_send_nothing_again(new_settings, tmp_path):
    with open_store(new_settings("local")) as store:
        devices.note_status(store, OLD, heartbeat())
        devices.note_status(store, NEW, heartbeat("a run"))
        write_backup(store, tmp_path / "backup", lambda _: None)
    said = cxrelay("restore", "backup", cwd=tmp_path).stdout
    assert said.partition("sends nothing again")[2].splitlines()[1:] == ["  North/old"]
