"""One FHIR R4 Bundle: for each case a DiagnosticReport, and the Observations that it rests on.

The cloud knows no patient, so there is no subject. A clinic joins them by the case's key.
"""

import uuid
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic_core import to_json

from cxrelay.labs import OUTCOME_WORDS, Lab
from cxrelay.model.manifest import Manifest
from cxrelay.result import Verdict
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.cases import Case, Details

Resource = dict[str, Any]

OURS = "urn:cxrelay"
HL7 = "http://terminology.hl7.org/CodeSystem"
CHEST_XRAY = {"coding": [{"system": "http://loinc.org", "code": "30745-4"}], "text": "Chest X-ray"}
RADIOLOGY = {"coding": [{"system": f"{HL7}/v2-0074", "code": "RAD"}]}
IMAGING = {"coding": [{"system": f"{HL7}/observation-category", "code": "imaging"}]}
LABORATORY = {"coding": [{"system": f"{HL7}/observation-category", "code": "laboratory"}]}
PERCENT = {"unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}


def write(store: Store, pages: Iterator[list[Details]]) -> Iterator[bytes]:
    described: set[str] = set()
    yield b'{"resourceType": "Bundle", "type": "collection"'
    for page in filter(None, pages):
        opening, resources = b",\n" if described else b', "entry": [\n', []
        manifests = bundles.manifests(store)
        for each in page:
            if (bundle := str(each.diagnosis.result.bundle)) not in described:
                described.add(bundle)
                resources.append(_algorithm(bundle))
            resources += _report(each, manifests[bundle])
        entries = ({"fullUrl": f"urn:uuid:{each['id']}", "resource": each} for each in resources)
        yield opening + b",\n".join(map(to_json, entries))
    yield b"\n]}\n" if described else b"}\n"  # FHIR allows no empty array


def _report(details: Details, manifest: Manifest) -> list[Resource]:
    case = details.case
    result = details.diagnosis.result
    verdict, standing = case.verdict, details.standing
    scores = [_score(details, "abnormality", "any abnormality", result.abnormality or 0)]
    for finding, value in details.finding_scores(manifest).items():
        # A finding that is not named is never flagged, so "negative" would mislead.
        code = "POS" if finding in result.flagged else "NEG" if finding in manifest.named else "IND"
        score = _score(details, f"finding/{finding}", manifest.findings[finding], value)
        scores.append(score | {"interpretation": [_interpretation(code)]})
    labs = [_lab(case, lab) for lab in details.labs]
    extensions = [{"url": f"{OURS}:next-step", "valueCode": standing.next_step.value}]
    if result.profile:
        extensions.append({"url": f"{OURS}:profile", "valueString": result.profile})
    changes = [case.received_at, *(each.at for each in (verdict, *details.labs) if each)]

    report = _resource("DiagnosticReport", f"{case.address}/{case.key}") | {
        "extension": extensions,
        "identifier": [{"system": f"{OURS}:case", "value": case.key}],
        "status": _status(verdict),
        "category": [RADIOLOGY],
        "code": CHEST_XRAY,
        "effectiveDateTime": _taken(case),
        "issued": max(changes).isoformat(timespec="seconds"),
        "performer": [{"type": "Organization", "display": case.address.site}],
        "result": list(map(_reference, scores + labs)),
        "conclusion": f"{standing.headline}\n{verdict.note if verdict else ''}".strip(),
    }
    if verdict:
        report["resultsInterpreter"] = [{"type": "Practitioner", "display": verdict.by}]
    if (said := standing.verdict) and said.label:
        codes = said.findings or [said.label]
        report["conclusionCode"] = [_concept("label", code, standing.headline) for code in codes]
    return [report, *scores, *labs]


def _lab(case: Case, lab: Lab) -> Resource:
    code = {True: "POS", False: "NEG", None: "IND"}[lab.positive]
    observation = _resource("Observation", f"{case.address}/{case.key}/lab/{lab.id}") | {
        "status": "entered-in-error" if lab.struck_out else "final",
        "category": [LABORATORY],
        "code": _concept("lab", lab.finding, f"Lab result for {lab.finding_name}"),
        "issued": lab.at.isoformat(timespec="seconds"),
        "valueCodeableConcept": _concept("outcome", lab.outcome, OUTCOME_WORDS[lab.outcome]),
        "interpretation": [_interpretation(code)],
    }
    stated = {
        "effectiveDateTime": lab.date,
        "method": lab.test and {"text": lab.test},
        "specimen": lab.specimen and {"type": "Specimen", "identifier": {"value": lab.specimen}},
    }
    return observation | {key: value for key, value in stated.items() if value}


def _taken(case: Case) -> str:
    """A film that arrived on its own day keeps the time of that, as a device gives only a day."""
    if case.taken_on == case.received_at.date():
        return case.received_at.isoformat(timespec="seconds")
    return case.taken_on.isoformat()


def _interpretation(code: str) -> Resource:
    return {"coding": [{"system": f"{HL7}/v3-ObservationInterpretation", "code": code}]}


def _score(details: Details, code: str, words: str, probability: float) -> Resource:
    case = details.case
    score = _resource("Observation", f"{case.address}/{case.key}/{code}") | {
        "status": _status(case.verdict),
        "category": [IMAGING],
        "code": _concept("score", code, f"Model's score: {words}"),
        "effectiveDateTime": _taken(case),
        "valueQuantity": {"value": round(100 * probability, 4)} | PERCENT,
        "device": _reference(_algorithm(str(details.diagnosis.result.bundle))),
    }
    if details.standing.verdict:  # so that whoever reads a score alone learns what stands over it
        score["note"] = [{"text": details.standing.headline}]
    return score


def _status(verdict: Verdict | None) -> str:
    if not verdict:
        return "preliminary"
    if verdict.outcome == "withdrawn":
        return "entered-in-error"
    return "amended" if verdict.amends else "final"


@cache
def _algorithm(bundle: str) -> Resource:
    return _resource("Device", bundle) | {
        "deviceName": [{"name": "cxrelay", "type": "model-name"}],
        "version": [{"value": bundle}],
    }


def _resource(kind: str, name: str) -> Resource:
    """With the same id in every export, so that a later one replaces it."""
    return {
        "resourceType": kind,
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{OURS}:{kind}/{name}")),
    }


def _reference(resource: Resource) -> Resource:
    return {"reference": f"urn:uuid:{resource['id']}"}


def _concept(system: str, code: str, text: str) -> Resource:
    return {
        "coding": [{"system": f"{OURS}:{system}", "code": " ".join(code.split())}],
        "text": text,
    }
