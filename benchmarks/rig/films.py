"""Films to time: real ones where the data is at hand, and otherwise made from the sample."""

from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging.image_file import image_file
from cxrelay.imaging.reading import decode_film, read_film
from cxrelay.imaging.samples import sample_film
from cxrelay.model.bundle import Bundle
from cxrelay.protocol.messages import Features
from cxrelay_edge.analysis.encoder import open_encoder

LARGE_SIDE = 3000


@cache
def _sample(side: int) -> Image.Image:
    pixels = read_film(sample_film()).pixels
    return Image.fromarray(pixels * np.float32(255 / pixels.max())).resize((side, side))


def film(number: int, side: int) -> Image.Image:
    """The sample chest, with a grain that makes it a case of its own."""
    grain = np.random.default_rng(number).standard_normal((side, side), np.float32)
    return Image.fromarray((np.asarray(_sample(side)) + grain).clip(0, 255).astype(np.uint8))


def jpeg(image: Image.Image) -> bytes:
    return image_file(image, "JPEG", quality=75, optimize=True)


def large_dicom(number: int) -> bytes:
    """Uncompressed, in 12 bits. Every other one is inverted and windowed, as many machines' are."""
    dataset = pydicom.dcmread(sample_film(), specific_tags=["SOPClassUID", "Modality"])
    pixels = np.asarray(film(number, LARGE_SIDE), np.uint16) * 16
    if number % 2:
        dataset.set_pixel_data(4095 - pixels, "MONOCHROME1", 12)
        dataset.WindowCenter, dataset.WindowWidth = 2100, 3900
    else:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    saved = BytesIO()
    dataset.save_as(saved)
    return saved.getvalue()


def films(data: Path | None, count: int = 200) -> list[bytes]:
    """As 224-pixel JPEGs, spread through the test split."""
    if paths := sorted(data.glob("xray/test/*/*")) if data else []:
        return [paths[number * len(paths) // count].read_bytes() for number in range(count)]
    return [jpeg(film(number, 224)) for number in range(count)]


def write_films(folder: Path, contents: list[bytes], count: int, suffix: str = "") -> list[Path]:
    """Past the last of the contents, the files are links to the earlier ones."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:06}{suffix}" for number in range(count)]
    for number, path in enumerate(paths):
        if number < len(contents):
            path.write_bytes(contents[number])
        else:
            path.hardlink_to(paths[number % len(contents)])
    return paths


def features_of(files: list[bytes]) -> list[Features]:
    found = []
    with open_encoder(Bundle(), "cpu") as encoder:
        for each in map(decode_film, files):
            with suppress(RefusedError):
                found.append(encoder.encode(each, encoder.frame(each)))
    return found
