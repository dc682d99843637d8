"""The stored cases in other systems' formats. Each is made as it is read, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cxrelay_cloud.exports import fhir, labelled, spreadsheet
from cxrelay_cloud.store import Store, cases
from cxrelay_cloud.store.cases import Details
from cxrelay_cloud.store.clinical import worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.sites import Sites


class Format(NamedTuple):
    write: Callable[[Store, Iterator[list[Details]]], Iterator[bytes]]
    media_type: str
    suffix: str


def _json_lines(_: Store, pages: Iterator[list[Details]]) -> Iterator[bytes]:
    for page in pages:
        yield "".join(f"{each.record.model_dump_json()}\n" for each in page).encode()


FORMATS = {
    "jsonl": Format(_json_lines, "application/x-ndjson", "jsonl"),
    "csv": Format(spreadsheet.write, "text/csv", "csv"),
    "fhir": Format(fhir.write, "application/fhir+json", "json"),
    "labelled": Format(labelled.write, "application/zip", "zip"),
}


def export(store: Store, sites: Sites, wanted: Filter, name: str) -> Iterator[bytes]:
    pages = (cases.details(store, page) for page in worklist.oldest_first(store, sites, wanted))
    return FORMATS[name].write(store, pages)
