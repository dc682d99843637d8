"""A zip of the pictures that clinicians have labelled, with a manifest that `evaluate` reads."""

import shutil
from collections.abc import Iterator
from io import BytesIO, RawIOBase
from tempfile import TemporaryFile
from typing import Any
from zipfile import ZipFile

from PIL import Image

from cxrelay.imaging.image_file import image_file
from cxrelay_cloud.exports.spreadsheet import as_csv
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import Details
from cxrelay_cloud.store.clinical import pictures


class _Pipe(RawIOBase):
    """As it cannot seek, `ZipFile` never goes back on what it has written."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, part: Any) -> int:
        self._parts.append(bytes(part))
        return len(part)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def write(store: Store, pages: Iterator[list[Details]]) -> Iterator[bytes]:
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive, TemporaryFile() as manifest:
        manifest.write(as_csv([("path", "label", "split", "source", "group")]))
        for case in (each.case for page in pages for each in page):
            if case.verdict and case.verdict.label and (webp := pictures.picture(store, case)):
                picture = Image.open(BytesIO(webp), formats=["WEBP"]).convert("L")
                path = f"films/{case.id}-{case.key}.png"
                archive.writestr(path, image_file(picture, "PNG", compress_level=1))
                row = path, case.verdict.label, "test", case.address.site, case.key
                manifest.write(as_csv([row]))
                yield pipe.drain()
        manifest.seek(0)
        with archive.open("manifest.csv", "w") as entry:
            shutil.copyfileobj(manifest, entry)
    yield pipe.drain()
