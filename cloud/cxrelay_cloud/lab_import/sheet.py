"""Reading a CSV file of lab results. Only the columns named here are kept, so no name is."""

import csv
import re
from collections.abc import Iterable
from io import StringIO
from itertools import islice
from typing import NamedTuple

import charset_normalizer
from pydantic import ValidationError

from cxrelay.errors import InvalidError
from cxrelay.findings import COVID, TUBERCULOSIS
from cxrelay_cloud.lab_import.wording import DateOrder, date_of, order_of, outcome_of, plain
from cxrelay_cloud.store.clinical.labs import Entry

MAX_BYTES, MOST_ROWS = 5_000_000, 2_000
MOST_TITLE_ROWS = 30
_ID = r"(?: (?:id|no|nr|number|code))?"
# For each column its headings, the surest first.
HEADINGS = {
    "code": (rf"(?:cxrelay )?case(?: key)?{_ID}", "code"),
    "specimen": (
        rf"specimen{_ID}",
        rf"(?:sample|sputum){_ID}",
        r"lab(?:oratory)? (?:id|no|number)",
    ),
    "result": (r"(?:lab |test |mtb |xpert )?(?:outcome|result)s?", "positive"),
    "rifampicin": (r"rif(?:ampi(?:ci)?n)?(?: resistan(?:t|ce))?(?: result)?",),
    "test": (r"test(?: type| name)?|type of test", "assay|method"),
    "finding": ("finding|disease",),
    "date": (
        r"(?:result|report) date|date (?:of result|reported)",
        r"(?:test )?date(?: tested)?",
        r".*collect.* date|date .*collect.*",
    ),
}


class Row(NamedTuple):
    line: int
    code: str
    specimen: str
    entry: Entry | None
    fault: str = ""  # why it has no entry


def read(content: bytes, findings: dict[str, str], dates: DateOrder | None = None) -> list[Row]:
    """`findings` has each finding's name on screens."""
    if len(content) > MAX_BYTES:
        raise InvalidError(f"The file is over {MAX_BYTES // 10**6} MB. Split it.")
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    try:
        cells = _cells(str(text or ""))
    except csv.Error as error:
        raise InvalidError(f"The file is not sound CSV: {error}. Save it again as CSV.") from error
    if len(cells) > MOST_ROWS:
        raise InvalidError(f"The file has over {MOST_ROWS:,} results. Split it.")
    order = dates or order_of((line, its["date"]) for line, its in cells.items())
    return [_row(line, its, findings, order) for line, its in cells.items()]


def write(rows: Iterable[tuple[str, Entry]]) -> str:
    """Entries with their cases' keys, as a file that `read` takes."""
    writer = csv.writer(text := StringIO())
    writer.writerow(("case", "specimen", "result", "test", "finding", "date"))
    writer.writerows(
        (key, it.specimen, it.outcome, it.test, it.finding, it.date) for key, it in rows
    )
    return text.getvalue()


def _cells(text: str) -> dict[int, dict[str, str]]:
    """By line and column. The separator is the one under which there is a row of headings."""
    for separator in ",;\t|":
        reader = csv.reader(StringIO(text, ""), delimiter=separator, skipinitialspace=True)
        for headings in islice(reader, MOST_TITLE_ROWS):
            if places := _places(headings):
                rows = ((reader.line_num, _picked(it, places)) for it in reader if it != headings)
                return {line: row for line, row in rows if any(row.values())}
    raise InvalidError(
        "No row of headings was found. Save the sheet as CSV, with a column `result`, and a "
        "column `case` or `specimen`."
    )


def _places(headings: list[str]) -> dict[str, int] | None:
    names, places, twice = [plain(re.sub(r"\(.*\)", "", each)) for each in headings], {}, []
    for column, patterns in HEADINGS.items():
        fits = ([at for at, name in enumerate(names) if re.fullmatch(it, name)] for it in patterns)
        if found := next(filter(None, fits), None):
            places[column] = found[0]
            twice += [column] * (len(found) > 1)
    if "result" not in places or not places.keys() & {"code", "specimen"}:
        return None
    if twice:
        raise InvalidError(f"Two columns could be the {twice[0]}. Rename or delete one.")
    return places


def _picked(row: list[str], places: dict[str, int]) -> dict[str, str]:
    """Spreadsheets write `="007"` or `'007` to keep a number as text."""
    cells = {name: " ".join("".join(row[at : at + 1]).split()) for name, at in places.items()}
    return {name: re.sub(r"""^="(.*)"$|^'""", r"\1", cells.get(name, "")) for name in HEADINGS}


def _row(line: int, cells: dict[str, str], findings: dict[str, str], order: DateOrder) -> Row:
    whose = line, cells["code"], cells["specimen"]
    try:
        entry = Entry(
            finding=_finding(cells, findings),
            outcome=outcome_of(cells["result"], cells["rifampicin"]),
            test=cells["test"],
            specimen=cells["specimen"],
            date=date_of(cells["date"], order),
        )
    except ValidationError as error:
        return Row(*whose, None, error.errors()[0]["msg"].removeprefix("Value error, "))
    except ValueError as error:
        return Row(*whose, None, str(error))
    return Row(*whose, entry)


def _finding(cells: dict[str, str], findings: dict[str, str]) -> str:
    if not (said := plain(cells["finding"])):
        is_covid = re.search("covid|sars", plain(f"{cells['test']} {cells['result']}"))
        return COVID if is_covid else TUBERCULOSIS
    names = {plain(each): key for key, name in findings.items() for each in (key, name)}
    if not (key := (names | dict.fromkeys(("tb", "mtb"), TUBERCULOSIS)).get(said)):
        raise ValueError(f"“{cells['finding']}” is none of: {', '.join(findings)}")
    return key
