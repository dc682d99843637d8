"""A zip of the pictures that clinicians have labelled, with a manifest that `evaluate` reads."""

import shutil
from collections.abc import Iterator
from io import BytesIO, RawIOBase
from itertools import chain
from tempfile import TemporaryFile
from typing import Any
from zipfile import ZipFile

from PIL import Image

from cxrelay.findings import OTHER
from cxrelay.imaging.image_file import image_file
from cxrelay.result import Verdict
from cxrelay_cloud.exports.spreadsheet import as_csv
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.cases import Details, State
from cxrelay_cloud.store.clinical import pictures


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
            case, verdict = details.case, details.case.verdict
            if verdict and case.state is State.REVIEWED and (webp := pictures.picture(store, case)):
                picture = Image.open(BytesIO(webp), formats=["WEBP"]).convert("L")
                path = f"films/{case.id}-{case.key}.png"
                archive.writestr(path, image_file(picture, "PNG", compress_level=1))
                found = (each for each in (verdict.label, *verdict.findings) if each in labels)
                row = path, next(found, OTHER), "test", case.address.site, case.key
                stated = (_presence(details, verdict, finding) for finding in findings)
                manifest.write(as_csv([(*row, *stated)]))
                yield pipe.drain()
        manifest.seek(0)
        with archive.open("manifest.csv", "w") as entry:
            shutil.copyfileobj(manifest, entry)
    yield pipe.drain()


def _presence(details: Details, verdict: Verdict, finding: str) -> int | None:
    """1 if found, 0 if ruled out, and None if the verdict does not say.

    A clinician who names one finding may not have looked for the rest. So a finding is ruled out
    only by "no finding", or by overruling a result that flagged it.
    """
    if finding in verdict.findings:
        return 1
    result = details.diagnosis.result
    was_rescored = result.headline != verdict.model_headline
    was_rejected = verdict.outcome == "overruled" and finding in result.flagged and not was_rescored
    return 0 if was_rejected or not verdict.findings else None
