"""Made-up cases for a store, and bundles that differ from the shipped one."""

import json
import shutil
from datetime import UTC, datetime
from io import BytesIO
from itertools import count

import numpy as np
from PIL import Image

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.model.bundle import Bundle
from cxrelay.protocol.messages import PicturePiece
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.cases import NewCase
from cxrelay_cloud.store.clinical import pictures, reviews, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import schema

NORTH, SOUTH = Address("North", "room 1"), Address("O'Hara'; DROP TABLE cases/../%", "1")
_numbers = count(0xA000)


def with_manifest(store, bundle):
    """What a page needs of a published bundle, without the cost of copying its models."""
    row = {"bundle": bundle.id, "manifest": bundle.manifest.model_dump_json()}
    with store.writing() as db:
        db.execute(schema.bundles.insert(), row | {"published_at": datetime.now(UTC)})
    return store


def add(store, label="tuberculosis", address=NORTH, key=None, **options):
    identity = Identity(address, key or f"{next(_numbers):x}".ljust(32, "0"))
    diagnosis = made_up_diagnosis(Bundle(), identity.key, label, **options)
    cases.add(store, [NewCase(identity, b"features", diagnosis)])
    return cases.find(store, [identity])[identity]


def now(store, case):
    """The case as it is stored now, with its diagnosis."""
    return cases.details(store, [worklist.get(store, None, case.id)])[0]


def everything(store, sites=None, **wanted):
    pages = worklist.oldest_first(store, sites, Filter(**wanted))
    return [case for page in pages for case in page]


def judge(store, case, label, note="", by="Reader"):
    details = now(store, case)
    change = reviews.Judgement(revision=details.case.revision, label=label, note=note)
    reviews.judge(store, details, by, change)
    return now(store, case).case


def withdraw(store, case):
    case = now(store, case).case
    reviews.withdraw(
        store, case, "Reader", reviews.Withdrawal(revision=case.revision, note="A test")
    )


def add_lab(store, case, finding, positive, test=""):
    details = now(store, case)
    change = reviews.LabResult(
        revision=details.case.revision, finding=finding, positive=positive, test=test
    )
    reviews.add_lab(store, details, "Reader", change)


def webp(side=80, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (side, side), np.uint8)
    Image.fromarray(noise).save(saved := BytesIO(), "WEBP", quality=95)
    return saved.getvalue()


def add_picture(store, case, content, kind=Kind.PICTURE):
    for piece in PicturePiece.split(case.key, content):
        pictures.add_piece(store, case.address, kind, piece)


def variant(bundle, folder, *, margin=0.0, threshold=None, **fields):
    """Another margin makes another stem. Another threshold makes a bundle for the same stem."""
    manifest = bundle.manifest.model_dump() | fields
    manifest["preprocessing"]["margin"] += margin
    if threshold is not None:
        findings = dict.fromkeys(manifest["thresholds"]["findings"], threshold)
        manifest["thresholds"] = {"abnormality": threshold, "findings": findings}
    (shutil.copytree(bundle.folder, folder) / "manifest.json").write_text(json.dumps(manifest))
    return Bundle(folder)
