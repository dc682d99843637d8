from datetime import date

import pytest

from cxrelay.errors import InvalidError
from cxrelay.findings import FINDINGS
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.result import short_code
from cxrelay_cloud.lab_import import matching, sheet
from cxrelay_cloud.lab_import.wording import outcome_of
from tests.processes import cxrelay
from tests.stores import SOUTH, add, follow_up, now, strike_out

CLEAN = "case,name,specimen,test,result,date\nABCD-1234,Zoë,S1,Xpert,positive,2026-03-14\n"


@pytest.fixture
def settings(new_settings):
    return new_settings("local")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"sep=,\nResults for March,,\n\n{CLEAN},,,,,\n".encode(),
        CLEAN.replace("2026-03-14", "14/03/2026 09:30").encode(),
        CLEAN.replace("2026-03-14", "3/14/26").encode(),
        CLEAN.replace("2026-03-14", "14-Mar-26").encode(),
        CLEAN.replace("2026-03-14", "46095").encode(),
        CLEAN.replace("S1", '"=""S1"""').replace("positive", " MTB DETECTED LOW ").encode(),
        CLEAN.replace("case,", "Case Code ,").replace("specimen", "Sample_ID").encode(),
    ],
)
def test_a_sheet_is_read_as_spreadsheets_save_it(content):
    (row,) = sheet.read(content, FINDINGS)
    said = row.code, row.entry.specimen, row.entry.outcome, row.entry.test, row.entry.date
    assert said == ("ABCD-1234", "S1", "positive", "Xpert", date(2026, 3, 14))


@pytest.mark.parametrize(
    ("cells", "outcome"),
    [
        (["MTB NOT DETECTED"], "negative"),
        (["-"], "negative"),
        (["2+"], "positive"),
        (["MTB Trace Detected; Rif Resistance INDETERMINATE"], "trace"),
        (["MTB DETECTED HIGH; Rif Resistance NOT DETECTED"], "positive"),
        (["MTB DETECTED VERY LOW, RIF resistance detected"], "rifampicin_resistant"),
        (["Positive", "Resistant"], "rifampicin_resistant"),
        (["rifampicin_resistant"], "rifampicin_resistant"),
        (["Error 5007"], "invalid"),
        *(([each], None) for each in ("", "not done", "not positive", "positive?", "pending")),
        (["negative", "detected"], None),
    ],
)
def test_an_outcome_is_read_in_a_laboratorys_words_or_not_at_all(cells, outcome):
    try:
        assert outcome_of(*cells) == outcome
    except ValueError:
        assert outcome is None


def test_what_is_ambiguous_is_refused_with_its_cause():
    unclear = CLEAN.replace("2026-03-14", "01/02/2026").encode()
    assert sheet.read(unclear, FINDINGS, "day-first")[0].entry.date == date(2026, 2, 1)
    for content, cause in {
        unclear: "Line 2 has the date 01/02/2026",
        b"case,result,outcome\n": "Two columns",
        b"PK\x03\x04\x00": "Save the sheet as CSV",
    }.items():
        with pytest.raises(InvalidError, match=cause):
            sheet.read(content, FINDINGS)


def test_rows_are_matched_by_code_or_specimen_and_a_second_import_changes_nothing(
    store, settings, tmp_path
):
    coded, sampled, *twins = (add(store, "normal") for _ in range(4))
    theirs = add(store, address=SOUTH)
    for case, specimen in ((sampled, "007"), *((each, "S-9") for each in twins)):
        follow_up(store, case, StepKind.SPUTUM_TAKEN, detail=specimen)
    rows = {
        f"case {short_code(coded.key)},X1,positive": "matched",
        ",X1,negative": "matched",
        ",7,trace": "matched",
        ",s9,positive": "ambiguous",
        f"{short_code(coded.key)},007,positive": "ambiguous",
        f"{short_code(theirs.key)},,positive": "unmatched",
        f"{coded.key[:4]},,positive": "unmatched",
        ",7,pending": "unreadable",
    }
    (file := tmp_path / "lab.csv").write_text(
        "name,case,specimen,result\n" + "".join(f"PLANTED,{row}\n" for row in rows)
    )
    matches = matching.preview(store, frozenset({"North"}), file.read_bytes(), None)
    assert ([each.status for each in matches], now(store, coded).labs) == ([*rows.values()], [])

    said = cxrelay("import-labs", file, "--site", "North", "--save", "--state", settings.state)
    assert "Saved 3." in said.stdout
    strike_out(store, sampled, *now(store, sampled).labs)
    before = now(store, coded), now(store, sampled)
    assert (len(before[0].labs), matching.save(store, matches, "Reader")) == (2, [])
    assert (now(store, coded), now(store, sampled)) == before
    assert not any(b"PLANTED" in each.read_bytes() for each in settings.state.glob("cloud.db*"))
