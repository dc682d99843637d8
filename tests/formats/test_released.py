"""A clinic and a cloud that the release itself left behind, in every state, open whole."""

import json
import shutil
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from cxrelay.model.diagnosis import Diagnosis
from cxrelay.protocol import vocabulary
from cxrelay.protocol.messages import WITHHELD, Features, PicturePiece, Reply
from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.status import Heartbeat, News, Offline, Pong
from cxrelay.protocol.topics import Identity, Kind
from cxrelay.protocol.vocabulary import NewNoticeKey, NewReason, NewResultKey, NewVerdictKey
from cxrelay.result import BY_LAB, Result, Review, Verdict
from cxrelay.settings.schema import Settings
from cxrelay_cloud import exports
from cxrelay_cloud.store import audit, backup, bundles, cases, open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.clinical import notices, pictures, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet import devices, held
from cxrelay_cloud.store.users import accounts, passwords
from cxrelay_edge.storage.database import DAY_S, Database
from cxrelay_edge.storage.exam_log import ExamLog
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from tests.dashboards import serving
from tests.formats.make_samples import PASSWORD, features, phantom
from tests.stores import NORTH, SOUTH

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())
CONFIRMED, AMENDED, WITHDRAWN, ERASED, CHILD, REVISED, HELD, WAITING = (
    digit * 32 for digit in "12345678"
)
SHARP, SMALL = phantom(), phantom()[::2, ::2]


def message(name):
    return (RELEASED / "messages" / name).read_bytes()


def shows(webp, pixels):
    return np.array_equal(Image.open(BytesIO(webp)).convert("L"), pixels)


def as_far_as(old, new):
    """`new` without the keys that have been added since. None may be lost or changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new, strict=True))
    return new


@pytest.fixture(params=["in place", "local", "served"])
def store(request, new_settings, tmp_path):
    if request.param == "in place":
        settings = Settings(state=shutil.copytree(RELEASED / "cloud", tmp_path / "cloud"))
    else:
        settings = new_settings(request.param)
        backup.restore_backup(settings, RELEASED / "cloud.backup", lambda _: None)
    with open_store(settings) as opened:
        yield opened


def test_the_cloud_and_its_backup_open_whole(store, tmp_path):
    case = {
        identity.key: found
        for identity, found in cases.find(
            store, [Identity(NORTH, digit * 32) for digit in "123456"]
        ).items()
    }
    lines = b"".join(exports.export(store, None, Filter(), "jsonl")).splitlines()
    editions = [each for _, each in cases.all_diagnoses(store, case[REVISED])]
    log = audit.newest(store, None, 1000, None, None, None)
    served = bundles.served(store)
    stem = bytes.fromhex(EXPECTED["stem"])
    found = {
        "cases": list(map(json.loads, lines)),
        "editions": TypeAdapter(list[Diagnosis]).dump_python(editions, mode="json"),
        "audit_log": [[each.actor, each.action, each.detail, each.key] for each in log],
        "served": {"general": served.at(NORTH.site)[stem], "own": served.at(SOUTH.site)[stem]},
    }
    for edition in found["editions"]:  # under the key that the release stored
        edition["scores"]["strangeness"] = edition["scores"].pop("ood_score")
    # A positive lab result now stands over all else, and both ends are told of it.
    records = {each["case"]: each for each in found["cases"] if each["site"] == NORTH.site}
    for key, by in ((CONFIRMED, "Reader"), (CHILD, BY_LAB)):
        record, was = records[key], next(it for it in EXPECTED["cases"] if it["case"] == key)
        assert (record["headline"], record["verdict"]["by"]) == ("Lab positive: tuberculosis", by)
        assert "call the patient back" in notices.pending(store, case[key]).verdict.headline
        record |= {"headline": was["headline"], "verdict": was["verdict"] and record["verdict"]}
    queue = worklist.page(store, None, Filter(state="open", finding="tuberculosis"), 2, None)
    assert {*queue} == {case[CONFIRMED], case[CHILD]}
    assert case[CHILD].taken_on == case[CHILD].received_at.date()
    for name, each in found.items():
        assert as_far_as(EXPECTED[name], each) == EXPECTED[name]
    assert case[ERASED].state == "erased"

    for bundle_id in EXPECTED["served"].values():
        bundle = bundles.fetch(store, bundle_id, tmp_path / bundle_id)
        assert (bundle.id, bundle.stem_id) == (bundle_id, stem)
    stored = Features.unpack(store.blobs.get(case_blob("features", NORTH, CHILD)))
    assert stored.under_15
    assert np.array_equal(bundle.codec.decode(stored.coded), features())
    assert list(held.readable(store, [b"new stem"], 10).values()) == [message("features-7")]

    assert shows(pictures.picture(store, case[CONFIRMED]), SHARP)
    small = pictures.picture(store, case[AMENDED])
    assert shows(small, SMALL)
    pictures.add_piece(store, NORTH, Kind.PICTURE, PicturePiece(CHILD, 1, 2, small[100:]))
    assert store.blobs.get(case_blob("pictures", NORTH, CHILD)) == small

    assert notices.pending(store, case[AMENDED]).verdict.note == "Une côte cassée\nSee again"
    assert notices.pending(store, case[WITHDRAWN]) is None
    fleet = {each.site: each for each in devices.fleet(store, None)}
    assert (fleet[SOUTH.site].condition, fleet["West"].condition) == ("stopped", "revoked")
    assert (fleet[NORTH.site].held, fleet[NORTH.site].heartbeat.reads) == (1, 1)

    assert [(each.name, each.role, each.sites) for each in accounts.everyone(store)] == [
        ("Admin", "admin", None),
        ("Reader", "clinician", {NORTH.site}),
        ("Viewer", "viewer", {SOUTH.site}),
    ]
    reader = accounts.holder(store, EXPECTED["api_token"], accounts.Purpose.API)
    assert (reader.name, passwords.check(store, "Reader", PASSWORD, "test")) == ("Reader", reader)


@pytest.mark.parametrize("store", ["in place"], indirect=True)
def test_released_cases_have_a_page_a_next_step_and_every_export(store, mosquitto):
    with serving(Settings(), store, mosquitto) as site:
        browser = site.browser(site.user())
        records = {each["case"]: each for each in browser.get("/api/cases").json()}
        for record in records.values():
            assert "The model's scores" in browser.get(f"/cases/{record['id']}").text
        for name in exports.FORMATS:
            assert browser.get(f"/api/export?format={name}").content
    assert [
        (records[key]["verdict"]["findings"], records[key]["next_step"])
        for key in (CONFIRMED, AMENDED, WITHDRAWN)
    ] == [(["tuberculosis"], "clinician"), (["other"], "clinician"), ([], "repeat_film")]


def test_the_device_opens_whole_and_carries_on(tmp_path):
    with closing(Database(shutil.copytree(RELEASED / "device", tmp_path / "device"))) as database:
        outbox, exam_log = Outbox(database), ExamLog(database)
        exams = exam_log.recent(10 * DAY_S, 100, 100)[::-1]
        files = [json.loads(each.result.json_for(each.name)) for each in exams]
        assert as_far_as(EXPECTED["result_files"], files) == EXPECTED["result_files"]
        assert exams[0].identity["PatientName"] == "Phantöm^1"
        assert (outbox.files.unwritten(), len(exam_log.unreported(0))) == ([], 7)
        assert outbox.messages.cases_by_lane() == {
            Lane.FEATURES: 1,
            Lane.SHARP: 1,
            Lane.PICTURE: 3,
            Lane.HELD: 1,
        }
        assert [Features.unpack(each.payload).case for each in outbox.messages.waiting(10)] == [
            WAITING
        ]
        assert shows(exam_log.picture(HELD).webp, SMALL)

        again = vocabulary.read_notice(message("notice-wants-picture"))
        receipt = outbox.take_notice(again)
        assert receipt == Receipt.model_validate_json(message("receipt")).model_copy(
            update={"fault": "no_picture", "withheld": True}
        )
        assert outbox.files.unwritten() == []


def test_no_picture_that_the_release_made_leaves_the_clinic(tmp_path):
    with closing(Database(shutil.copytree(RELEASED / "device", tmp_path / "device"))) as database:
        outbox = Outbox(database)
        for case in (HELD, WAITING):
            flagged = {"flagged": ["pneumonia"], "findings": {"pneumonia": 0.9}}
            outbox.answer(case, Result(case=case, status="ok", headline="Pneumonia", **flagged))
        for case in (CONFIRMED, AMENDED, WITHDRAWN, CHILD, REVISED, HELD, WAITING):
            assert outbox.take_notice(Notice(case=case, number=2**50, wants_picture=True)).withheld
            assert shows(outbox.exams.picture(case).webp, SMALL)

        sent = []
        while waiting := outbox.messages.waiting(1):
            sent.append(piece := PicturePiece.unpack(waiting[0].payload))
            outbox.messages.remove_picture(piece.case, waiting[0].lane, piece.number)
        assert sent == [
            PicturePiece(case, 0, 1, WITHHELD)
            for case in (CONFIRMED, REVISED, WITHDRAWN, CHILD, HELD, WAITING)
        ]


@pytest.mark.parametrize("file", sorted((RELEASED / "messages").iterdir()), ids=lambda f: f.name)
def test_each_message_says_what_it_said(file):
    sent, kind = file.read_bytes(), file.name.partition("-")[0]
    if binary := {"features": Features, "sharp": PicturePiece}.get(kind):
        assert binary.unpack(sent).pack() == sent
        return
    status = Heartbeat if file.name == "status" else Offline
    models = {"reply": Reply, "notice": Notice, "receipt": Receipt, "pong": Pong, "news": News}
    read = models.get(kind, status).model_validate_json(sent).model_dump(mode="json")
    assert as_far_as(json.loads(sent), read) == json.loads(sent)


def test_all_that_the_release_does_not_know_has_a_rewording():
    known, rows = EXPECTED["vocabulary"], vocabulary.ADDITIONS
    reasons = [each.reason for each in rows if isinstance(each, NewReason)]
    assert {*Review} == {*known["reasons"], *reasons}
    for model, name, kind in ((Result, "result", NewResultKey), (Notice, "notice", NewNoticeKey)):
        keys = [each.key for each in rows if isinstance(each, kind)]
        assert {*model.model_fields} == {*known[name], *keys}
    assert all(each.since > 1 for each in rows)

    verdict = Verdict.model_json_schema()["properties"]
    keys = [each.key for each in rows if isinstance(each, NewVerdictKey)]
    assert verdict.keys() == {*known["verdict"], *keys}

    # No kind of row can reword these yet.
    assert verdict["outcome"]["enum"] == known["verdict"]["outcome"]["enum"]
    assert Reply.model_json_schema()["properties"]["status"]["enum"] == known["statuses"]


@pytest.mark.parametrize("reason", Review)
def test_each_reason_sends_a_film_to_review_at_a_released_device(reason):
    reply = Reply.model_validate_json(message("reply-diagnosed"))
    result = reply.result.model_copy(update={"review_reasons": (reason,)})
    told = vocabulary.reply_for(1, reply.model_copy(update={"result": result})).result
    assert told.needs_review
    assert set() < {*told.review_reasons} <= {*EXPECTED["vocabulary"]["reasons"]}
