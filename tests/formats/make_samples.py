"""Write a sample of each stored format as it is today: `python -m tests.formats.make_samples NAME`.

Run it once for a release that changes a format, and never change or remove an earlier sample.
The films are drawn here, and the people and places are made up.
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.rig.seed import made_up_diagnosis, made_up_heartbeat
from cxrelay.imaging.framing import Box
from cxrelay.imaging.image_file import image_file
from cxrelay.model.bundle import LUNG_FINDER, STEM, TABLES, write_bundle
from cxrelay.model.codec import fit_tables
from cxrelay.protocol.messages import Features, PicturePiece, Reply
from cxrelay.protocol.notices import Receipt
from cxrelay.protocol.topics import Identity, Kind
from cxrelay.settings.schema import Settings
from cxrelay_cloud import exports
from cxrelay_cloud.store import cases, open_store
from cxrelay_cloud.store.backup import write_backup
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet import devices, held
from cxrelay_cloud.store.users import accounts, passwords
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.installed import Installed
from cxrelay_edge.analysis.picture import Pictures
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox
from tests.stores import NORTH, add_lab, add_picture, judge, seven_findings, with_manifest

PASSWORD = "a sample's password"
ANSWERED, WAITING = "a" * 32, "b" * 32


def phantom():
    """Two dark ovals on a bright ground."""
    y, x = np.mgrid[-1:1:56j, -1:1:56j]
    lungs = ((abs(x) - 0.42) / 0.3) ** 2 + (y / 0.7) ** 2
    return (40 + 170 * lungs.clip(0, 1)).astype(np.uint8)


def features():
    return (phantom()[::4, ::4, None] // 8).astype(np.int8) - 16


def small_bundle(folder):
    """A manifest and entropy tables. Nothing here opens a network, so each is a word."""
    np.save(tables := BytesIO(), fit_tables(features()[None]))
    files = {TABLES: tables.getvalue(), STEM: b"stem", LUNG_FINDER: b"lungs"}
    return write_bundle(folder, files, **seven_findings())


def make(folder):
    bundle = small_bundle(folder / "bundle")
    coded = bundle.codec.encode(features())
    message = Features(ANSWERED, bundle.stem_id, Box(0.2, 0, 0.8, 1), coded, under_15=True)
    waiting = replace(message, case=WAITING)
    diagnosis = made_up_diagnosis(bundle, ANSWERED, "tuberculosis")
    picture = image_file(Image.fromarray(phantom()), "WEBP", lossless=True)
    beat = made_up_heartbeat()

    with open_store(Settings(state=folder / "cloud")) as store:
        identity = Identity(NORTH, ANSWERED)
        cases.add(
            with_manifest(store, bundle), [cases.NewCase(identity, message.pack(), diagnosis)]
        )
        (case,) = cases.find(store, [identity]).values()
        add_picture(store, case, picture)
        add_lab(store, case, "tuberculosis", False, "Culture")
        notice = notices.pending(store, judge(store, case, "normal", "An old scar"))
        held.hold(store, NORTH, replace(waiting, stem=b"new stem"))
        devices.note_status(store, NORTH, beat)
        user = accounts.add(store, "sample", "Reader", "clinician", frozenset({NORTH.site}))
        passwords.set_hash(store, user, passwords.hash_new(PASSWORD))
        write_backup(store, folder / "cloud.backup", lambda _: None)
        (folder / "cases.jsonl").write_bytes(
            b"".join(exports.export(store, None, Filter(), "jsonl"))
        )
    (folder / "cloud" / "cloud.db.lock").unlink(missing_ok=True)

    (folder / "device" / ".bundles").mkdir(parents=True)
    choice = Installed(current=bundle.id, previous=bundle.id).model_dump_json()
    (folder / "device" / ".bundles" / "installed.json").write_text(choice)
    with closing(Database(folder / "device")) as database:
        outbox = Outbox(database, reports=True)
        for name, sent in {"answered.png": message, "waiting.png": waiting}.items():
            own = made_up_diagnosis(bundle, sent.case, "tuberculosis")
            provisional = own.result.model_copy(update={"provisional": True})
            file = SourceFile(name, "1", {"PatientName": "Phantom", "StudyInstanceUID": "1.2"})
            pictures = Pictures(picture, picture)
            outbox.add_film(file, Analysis(sent, provisional, own.scores.heat_map, pictures))
        outbox.answer(ANSWERED, diagnosis.result)
        outbox.take_notice(notice)
        outbox.show_provisional(0)

    reply = Reply(case=ANSWERED, to=Kind.FEATURES, status="diagnosed", result=diagnosis.result)
    sent = {
        "features": message,
        "picture": PicturePiece.split(ANSWERED, picture)[0],
        "reply": reply,
        "notice": notice,
        "receipt": Receipt(case=ANSWERED, number=notice.number),
        "status": beat,
    }
    (folder / "messages").mkdir()
    for kind, each in sent.items():
        (folder / "messages" / kind).write_bytes(each.pack())

    for file in folder.glob("*/*.db"):  # the same rows in a fifth of the room
        with closing(sqlite3.connect(file)) as db:
            db.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")


if __name__ == "__main__":
    folder = Path(__file__).with_name("samples") / sys.argv[1]
    folder.mkdir(parents=True)
    try:
        make(folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
