import re
import subprocess
from datetime import UTC, datetime
from io import BytesIO

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxrelay.findings import FINDINGS
from cxrelay.imaging.dicom.patient import STUDY_KEYWORDS, identify
from cxrelay.next_step import next_step_words
from cxrelay.result import Result, Verdict
from cxrelay_edge.results.reports import dicom_objects
from cxrelay_edge.storage.corrections import void_result
from cxrelay_edge.storage.exam_log import Picture
from tests.edge.cases import ABNORMAL, FLAGGED, URGENT, A, decided, told
from tests.films import chest, dataset, dicom, saved
from tests.processes import program

IDENTITY = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SOPInstanceUID": "1.4"}
RESULT = told(A, "tb", abnormality=0.75, probabilities={"tb": 0.625, "normal": 0.375}, bundle="b")


def stored(identity=IDENTITY, result=RESULT):
    film = Picture(saved(chest(), "WEBP"), [[0, 1]])
    objects = dicom_objects(identity, result, film, {"tb": "tuberculosis"}, "site/device")
    return [pydicom.dcmread(pydicom.filebase.DicomBytesIO(dicom(each))) for each in objects]


def as_dcmtk_reads(report, folder):
    """It checks each item and relationship against the standard, and prints one a line."""
    (path := folder / "report.dcm").write_bytes(dicom(report))
    command = [program("dsrdump"), "+Pc", "+Pl", "+Pt", "+Pu", "-Ph", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line for line in done.stderr.splitlines() if "ISO_IR 192" not in line] == []
    return done.stdout


def test_the_report_is_an_unverified_tid_1500_on_the_image_with_the_algorithms_name(tmp_path):
    report, capture = stored()
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert report.StudyInstanceUID == capture.StudyInstanceUID == "1.2"
    read = as_dcmtk_reads(report, tmp_path)
    assert re.findall(r"^( *)<.*CONTAINER:\((\d+).*?(\d*)(?: \(DCMR\))?$", read, re.M) == [
        ("", "126000", "1500"),
        ("  ", "126010", ""),
        ("    ", "125007", "1501"),
    ]
    assert re.findall(r'contains NUM:\((.*?),.*="(.*?)"', read) == [
        ("abnormality", "0.75"),
        ("p-tb", "0.625"),
        ("p-normal", "0.375"),
    ]
    assert '"Suspected finding")=(tb,99CXRELAY,"tuberculosis")' in read
    assert '(111001,DCM,"Algorithm Name")="cxrelay"' in read
    assert '(121013,DCM,"Device Observer Name")="site/device"' in read
    assert '"Source of Measurement")=(SC image,"1.4")' in read


def test_a_long_label_and_a_long_number_fit_their_fields(tmp_path):
    label = "interstitial_" * 6
    report, _ = stored(result=told(A, label, abnormality=1 / 3, probabilities={label: 1e-7 / 3}))
    read = as_dcmtk_reads(report, tmp_path)
    assert f'({label},99CXRELAY,"{label[:64]}")' in read
    numbers = re.findall(r'contains NUM:.*="(.{1,16})" ', read)
    assert list(map(float, numbers)) == pytest.approx([1 / 3, 1e-7 / 3])


def test_a_repeat_has_the_same_uids_and_a_provisional_result_has_others():
    provisional = RESULT.model_copy(update={"provisional": True})
    first, again, earlier = (
        {each.SOPInstanceUID for each in stored(result=result)}
        for result in (RESULT, RESULT, provisional)
    )
    assert first == again
    assert len(first | earlier) == 4


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=25)
@given(
    st.sampled_from(STUDY_KEYWORDS).filter(lambda key: not key.endswith("UID")),
    st.sampled_from(["1961-04-02", "unknown", "x" * 80]),
)
def test_a_flawed_header_is_copied_as_it_is(key, flawed):
    identity = IDENTITY | {"PatientName": "山田^太郎"} | {key: flawed}
    for each in stored(identity):
        assert (str(each.PatientName), str(each.get(key))) == (identity["PatientName"], flawed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("declared", "name"),
    [
        (None, "Đỗ^Hà".encode()),
        (None, "Иванов^Иван".encode("cp1251")),
        ("ISO_IR 100", "Müller^Zoë".encode()),
        ("ISO_IR 100", "Müller^Zoë".encode("latin-1")),
        ("ISO_IR 192", "Müller^Zoë".encode("latin-1")),
        ("GB18030", "王^小东".encode("gb18030")),
        (["", "ISO 2022 IR 87"], "Yamada=山田^太郎".encode("iso2022_jp")),
    ],
)
def test_a_name_goes_back_as_the_bytes_that_came(declared, name):
    tags = {"SpecificCharacterSet": declared} if declared else {}
    film = dataset(chest(), PatientName="#" * len(name), **IDENTITY, **tags)
    identity = identify(BytesIO(dicom(film).replace(b"#" * len(name), name, 1)))
    report, capture = stored(identity, RESULT.model_copy(update={"headline": "Ωμέγα"}))
    for each in (report, capture):
        assert each.get_item("PatientName").value.rstrip() == name
        assert each.get("SpecificCharacterSet") == declared
    assert any(str(element.value).startswith("Ωμέγα") for element in report.iterall())


def test_a_verdict_is_a_further_report_whose_finding_is_the_clinicians(tmp_path):
    words = {"headline": "Overruled", "model_headline": "tb", "note": "Old scar", "by": "Reader"}
    verdict = Verdict(
        outcome="overruled", label="normal", findings=(), at=datetime.now(UTC), **words
    )
    report, _ = stored(result=RESULT.with_verdict(verdict))
    amended, _ = stored(result=RESULT.with_verdict(verdict.model_copy(update={"note": "Or not"})))
    assert len({each.SOPInstanceUID for each in (report, amended, stored()[0])}) == 3
    read = as_dcmtk_reads(report, tmp_path)
    assert re.findall(r"contains CODE:\((.*?),.*=\((.*?),", read)[0] == ("concluded", "normal")
    assert "Suspected finding" not in read
    assert '"Comment")="Overruled. Old scar. Reader, ' in read
    both = verdict.model_copy(update={"findings": ("effusion", "tb")})
    read = as_dcmtk_reads(stored(result=RESULT.with_verdict(both))[0], tmp_path)
    assert re.findall(r'\(concluded,.*"(.*)"', read) == ["pleural effusion", "tuberculosis"]


@pytest.mark.parametrize(
    ("scores", "codes"),
    [
        (ABNORMAL, [("next-step", "clinician", "Refer to a clinician")]),
        (
            FLAGGED | {"effusion": 0.6, "tuberculosis": 0.4, "covid": 0.99},
            [
                ("suspected", "pneumonia", "pneumonia"),
                ("suspected", "effusion", "pleural effusion"),
                ("next-step", "sputum_test", "Test sputum for tuberculosis"),
            ],
        ),
        (
            URGENT,
            [
                ("next-step", "clinician", "Refer to a clinician at once"),
                ("priority", "urgent", "Urgent"),
            ],
        ),
    ],
)
def test_every_finding_is_scored_by_name_and_only_flagged_ones_are_suspected(
    tmp_path, scores, codes
):
    """The device's own bundle has none of these findings."""
    result = decided(A, scores)
    read = as_dcmtk_reads(stored(result=result)[0], tmp_path)
    assert re.findall(r'contains CODE:\((.*?),.*=\((.*?),.*"(.*)"', read) == codes
    numbers = dict(re.findall(r'contains NUM:.*"Probability of (.*?)"\)="(.*?)"', read))
    assert {key: float(numbers[name]) for key, name in FINDINGS.items()} == result.findings
    assert f"Next step: {next_step_words(result)}. " in read


def test_a_corrected_name_gets_other_uids_and_the_wrong_one_a_report_with_no_result(tmp_path):
    wrong, right = (IDENTITY | {"PatientName": name} for name in ("Wrong", "Right"))
    (taken_back,) = stored(wrong, Result.model_validate_json(void_result(A.case)))
    assert len({it.SOPInstanceUID for it in (*stored(wrong), *stored(right), taken_back)}) == 5
    read = as_dcmtk_reads(taken_back, tmp_path)
    assert ("Corrected: disregard" in read, "NUM:" in read) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_name_in_no_declared_character_set_is_read_as_it_was_typed(encoding):
    name = "Müller^Zoë".encode(encoding)
    film = dicom(dataset(chest(), PatientName="#" * len(name))).replace(b"#" * len(name), name, 1)
    assert identify(BytesIO(film))["PatientName"] == "Müller^Zoë"


def test_dciodvfy_finds_no_error_in_any_object(tmp_path):
    words = {"headline": "Overruled", "model_headline": "tb", "note": "a\tb\nc\x0bé", "by": "R"}
    verdict = Verdict(outcome="overruled", label="tb", at=datetime.now(UTC), **words)
    void = Result.model_validate_json(void_result(A.case))
    for result in (RESULT, decided(A, URGENT), RESULT.with_verdict(verdict), void):
        for each in stored(result=result):
            (path := tmp_path / "object.dcm").write_bytes(dicom(each))
            said = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True)
            assert re.findall("^Error.*", said.stderr, re.M) == []
            assert said.returncode == 0
