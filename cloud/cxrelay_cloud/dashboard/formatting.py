"""Template filters that format numbers and times."""

from datetime import UTC, datetime

from cxrelay.result import Result, short_code
from cxrelay.standing import Concern, concern_of


def score(share: float) -> str:
    """A score is never shown as certain. A low one keeps a decimal, as thresholds can be low."""
    if share < 0.0995:
        return "<0.1%" if share < 0.001 else f"{share:.1%}"
    return ">99%" if share > 0.99 else f"{share:.0%}"


def percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.0%}"


def fine_percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.2%}"


def number(value: float) -> str:
    return f"{value:,.0f}"


def hours(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if value < 1:
        return f"{int(value * 60)} min"
    return f"{round(value, 1):g} h" if value < 10 else f"{value:,.0f} h"


def age(moment: datetime) -> str:
    minutes = max(0, int((datetime.now(UTC) - moment).total_seconds()) // 60)
    if minutes < 60:
        return f"{minutes} min" if minutes else "<1 min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60):,} days"


def sign_of(standing: Result) -> str:
    """For a case with a verdict or a positive lab result."""
    if (concern := concern_of(standing)) is Concern.URGENT:
        return "urgent"
    return "void" if standing.is_withdrawn else "done" if concern is Concern.NONE else "found"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


FILTERS = {
    each.__name__: each
    for each in (score, percent, fine_percent, number, hours, age, capital, short_code)
}
