"""How laboratories write outcomes and dates. What could mean two things is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import Literal

from cxrelay.errors import InvalidError
from cxrelay.labs import LabOutcome

DateOrder = Literal["day-first", "month-first"]

_GERM = r"(?:(?:mtbc?|tb|afb|m tuberculosis|sars cov 2)(?: complex)? )?"
_LOAD = r"(?: (?:very low|low|medium|high))?"
# Each must match a whole cell, so that "not done" or "positive?" is no outcome.
_OUTCOMES = {
    LabOutcome.NEGATIVE: rf"{_GERM}(?:neg(?:ative)?|not detected|not seen|-(?:ve)?|false)"
    r"|no (?:growth|afb(?: seen)?|mtb)|n|nd",
    LabOutcome.TRACE: rf"{_GERM}(?:detected |positive )?trace(?: detected| positive)?|tt",
    LabOutcome.POSITIVE: rf"{_GERM}(?:pos(?:itive)?|detected|seen|scanty|\+ve|\++|[1-3] ?\+|true)"
    rf"{_LOAD}(?: [1-3] ?\+)?|t|ti",
    LabOutcome.RESISTANT: r"rr(?: tb)?",
    LabOutcome.INVALID: r"invalid|error(?: \d+)?|no result|contaminated|indeterminate|i",
}
_RIFAMPICIN = re.compile(r"\brif(?:ampi(?:ci)?n)?\b(.*)")
_RESISTANT = r"(?:resistance )?(?:detected|pos(?:itive)?)|resistan(?:t|ce)|r|rr|yes|true"
_NOT_RESISTANT = (
    r"(?:resistance )?(?:not detected|indeterminate|neg(?:ative)?)|sensitive|susceptible"
    r"|not resistant|s|no|false|n a|na|-|"
)
_NUMERIC = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4}|\d\d)")
_TIME = re.compile(r"[ T,]+\d{1,2}:\d\d.*")
_SPELT = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%Y%m%d")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def plain(text: str) -> str:
    """In lower case, with one space between words."""
    return " ".join(re.sub(r"[^\w+?-]|_|(?<=\w)-(?=\w)", " ", text.casefold()).split())


def outcome_of(result: str, rifampicin: str = "") -> LabOutcome:
    """Resistance can be in the result's own cell, or in a column of its own."""
    main, *rest = _RIFAMPICIN.split(plain(result))
    said = [_RIFAMPICIN.sub(r"\1", each).strip() for each in (*rest[:1], plain(rifampicin))]
    if not all(re.fullmatch(f"{_RESISTANT}|{_NOT_RESISTANT}", each) for each in said):
        raise ValueError("its rifampicin result is in words that are not known")
    is_resistant = any(re.fullmatch(_RESISTANT, each) for each in said)
    main = main.strip().removesuffix(" -") or ("positive" if is_resistant else "")
    outcome = next((it for it, words in _OUTCOMES.items() if re.fullmatch(words, main)), None)
    if not outcome:
        raise ValueError(
            f"“{result}” is no outcome: write positive, trace, rifampicin resistant, negative or "
            "invalid"
            if result
            else "it has no result"
        )
    if is_resistant and not outcome.is_positive:
        raise ValueError("it is not positive, and yet resistant to rifampicin")
    return LabOutcome.RESISTANT if is_resistant else outcome


def order_of(dates: Iterable[tuple[int, str]]) -> DateOrder:
    """From a whole column, with each cell's line. One day past the 12th settles it."""
    numeric = [
        (line, it) for line, text in dates if (it := _NUMERIC.fullmatch(_TIME.sub("", text)))
    ]
    day_first, month_first = (any(int(it[at]) > 12 for _, it in numeric) for at in (1, 2))
    unclear = [(line, it[0]) for line, it in numeric if int(it[1]) != int(it[2])]
    if unclear and day_first == month_first:
        line, text = unclear[0]
        raise InvalidError(
            f"Line {line} has the date {text}, and the file does not show whether the day or the "
            "month comes first. Say which: on the page, or with --dates."
        )
    return "month-first" if month_first else "day-first"


def date_of(text: str, order: DateOrder) -> date | None:
    if not (day := _TIME.sub("", text)):
        return None
    if re.fullmatch(r"\d{5}([.,]\d+)?", day):
        return _SPREADSHEET_EPOCH + timedelta(int(day[:5]))
    first = "%d %m" if order == "day-first" else "%m %d"
    for form in (f"{first} %Y", f"{first} %y") if _NUMERIC.fullmatch(day) else _SPELT:
        with suppress(ValueError):
            return date.strptime(" ".join(re.findall(r"\w+", day)), form)
    raise ValueError(f"“{text}” is no date: write it as 2027-01-31")
