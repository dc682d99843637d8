"""A store full of made-up cases, written in bulk."""

import random
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from cxrelay.model.bundle import Bundle
from cxrelay.model.decision import decide
from cxrelay.model.diagnosis import Diagnosis
from cxrelay.model.scoring import HeatMap, Prediction, Scores
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address, Identity
from cxrelay.result import Verdict, verdict_headline
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import State, case_row, diagnosis_row
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.fleet import devices

CHUNK = 5_000
SPAN = timedelta(weeks=11)
SHARES = {"normal": 80, "tuberculosis": 8, "pneumonia": 12}


def made_up_diagnosis(
    bundle: Bundle,
    key: str,
    label: str,
    *,
    abnormality: float | None = None,
    under_15: bool = False,
    scores: Mapping[str, float] | None = None,
) -> Diagnosis:
    """Of a film that clearly has this label. `scores` gives other findings a score."""
    manifest = bundle.manifest
    probabilities = {each: 0.91 if each == label else 0.03 for each in manifest.labels}
    findings = {each: 0.999 if each == label else 0.0 for each in manifest.findings}
    findings |= scores or {}
    abnormality = abnormality or (0.001 if label == manifest.normal else 0.96)
    prediction = Prediction(probabilities, abnormality, findings)
    heat_map = [[round((row + column) / 12.5, 2) for column in range(7)] for row in range(7)]
    members = dict.fromkeys(manifest.members, prediction)
    own_maps = {each: _hot_spot(place) for place, each in enumerate(manifest.outputs.findings)}
    scored = Scores(prediction, members, 0.5, heat_map, own_maps)
    result = decide(scored, manifest.thresholds, manifest, under_15=under_15)
    more = {"case": key, "payload_bytes": 450, "features_sha256": 2 * key, "bundle": bundle.id}
    return Diagnosis(result.model_copy(update=more), manifest.screen_names, scored)


def _hot_spot(place: int) -> HeatMap:
    """A map that is hot in one cell of its diagonal."""
    return [[float(row == column == place % 7) for column in range(7)] for row in range(7)]


def made_up_heartbeat() -> Heartbeat:
    return Heartbeat(
        time=datetime.now(UTC),
        version="0.1.0",
        bundle=Bundle().id,
        backend="fpga",
        backlog=0,
        pictures_waiting=0,
        refused_in_24_h=0,
        free_mb=9000,
        faults=[],
    )


def fleet_of(size: int) -> list[Address]:
    return [
        Address(f"Clinic {number // 2 + 1}", f"room {number % 2 + 1}") for number in range(size)
    ]


def seed(store: Store, count: int, fleet: list[Address]) -> None:
    """Over eleven weeks, into a store with no case. Most flagged ones have a verdict."""
    bundle = Bundle()
    rng = random.Random(0)
    now = datetime.now(UTC)
    kinds = {label: made_up_diagnosis(bundle, "0" * 32, label) for label in SHARES}
    texts = {label: diagnosis_row(0, 1, each, now)["diagnosis"] for label, each in kinds.items()}
    for first in range(0, count, CHUNK):
        rows: dict[sa.Table, list[dict[str, Any]]] = {
            table: [] for table in (schema.cases, schema.diagnoses, schema.events, schema.labs)
        }
        for number in range(first, min(first + CHUNK, count)):
            (label,) = rng.choices(list(SHARES), list(SHARES.values()))
            identity = Identity(rng.choice(fleet), rng.randbytes(16).hex())
            at = now - SPAN * (1 - number / count)
            result, whose = kinds[label].result, {"case_id": number + 1}
            row = case_row(identity, result, at) | {"id": number + 1, "state": State.OPEN}
            row |= dict.fromkeys(("verdict", "agreed", "waited_s", "found"))
            if result.flagged and rng.random() < 0.8:
                waited = round(rng.lognormvariate(9, 1))
                verdict = _confirming(label, result.headline, at + timedelta(0, waited))
                row |= {
                    "state": State.REVIEWED,
                    "verdict": verdict,
                    "found": row["flagged"],
                    "agreed": 1,
                    "waited_s": waited,
                }
                event = {"at": at, "actor": "Reader", "action": "gave a verdict", "detail": ""}
                rows[schema.events].append(whose | event | {"site": row["site"]})
                lab = {"lab_id": "0", "finding": label, "specimen": "", "at": at}
                lab["outcome"] = "positive" if rng.random() < 0.7 else "negative"
                rows[schema.labs] += [whose | lab | {"test": "PCR"}] * (rng.random() < 0.3)
            rows[schema.cases].append(row)
            text = texts[label].replace("0" * 32, identity.key)
            rows[schema.diagnoses].append(whose | {"edition": 1, "at": at, "diagnosis": text})
        with store.writing() as db:
            for table in filter(rows.get, rows):
                db.execute(table.insert(), rows[table])

    with store.writing() as db:
        heard = {"state": "online", "heartbeat": made_up_heartbeat().model_dump_json()}
        devices.update(db, fleet, last_contact=now, last_study=now, **heard)
        if not store.database.is_sqlite:
            db.execute(sa.select(sa.func.setval("cases_id_seq", count)))
            db.exec_driver_sql("ANALYZE")  # as autovacuum would have long since


def _confirming(label: str, headline: str, at: datetime) -> str:
    words = verdict_headline("confirmed", [label])
    return Verdict(
        outcome="confirmed",
        label=label,
        headline=words,
        model_headline=headline,
        note="",
        by="Reader",
        at=at,
    ).model_dump_json()
