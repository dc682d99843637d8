"""The figures in plain words, the same on the terminal and on the report's page."""

from collections.abc import Iterator

from cxrelay.result import REVIEW_WORDS, Review
from cxrelay_training.metrics import Json

# What the clinic is told: where the JSON has each share, and the sentence that it begins.
TOLD = (
    (
        "screening",
        "normal_passing",
        "of normal films pass with no flag and no review: the specificity",
    ),
    ("screening", "sensitivity", "of diseased films reach a clinician: the sensitivity"),
    ("screening", "diseased_passing", "of diseased films pass with no flag and no review"),
    ("triage", "tuberculosis_sputum_test", "of tuberculosis films are sent for a sputum test"),
    ("triage", "normal_sputum_test", "of normal films are sent for a sputum test"),
    ("triage", "normal_named", "of normal films get a finding's name"),
    (
        "triage",
        "normal_held_by_high_scores",
        "of normal films are held back only by a high score for a finding",
    ),
)
# How each kind of figure is written. All others are shares.
FORMATS = {
    **dict.fromkeys(("f1", "mcc", "kappa"), ".3f"),
    **dict.fromkeys(("mean", "p95", "largest"), ",.0f"),
    "diagnostic_odds_ratio": ",.1f",
    "auc_difference": "+.3f",
}


def number(value: float | None, name: str = "") -> str:
    if value is None:
        return "\N{EN DASH}"
    return format(value, FORMATS.get(name, ".3f" if name.endswith("auc") else ".1%"))


def interval(figures: Json, name: str) -> str:
    """Empty where the figure has none."""
    ends = figures["intervals"].get(name)
    if not ends or figures[name] is None:
        return ""
    low, high = (number(end, name) for end in ends)
    return f"{low.removesuffix('%')} to {high}"


def told(figures: Json) -> list[tuple[Json, str, str]]:
    """The rows of `TOLD` that these films can give, each with the figures that hold its share."""
    return [
        (figures[group], name, words)
        for group, name, words in TOLD
        if figures.get(group) and figures[group][name] is not None
    ]


def terminal_lines(figures: Json) -> Iterator[str]:
    yield from _section(figures["name"], figures)
    sources = figures["sources"]
    for source, its in sources.items() if len(sources) > 1 else ():
        yield from _section(f"From {source or 'no named source'}", its)
    yield "In brackets: 95% intervals, by patient."


def _section(title: str, figures: Json) -> Iterator[str]:
    yield f"{title}: {figures['films']:,} films, {figures['refused']} of them refused."
    for line in _sentences(figures):
        yield f"    {line}."


def _sentences(figures: Json) -> Iterator[str]:
    for group, name, words in told(figures):
        yield f"{_estimate(group, name)} {words}"
    if "triage" in figures:
        yield from _of_a_bundle(figures)
    elif figures["screening"] and figures["screening"]["auc"] is not None:
        yield f"AUC of abnormality: {_estimate(figures['screening'], 'auc')}"
    if count := figures["films_with_a_model_label"]:
        accuracy = _estimate(figures, "accuracy")
        yield f"Likeliest label: accuracy {accuracy} on the {count:,} films with one of its labels"


def _of_a_bundle(figures: Json) -> Iterator[str]:
    for finding in figures["findings"].values():
        if finding["cases"]:
            yield _of_a_finding(finding)
    for reason, count in figures["review_reasons"].items():
        if count:
            share = _estimate(figures["review_shares"], reason)
            yield f"{share} of all films go to review: {REVIEW_WORDS[Review(reason)]}"
    if (aucs := figures["ensemble_against_head"])["ensemble_auc"] is not None:
        yield (
            f"AUC of abnormality: ensemble {_estimate(aucs, 'ensemble_auc')}, "
            f"head {_estimate(aucs, 'head_auc')}, difference {_estimate(aucs, 'auc_difference')}"
        )
    if (sizes := figures["payload_bytes"])["largest"]:
        yield (
            f"Bytes in a message: mean {_estimate(sizes, 'mean')}, "
            f"95th percentile {_estimate(sizes, 'p95')}, largest {_estimate(sizes, 'largest')}"
        )


def _of_a_finding(finding: Json) -> str:
    parts = [
        f"{_estimate(finding, 'flagged')} get its name" if finding["named"] else "never named",
        f"{_estimate(finding, 'passing')} pass",
    ]
    if finding["auc"] is not None:
        parts.append(f"AUC {_estimate(finding, 'auc')}")
    if boxed := finding["boxed_cases"]:
        parts.append(
            f"heat map's peak in its box on {_estimate(finding, 'peak_in_box')} of {boxed}"
        )
    return f"Of {finding['cases']:,} with {finding['name']}: {', '.join(parts)}"


def _estimate(figures: Json, name: str) -> str:
    value, ends = number(figures[name], name), interval(figures, name)
    return f"{value} ({ends})" if ends else value
