"""What a labelled film says of each finding: present, absent, or nothing."""

from collections.abc import Collection, Sequence

from cxrelay.findings import FINDINGS, OTHER, PNEUMONIA
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.dataset import Example


def presence(
    example: Example, finding: str, labels: Collection[str], normal: str | None
) -> bool | None:
    """None is unknown. The finding's own column or box counts first, and then the label.

    A film has one of the `labels`, which rules out the others. Pneumonia is the exception: it
    means any lung opacity, and a film of tuberculosis or COVID-19 may well show one.
    """
    if (stated := dict(example.findings).get(finding)) is not None:
        return stated
    if finding in (example.label, *(lesion.finding for lesion in example.lesions)):
        return True
    if example.label == normal or (finding in labels and finding != PNEUMONIA):
        return False
    return None


def known_findings(example: Example, outputs: Outputs) -> dict[str, bool]:
    """Each of a model's findings, less those that are unknown for this film."""
    shown = {
        finding: presence(example, finding, outputs.labels, outputs.normal)
        for finding in outputs.scored
    }
    return {finding: is_present for finding, is_present in shown.items() if is_present is not None}


def labels_to_learn(examples: Sequence[Example]) -> list[str]:
    """`other` is a label of its own only where it is all that can be set against one more."""
    found = {example.label for example in examples}
    return sorted(found - {OTHER} if len(found) > 2 else found)


def findings_to_learn(train: Sequence[Example], val: Sequence[Example], normal: str) -> list[str]:
    """The labels of disease, and each known finding that is present in both splits."""
    labels = labels_to_learn(train)
    shown = [
        finding
        for finding in FINDINGS
        if all(any(presence(each, finding, labels, normal) for each in of) for of in (train, val))
    ]
    return sorted({*labels, *shown} - {normal})
