"""The model card that training writes: what only the run itself can know."""

from collections import Counter
from collections.abc import Sequence

from cxrelay.model.bundle import Bundle
from cxrelay_training.data.dataset import Example
from cxrelay_training.thresholds import Evidence

CARD = """\
# Model card: bundle {id}

These weights are for research use. They are not a medical device.

## Members

Each network's accuracy on the `val` films. For the whole bundle's figures, run `cxrelay evaluate`.
{note}

{members}

## Findings

Named: {named}.

{evidence}

## Data

Films in the `train` and `val` splits. Add each source's credit and terms before sharing the bundle.

{data}
"""


def model_card(
    bundle: Bundle,
    examples: list[Example],
    networks: dict[str, tuple[str, dict[str, float]]],
    note: str = "",
    evidence: Sequence[Evidence] = (),
) -> str:
    """Each network comes with the weights that it started from, and its accuracy by precision."""
    _, precisions = next(iter(networks.values()))
    members = [
        [name, origin, *map("{:.1%}".format, accuracies.values())]
        for name, (origin, accuracies) in networks.items()
    ]
    labels = sorted({example.label for example in examples})
    counts = Counter((example.source, example.label) for example in examples)
    data = [
        [source or "(not named)", *(str(counts[source, label]) for label in labels)]
        for source in sorted({source for source, _ in counts})
    ]
    held = [[e.finding, e.source, str(e.cases), f"{e.auc:.3f}"] for e in evidence]
    return CARD.format(
        named=", ".join(bundle.manifest.named) or "none",
        evidence=_table(["finding", "unseen source", "cases", "AUC"], held)
        if held
        else "None was tried at a source that gave no training film.",
        id=bundle.id,
        note=note,
        members=_table(["model", "starting weights", *precisions], members),
        data=_table(["source", *labels], data),
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )
