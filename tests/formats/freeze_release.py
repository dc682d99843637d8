"""Wrote `released/`. Only commit 458b662 can run it, from its own checkout, on Python 3.11:

    PYTHONPATH=. python THIS_FILE NEW_FOLDER

That commit's worker, store and outbox do the work. The films are drawn here, the diagnoses and the
people are made up, and the bundle has no networks, to keep it small.
"""

import json
import sqlite3
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from cxrelay.diagnosis import Diagnosis
from cxrelay.framing import Box
from cxrelay.image_file import image_file
from cxrelay.inbox import Message
from cxrelay.messages import Features, PicturePiece, Reply
from cxrelay.notices import Notice
from cxrelay.status import Farewell
from cxrelay.topics import Address, Identity, Kind
from cxrelay_edge.database import Database
from cxrelay_edge.notices import take_notice
from cxrelay_edge.outbox import Lane, Outbox, Pictures, Taken
from cxrelay_edge.register import Register
from PIL import Image
from pydantic import TypeAdapter

from benchmarks.rig.seed import made_up_diagnosis, made_up_heartbeat
from cxrelay.result import Result, Review
from cxrelay.settings import Settings
from cxrelay_cloud import exports
from cxrelay_cloud.store import accounts, bundles, cases, events, open_store, passwords, reviews
from cxrelay_cloud.store import devices as fleet
from cxrelay_cloud.store.backup import write_backup
from cxrelay_cloud.store.worklist import Filter
from cxrelay_cloud.worker import models
from cxrelay_cloud.worker.desk import Desk
from tests.formats.make_samples import PASSWORD, features, phantom, small_bundle
from tests.stores import NORTH, SOUTH, add_lab, everything, judge, variant, withdraw

# By the digit that makes each case's key.
CONFIRMED, AMENDED, WITHDRAWN, ERASED, CHILD, REVISED, HELD, WAITING = "12345678"
LABELS = {CONFIRMED: "tuberculosis", AMENDED: "pneumonia", WITHDRAWN: "covid"}


def made_up_diagnoser(bundle):
    def diagnose(message):
        label = LABELS.get(message.case[0], "normal")
        made = made_up_diagnosis(bundle, message.case, label, under_15=message.under_15)
        if not message.suspected_before:
            return made
        review = {"needs_review": True, "review_reasons": (Review.SUSPECTED_BEFORE,)}
        review["headline"] = "Suspected at first: needs review"
        return replace(made, result=made.result.model_copy(update=review))

    return SimpleNamespace(diagnose=diagnose)


def make(folder, scratch):
    bundle = small_bundle(scratch / "general")
    models._tried_out = made_up_diagnoser
    small, sharp = (
        image_file(Image.fromarray(each), "WEBP", lossless=True)
        for each in (phantom()[::2, ::2], phantom())
    )
    coded = bundle.codec.encode(features())
    studies = {
        digit: Features(digit * 32, bundle.stem_id, Box(0.2, 0, 0.8, 1), coded, digit == CHILD)
        for digit in "12345678"
    }
    studies[HELD] = replace(studies[HELD], stem=b"new stem")
    sent, said = {}, []
    (folder / "device").mkdir()
    with (
        open_store(Settings(state=folder / "cloud")) as store,
        closing(Database(folder / "device")) as database,
    ):
        bundles.publish(store, bundle)
        bundles.publish(store, variant(bundle, scratch / "own", threshold=0.5), SOUTH.site)
        desk = Desk(store, lambda topic, payload: said.append(payload))
        desk.look_around()
        outbox = Outbox(database, reports=True)

        def send(kind, payload, address=NORTH):
            said.clear()
            desk.take([Message(address.topic(kind), payload)])
            return list(said)

        def deliver():
            sent["news"], *notices = send(Kind.STATUS, sent["status"])
            for each in notices:
                receipt = take_notice(database, Notice.model_validate_json(each), pictures=True)
                sent["receipt"] = receipt.pack()
                send(Kind.RECEIPT, sent["receipt"])
            return notices

        for digit, study in studies.items():
            own = made_up_diagnosis(bundle, study.case, "covid" if digit == REVISED else "normal")
            own = replace(own, result=own.result.model_copy(update={"provisional": True}))
            who = {"PatientName": f"Phantöm^{digit}", "StudyInstanceUID": f"1.2.{digit}"}
            outbox.add_study(Taken(f"{digit}.dcm", "1", who), study, own, Pictures(small, sharp))
        outbox.add_refusal(Taken("note.txt", "1", {}), Result.refusal("This is no image."))
        outbox.show_provisional(0)
        send(Kind.FEATURES, studies[REVISED].pack())
        for waiting in outbox.waiting(7):
            (answer,) = send(Kind.FEATURES, waiting.payload)
            reply = Reply.model_validate_json(answer)
            sent[f"reply-{reply.status}"], sent[f"features-{reply.case[0]}"] = (
                answer,
                waiting.payload,
            )
            if reply.result:
                outbox.answer(reply.case, reply.result)
            else:
                outbox.hold(reply.case)
        send(Kind.FEATURES, studies[CONFIRMED].pack(), SOUTH)
        case = {each.key[0]: each for each in everything(store) if each.address == NORTH}

        for digit in (CONFIRMED, AMENDED):
            (piece,) = PicturePiece.split(digit * 32, small)
            (sent["reply-stored"],) = send(Kind.PICTURE, piece.pack())
            outbox.settle_picture(piece.case, Lane.PICTURE, 0)
        send(Kind.PICTURE, PicturePiece(CHILD * 32, 0, 2, small[:100]).pack())
        sent["status"] = made_up_heartbeat().pack()
        judge(store, case[CONFIRMED], "tuberculosis")
        judge(store, case[AMENDED], "normal", "An old scar")
        withdraw(store, case[WITHDRAWN])
        sent["notice"], *_ = deliver()
        reviews.ask_for_picture(store, case[CONFIRMED], "Reader")
        (sent["notice-wants-picture"],) = deliver()
        sent["sharp"] = PicturePiece.split(CONFIRMED * 32, sharp)[0].pack()
        send(Kind.SHARP, sent["sharp"])
        judge(store, case[AMENDED], reviews.OTHER, "Une côte cassée\nSee again")  # not delivered
        add_lab(store, case[CONFIRMED], "tuberculosis", True, "Xpert")
        add_lab(store, case[CONFIRMED], "covid", False, "PCR")
        add_lab(store, case[CHILD], "tuberculosis", True)
        reviews.erase(store, case[ERASED], "Admin")
        Register(database).mark_reported(Register(database).unreported(0)[0])
        outbox.mark_written(files := outbox.unwritten())

        waiting = studies[WAITING].pack()
        flagged = waiting[:33] + b"\x80" + waiting[34:-4]
        for name, payload in {
            "reply-refused": studies[ERASED].pack(),
            "reply-to-later-format": b"\x02" + waiting[1:],
            "reply-to-later-flag": flagged + zlib.crc32(flagged).to_bytes(4),
        }.items():
            (sent[name],) = send(Kind.FEATURES, payload)
        (sent["pong"],) = send(Kind.PING, b"")
        sent["status-stopped"] = Farewell(state="stopped").pack()
        send(Kind.STATUS, sent["status-stopped"], SOUTH)
        fleet.set_revoked(store, Address("West", "lost"), True)

        accounts.LIFETIMES[accounts.Purpose.API] *= 100  # so that the sample's never expires
        accounts.add(store, "sample", "Admin", "admin", None)
        accounts.add(store, "sample", "Viewer", "viewer", frozenset({SOUTH.site}))
        reader = accounts.add(store, "sample", "Reader", "clinician", frozenset({NORTH.site}))
        passwords.set_hash(store, reader, passwords.hash_new(PASSWORD))
        revised = cases.find(store, [Identity(NORTH, REVISED * 32)]).popitem()[1]
        expected = {
            "cases": [json.loads(line) for line in exported(store).splitlines()],
            "editions": [
                TypeAdapter(Diagnosis).dump_python(each, mode="json")
                for _, each in cases.all_diagnoses(store, revised)
            ],
            "served": {
                "general": bundle.id,
                "own": bundles.served(store).own[SOUTH.site][bundle.stem_id],
            },
            "stem": bundle.stem_id.hex(),
            "api_token": accounts.issue(store, reader, accounts.Purpose.API, "sample"),
            "audit_log": [
                [each.actor, each.action, each.detail, each.key]
                for each in events.newest(store, None, 1000, None, None, None)
            ],
            "result_files": [json.loads(each.result.json_for(each.name)) for each in files],
            "vocabulary": {
                "reasons": list(Review),
                "result": list(Result.model_fields),
                "notice": list(Notice.model_fields),
                "verdict": Notice.model_json_schema()["$defs"]["Verdict"]["properties"],
                "statuses": Reply.model_json_schema()["properties"]["status"]["enum"],
            },
        }
        write_backup(store, folder / "cloud.backup", lambda _: None)

    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "messages").mkdir()
    for name, payload in sent.items():
        (folder / "messages" / name).write_bytes(payload)
    (folder / "cloud" / "cloud.db.lock").unlink(missing_ok=True)
    for file in folder.glob("*/*.db"):  # the same rows in less room
        with closing(sqlite3.connect(file)) as db:
            db.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")


def exported(store):
    return b"".join(exports.export(store, None, Filter(), "jsonl"))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    with TemporaryDirectory() as scratch:
        make(folder, Path(scratch))
