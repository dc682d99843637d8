"""CSV that a spreadsheet opens as text and numbers, and never runs."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO

from cxrelay.result import short_code
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.cases import Details
from cxrelay_cloud.store.clinical.truth import by_lab

COLUMNS = (
    *("case", "code", "site", "device", "received_at", "state", "headline", "label", "abnormality"),
    *("flagged", "needs_review", "review_reasons", "bundle", "features_sha256", "payload_bytes"),
)
VERDICT_COLUMNS = ("outcome", "label", "model_headline", "note", "by", "at")
# Where lists are parted by semicolons, a spreadsheet starts a new cell inside our quotes too.
FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def write(store: Store, pages: Iterator[list[Details]]) -> Iterator[bytes]:
    manifests = bundles.manifests(store).values()
    labels = sorted({label for manifest in manifests for label in manifest.labels})
    findings = sorted(bundles.known_findings(*manifests))
    header = [
        *COLUMNS,
        *(f"probability_{label}" for label in labels),
        *(f"verdict_{name}" for name in VERDICT_COLUMNS),
        *(f"lab_{finding}" for finding in findings),
        *(f"finding_{finding}" for finding in findings),
        *("verdict_findings", "next_step", "profile", "taken_on", "lab_results"),
    ]
    yield codecs.BOM_UTF8 + as_csv([header])  # without which Excel does not take it for UTF-8
    for page in pages:
        yield as_csv(_row(each, labels, findings) for each in page)


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = StringIO()
    csv.writer(text).writerows(
        [FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode()


def _row(details: Details, labels: list[str], findings: list[str]) -> list[object]:
    record = details.record.model_dump(mode="json")
    record["code"] = short_code(details.case.key)
    for name in ("flagged", "review_reasons"):
        record[name] = ", ".join(record[name])
    verdict = record["verdict"] or {}
    labs = {key: "positive" if it else "negative" for key, it in by_lab(details.labs).items()}
    return [
        *(record[name] for name in COLUMNS),
        *map(record["probabilities"].get, labels),
        *map(verdict.get, VERDICT_COLUMNS),
        *map(labs.get, findings),
        *map((record["findings"] or {}).get, findings),
        ", ".join(verdict.get("findings", ())),
        *(record[name] for name in ("next_step", "profile", "taken_on")),
        "\n".join(lab.words for lab in details.standing.labs),
    ]
