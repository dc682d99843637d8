"""A zip of the pictures with a verdict or a positive lab result, and a manifest for `evaluate`."""

import shutil
from collections.abc import Collection, Iterator
from io import BytesIO, RawIOBase
from itertools import chain
from tempfile import TemporaryFile
from typing import Any
from zipfile import ZipFile

from PIL import Image

from cxrelay.calibration.films import Truth
from cxrelay.findings import OTHER, TUBERCULOSIS
from cxrelay.imaging.image_file import image_file
from cxrelay_cloud.exports.spreadsheet import as_csv
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.cases import Details
from cxrelay_cloud.store.clinical import pictures
from cxrelay_cloud.store.clinical.truth import truth_of


class _Pipe(RawIOBase):
    """A file that cannot seek, so `ZipFile` writes its bytes in order and they can stream."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, part: Any) -> int:
        self._parts.append(bytes(part))
        return len(part)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def write(store: Store, pages: Iterator[list[Details]]) -> Iterator[bytes]:
    manifests = bundles.manifests(store).values()
    labels = {label for each in manifests for label in each.labels}
    findings = list(bundles.known_findings(*manifests))
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive, TemporaryFile() as manifest:
        manifest.write(as_csv([("path", "label", "split", "source", "group", *findings)]))
        for details in chain.from_iterable(pages):
            case, truth = details.case, truth_of(details, findings)
            if (label := _label(details, truth, labels)) and (
                webp := pictures.picture(store, case)
            ):
                picture = Image.open(BytesIO(webp), formats=["WEBP"]).convert("L")
                path = f"films/{case.id}-{case.key}.png"
                archive.writestr(path, image_file(picture, "PNG", compress_level=1))
                # No split: `evaluate` then takes every film, and `train` sets its own aside.
                row = path, label, "", case.address.site, case.key
                stated = (
                    int(truth.findings[each]) if each in truth.findings else None
                    for each in findings
                )
                manifest.write(as_csv([(*row, *stated)]))
                yield pipe.drain()
        manifest.seek(0)
        with archive.open("manifest.csv", "w") as entry:
            shutil.copyfileobj(manifest, entry)
    yield pipe.drain()


def _label(details: Details, truth: Truth, labels: Collection[str]) -> str | None:
    """None if nobody knows whether the film is normal, as after a negative test alone."""
    verdict = details.case.verdict
    found = [each for each, is_present in truth.findings.items() if is_present]
    if not (found or truth.is_sick):
        return verdict.label if verdict else None
    found.sort(key=lambda each: each != TUBERCULOSIS)
    return next((each for each in found if each in labels), OTHER)
