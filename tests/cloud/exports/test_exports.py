import csv
import json
import zipfile
from io import BytesIO, StringIO

import pytest
from fhir.resources.R4B.bundle import Bundle as FhirBundle
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.rig.seed import fleet_of, seed
from cxrelay.findings import FINDINGS
from cxrelay.imaging.reading import decode_film
from cxrelay.protocol.topics import Address
from cxrelay_cloud.exports import export
from cxrelay_cloud.exports.spreadsheet import as_csv
from cxrelay_cloud.store.cases import lab_results
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_edge.analysis.picture import PictureMaker
from tests.films import another_chest, saved
from tests.processes import cxrelay, json_lines
from tests.stores import SOUTH, add, add_lab, add_picture, everything, judge, withdraw


@pytest.fixture
def settings(new_settings):
    return new_settings("local")


def exported(store, name):
    return b"".join(export(store, None, Filter(), name))


def test_the_command_filters_by_site_and_date(store, settings):
    add(store), judge(store, south := add(store, "covid", SOUTH), "covid")
    command, today = ("export", "--state", settings.state), f"{south.received_at:%Y-%m-%d}"
    (record,) = json_lines(*command, "--site", SOUTH.site, "--since", today, "--until", today)
    assert (record["case"], record["flagged"], record["state"]) == (
        south.key,
        ["covid"],
        "reviewed",
    )
    assert record["headline"] == record["verdict"]["headline"] == "Clinician confirms: COVID-19"
    assert json_lines(*command, "--until", "2020-01-01") == []
    assert "Did you mean North?" in cxrelay(*command, "--site", "north", check=False).stderr


def test_a_spreadsheet_gets_text_as_text_and_numbers_as_numbers(store):
    case = add(store, address=Address("=cmd|' /C calc'!A0", "Klinik Süd"))
    judge(store, case, "normal", '+1, "quoted"\nand more', by="@name")
    add_lab(store, case, "tuberculosis", False)
    content = exported(store, "csv")
    (row,) = csv.DictReader(StringIO(content.decode("utf-8-sig"), ""))
    assert content.startswith(b"\xef\xbb\xbf")
    assert (row["site"], row["device"]) == ("'=cmd|' /C calc'!A0", "Klinik Süd")
    assert (row["verdict_note"], row["verdict_by"]) == ('\'+1, "quoted"\nand more', "'@name")
    assert (row["probability_tuberculosis"], row["lab_tuberculosis"]) == ("0.91", "negative")


def test_exports_have_every_finding_and_the_next_step(store):
    case = add(store, scores={"effusion": 0.9, "nodule_or_mass": 0.5})
    add(store, "normal")
    judge(store, case, ["effusion", "nodule_or_mass"], "No tuberculosis")
    record, passed = map(json.loads, exported(store, "jsonl").splitlines())
    assert (record["findings"]["nodule_or_mass"], len(record["findings"])) == (0.5, 7)
    assert (record["next_step"], passed["next_step"]) == ("clinician", "none")
    row, _ = csv.DictReader(StringIO(exported(store, "csv").decode("utf-8-sig"), ""))
    assert (row["flagged"], row["finding_effusion"]) == ("tuberculosis, effusion", "0.9")
    assert (row["verdict_findings"], row["next_step"]) == ("effusion, nodule_or_mass", "clinician")
    report = FhirBundle.model_validate_json(exported(store, "fhir")).entry[1].resource
    assert [each.coding[0].code for each in report.conclusionCode] == record["verdict"]["findings"]
    assert report.extension[0].valueCode == "clinician"


@given(st.lists(st.text(' =+-@;,"\t\r\nab'), min_size=1), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whatever_the_spreadsheets_separator(cells, separator):
    rows = csv.reader(StringIO(as_csv([["case", *cells]]).decode(), ""), delimiter=separator)
    assert not any(cell.lstrip(" ").startswith(tuple("=+-@")) for row in rows for cell in row)


def test_fhir_is_valid_and_final_only_once_a_clinician_has_spoken(store):
    assert FhirBundle.model_validate_json(exported(store, "fhir")).entry is None
    _, signed, changed, void = (add(store, address=SOUTH) for _ in range(4))
    judge(store, signed, "tuberculosis", by="Dr <b>")
    judge(store, changed, "tuberculosis"), judge(store, changed, "@other", "A mass")
    withdraw(store, void)

    content = exported(store, "fhir")
    entries = {
        entry.fullUrl: entry.resource for entry in FhirBundle.model_validate_json(content).entry
    }
    reports = [each for each in entries.values() if each.get_resource_type() == "DiagnosticReport"]
    assert [each.status for each in reports] == [
        "preliminary",
        "final",
        "amended",
        "entered-in-error",
    ]
    assert (reports[0].resultsInterpreter, reports[1].resultsInterpreter[0].display) == (
        None,
        "Dr <b>",
    )
    assert reports[2].conclusion == "Clinician finds: another abnormality\nA mass"
    scores = [entries[each.reference] for each in reports[0].result]
    assert [float(each.valueQuantity.value) for each in scores] == [96, *[0] * 6, 99.9]
    assert [each.interpretation[0].coding[0].code for each in scores[1:]] == [
        "NEG",
        "NEG",
        "NEG",
        "IND",
        "NEG",
        "IND",
        "POS",
    ]
    assert entries[scores[0].device.reference].get_resource_type() == "Device"
    assert len(entries) == len(json.loads(content)["entry"]) == 1 + 4 * 9
    assert exported(store, "fhir") == content


@pytest.mark.parametrize("name", ["jsonl", "csv", "fhir"])
def test_an_export_is_given_a_page_at_a_time(store, bundle, name):
    seed(store, 1200, fleet_of(2))
    parts = list(export(store, None, Filter(), name))
    assert max(map(len, parts)) < sum(map(len, parts)) / 2
    if name == "fhir":
        labs = sum(map(len, lab_results(store, everything(store)).values()))
        entries = json.loads(b"".join(parts))["entry"]
        assert len(entries) == 1 + 1200 * (2 + len(bundle.manifest.findings)) + labs


def test_reviewed_films_export_as_a_manifest_that_evaluate_reads(store, bundle, encoder, tmp_path):
    verdicts = (["tuberculosis", "effusion"], "normal", "@other", ["pneumothorax"], None)
    labs = [("tuberculosis", False), (None, False), (None, True)]
    for number, (found, positive) in enumerate([*((each, None) for each in verdicts), *labs]):
        film = decode_film(saved(another_chest(number)))
        picture = PictureMaker(bundle)(encoder.frame(film)).small
        add_picture(store, case := add(store), picture)
        if found:
            judge(store, case, found, "so")
        if positive is not None:
            add_lab(store, case, "tuberculosis", positive)
    add_picture(store, case := add(store), picture)
    withdraw(store, case)
    judge(store, add(store), "tuberculosis")  # with no picture
    zipfile.ZipFile(BytesIO(exported(store, "labelled"))).extractall(films := tmp_path / "films")

    rows = list(csv.DictReader((films / "manifest.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == [
        "tuberculosis",
        "normal",
        *["other"] * 3,
        "tuberculosis",
    ]
    assert not any(row["split"] for row in rows)
    assert [{key: int(row[key]) for key in FINDINGS if row[key]} for row in rows] == [
        {"tuberculosis": 1, "effusion": 1},
        dict.fromkeys(FINDINGS, 0),
        {"tuberculosis": 0},
        {"tuberculosis": 0, "pneumothorax": 1},
        {"tuberculosis": 0},
        {"tuberculosis": 1},
    ]
    cxrelay("evaluate", "default", films, "--out", tmp_path / "report.html")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["films"], report["refused"]) == (6, 0)
