"""What any release has stored or sent opens, whole, in this one."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cxrelay.model import manifest
from cxrelay.model.bundle import Bundle
from cxrelay.protocol import messages
from cxrelay.protocol.messages import Features, PicturePiece, Reply
from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.status import Heartbeat
from cxrelay.settings.schema import Settings
from cxrelay_cloud import exports
from cxrelay_cloud.store import backup, open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.clinical import notices, pictures
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import revision_of
from cxrelay_cloud.store.fleet import devices, held
from cxrelay_cloud.store.users import passwords
from cxrelay_edge.analysis.installed import with_installed_bundle
from cxrelay_edge.storage.database import DAY_S, Database
from cxrelay_edge.storage.exam_log import ExamLog
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.schema import MIGRATIONS
from tests.formats.make_samples import ANSWERED, PASSWORD, WAITING, features, phantom
from tests.stores import NORTH, add, everything

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def sample(request, tmp_path):
    """A copy, as opening one may migrate it."""
    return shutil.copytree(request.param, tmp_path / "sample")


def is_the_phantom(webp):
    return np.array_equal(Image.open(BytesIO(webp)).convert("L"), phantom())


def within(old, new):
    """A later release may add keys, and may lose or change none."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new, strict=True))
    return old == new


def test_a_bundle_keeps_its_ids_and_decodes_its_message(sample):
    opened = Bundle(sample / "bundle")
    message = Features.unpack((sample / "messages" / "features").read_bytes())
    assert opened.id == json.loads((sample / "cases.jsonl").read_bytes())["bundle"]
    assert (message.case, message.stem, message.under_15) == (ANSWERED, opened.stem_id, True)
    assert message.box == pytest.approx((0.2, 0, 0.8, 1))
    assert np.array_equal(opened.codec.decode(message.coded), features())


def test_the_other_messages_say_what_they_said(sample):
    assert is_the_phantom(PicturePiece.unpack((sample / "messages/picture").read_bytes()).content)
    for name, kind in {
        "reply": Reply,
        "notice": Notice,
        "receipt": Receipt,
        "status": Heartbeat,
    }.items():
        sent = (sample / "messages" / name).read_bytes()
        assert within(json.loads(sent), kind.model_validate_json(sent).model_dump(mode="json"))


def test_an_outbox_keeps_its_waiting_case_its_patients_and_its_verdict(sample):
    with closing(Database(sample / "device")) as database:
        (waiting,) = Outbox(database).messages.waiting(10)
        exam_log = ExamLog(database)
        newer, older = exam_log.recent(10 * DAY_S, 10, 10)
        assert len(exam_log.unreported(0)) == 2
        assert is_the_phantom(exam_log.picture(ANSWERED).webp)
    message = Features.unpack(waiting.payload)
    assert (message.case, message.suspected_before) == (WAITING, True)
    assert (newer.name, newer.result.provisional) == ("waiting.png", True)
    assert (older.identity["PatientName"], older.result.verdict.note) == ("Phantom", "An old scar")
    installed = with_installed_bundle(Settings(state=sample / "device")).bundle
    assert installed.name == Bundle(sample / "bundle").id


@pytest.mark.parametrize("kind", ["in place", "local", "served"])
def test_a_database_and_its_backup_keep_everything(sample, new_settings, kind):
    if kind == "in place":
        settings = Settings(state=sample / "cloud")
    else:
        settings = new_settings(kind)
        backup.restore_backup(settings, sample / "cloud.backup", lambda _: None)
    with open_store(settings) as store:
        exported = b"".join(exports.export(store, None, Filter(), "jsonl"))
        assert within(json.loads((sample / "cases.jsonl").read_bytes()), json.loads(exported))
        (case,) = everything(store)
        stored = store.blobs.get(case_blob("features", *case.identity))
        assert stored == (sample / "messages" / "features").read_bytes()
        assert is_the_phantom(pictures.picture(store, case))
        assert notices.pending(store, case).verdict == case.verdict
        assert [each.key for each in held.readable(store, [b"new stem"], 10)] == [WAITING]
        assert devices.fleet(store, None)[0].heartbeat.backend == "fpga"
        assert passwords.check(store, "Reader", PASSWORD, "test").sites == {NORTH.site}
        assert add(store).id > case.id


def test_todays_formats_have_a_sample(tmp_path):
    def versions(folder):
        with closing(
            sqlite3.connect(f"file:{folder}/device/outbox.db?immutable=1", uri=True)
        ) as db:
            (outbox,) = db.execute("PRAGMA user_version").fetchone()
        with gzip.open(folder / "cloud.backup") as lines:
            heading = json.loads(lines.readline())
        bundle = json.loads((folder / "bundle" / "manifest.json").read_bytes())
        message = (folder / "messages" / "features").read_bytes()[0]
        return outbox, heading["revision"], heading["cxrelay_backup"], bundle["format"], message

    with open_store(Settings(state=tmp_path)) as store, store.reading() as db:
        today = len(MIGRATIONS), revision_of(db), backup.FORMAT, manifest.FORMAT, messages.FORMAT
    assert today in map(versions, SAMPLES), "run: python -m tests.formats.make_samples RELEASE"
