"""Made-up cases for a store, and bundles that differ from the shipped one."""

import json
import shutil
from datetime import UTC, datetime
from functools import cache
from io import BytesIO
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.findings import FINDINGS, screen_names
from cxrelay.imaging.framing import Preprocessing
from cxrelay.model.bundle import Bundle, write_bundle
from cxrelay.model.bundle_ids import STEM_FILES
from cxrelay.protocol.follow_ups import FollowUp, Step
from cxrelay.protocol.messages import PicturePiece
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.cases import NewCase
from cxrelay_cloud.store.clinical import follow_ups, labs, pictures, reviews, worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import insert_new, schema

NORTH, SOUTH = Address("North", "room 1"), Address("O'Hara'; DROP TABLE cases/../%", "1")
_numbers = count(0xA000)


def seven_findings():
    """The fields of a made-up manifest, which does not name nodules or pneumothorax."""
    limits = {
        "abnormality": 0.3,
        "findings": dict.fromkeys(FINDINGS, 0.4),
        "high": {"nodule_or_mass": 0.8, "pneumothorax": 0.7},
        "sputum": 0.08,
    }
    return {
        "labels": screen_names(["covid", "normal", "pneumonia", "tuberculosis"]),
        "normal": "normal",
        "findings": screen_names(sorted(FINDINGS)),
        "independent_findings": True,
        "named": sorted(FINDINGS.keys() - limits["high"].keys()),
        "preprocessing": Preprocessing(),
        "feature_shape": (14, 14, 1),
        "members": ("first", "second"),
        "thresholds": limits,
        "head_thresholds": limits,
    }


@cache
def made_up_bundle():
    """A manifest with no models, so that no made-up case depends on the shipped bundle."""
    with TemporaryDirectory() as folder:
        return write_bundle(Path(folder), dict.fromkeys(STEM_FILES, b""), **seven_findings())


def with_manifest(store, bundle):
    """What a page needs of a published bundle, without the cost of copying its models."""
    row = {"bundle": bundle.id, "manifest": bundle.manifest.model_dump_json()}
    with store.writing() as db:
        db.execute(insert_new(db, schema.bundles), row | {"published_at": datetime.now(UTC)})
    return store


def add(store, label="tuberculosis", address=NORTH, key=None, **options):
    identity = Identity(address, key or f"{next(_numbers):x}".ljust(32, "0"))
    diagnosis = made_up_diagnosis(bundle := made_up_bundle(), identity.key, label, **options)
    cases.add(with_manifest(store, bundle), [NewCase(identity, b"features", diagnosis)])
    return cases.find(store, [identity])[identity]


def now(store, case):
    """The case as it is stored now, with its diagnosis."""
    return cases.details(store, [worklist.get(store, None, case.id)])[0]


def everything(store, sites=None, **wanted):
    pages = worklist.oldest_first(store, sites, Filter(**wanted))
    return [case for page in pages for case in page]


def judge(store, case, found, note="", by="Reader"):
    """`found` is one label, or a list of findings."""
    details, form = now(store, case), "label" if isinstance(found, str) else "findings"
    change = reviews.Judgement(revision=details.case.revision, note=note, **{form: found})
    reviews.judge(store, details, by, change)
    return now(store, case).case


def withdraw(store, case):
    case = now(store, case).case
    reviews.withdraw(
        store, case, "Reader", reviews.Withdrawal(revision=case.revision, note="A test")
    )


def add_lab(store, case, finding, outcome, test="", **more):
    """`outcome` can also be whether it is positive, as in the first release's API."""
    details, key = now(store, case), "positive" if isinstance(outcome, bool) else "outcome"
    fields = {"finding": finding, key: outcome, "test": test} | more
    labs.add(
        store, details, "Reader", change := labs.LabResult(revision=details.case.revision, **fields)
    )
    return change.lab


def strike_out(store, case, lab):
    details = now(store, case)
    change = labs.StrikingOut(revision=details.case.revision, lab=lab.id)
    labs.strike_out(store, details, "Reader", change)


def follow_up(store, case, *kinds, detail="", taken_on=None):
    """As its clinic would send it."""
    at, number = datetime.now(UTC), next(_numbers)
    steps = [Step(id=f"{next(_numbers):08x}", kind=kind, at=at, detail=detail) for kind in kinds]
    told = FollowUp(case=case.key, edition=number, taken_on=taken_on, steps=steps)
    follow_ups.file(store, case.address, told)
    return told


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
