from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from cxrelay.errors import RefusedError
from cxrelay.imaging import film
from cxrelay.imaging.reading import decode_film, read_film
from tests.films import chest, dataset, dicom, saved


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(chest()), exif=exif)


def zipped(name):
    with ZipFile(file := BytesIO(), "w") as archive:
        archive.writestr(name, saved(chest()))
    return file.getvalue()


COPIES = {
    "png": lambda: saved(chest()),
    "tiff": lambda: saved(chest(), "TIFF", compression="tiff_lzw"),
    "rgb": lambda: saved(Image.fromarray(chest()).convert("RGB")),
    "rgba": lambda: saved(Image.fromarray(chest()).convert("RGBA")),
    "palette": lambda: saved(Image.fromarray(chest()).convert("P")),
    "cmyk": lambda: saved(Image.fromarray(chest()).convert("CMYK"), "TIFF"),
    "16 bits": lambda: saved(chest().astype(np.uint16) * 257),
    "12 bits in 16": lambda: saved(chest().astype(np.uint16) * 16, "TIFF"),
    "big-endian": lambda: saved((chest().astype(np.uint16) * 16).astype(">u2"), "TIFF"),
    "float": lambda: saved(chest().astype(np.float32) / 256, "TIFF"),
    "white is zero": lambda: saved(chest(), "TIFF", tiffinfo={262: 0}),
    "16 bits, white is zero": lambda: saved(
        ~(chest().astype(np.uint16) * 257), "TIFF", tiffinfo={262: 0}
    ),
    "bmp": lambda: saved(chest(), "BMP"),
    "gif": lambda: saved(chest(), "GIF"),
    "webp": lambda: saved(chest(), "WEBP", lossless=True),
    "avif": lambda: saved(chest(), "AVIF", quality=100, speed=10),
    "jpeg 2000": lambda: saved(chest(), "JPEG2000"),
    "16 bits, bare jpeg 2000": lambda: saved(chest() * np.uint16(16), "JPEG2000", no_jp2=True),
    "turned tiff": lambda: saved(np.rot90(chest()), "TIFF", tiffinfo={274: 6}),
    "exif": turned_by_exif,
    "dicom": lambda: dicom(dataset(chest())),
}


@pytest.mark.parametrize("copy", COPIES)
def test_every_copy_of_a_film_gives_the_same_frame(copy, encoder):
    plain = encoder.frame(decode_film(saved(chest()))).pixels
    frame = encoder.frame(decode_film(COPIES[copy]())).pixels
    assert np.abs(frame.astype(int) - plain).max() <= 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"name,age\n" * 50, "not a PNG, JPEG, TIFF or DICOM"),
        (lambda: saved(chest(), "PDF"), "is a PDF"),
        (lambda: zipped("DICOM/1"), "ZIP archive. Unpack"),
        (lambda: zipped("[Content_Types].xml"), "office document"),
        (lambda: b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(300), "HEIC.*as JPEG"),
        (lambda: b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(300), "HEIC.*as JPEG"),
        (lambda: saved(chest())[:9000], "damaged or incomplete"),
        (lambda: saved(chest(), "JPEG")[:5000], "damaged or incomplete"),
        (lambda: dicom(dataset(chest()))[:-500], "Explicit VR Little Endian, is damaged"),
        (lambda: saved(chest()[:100]), "at least 128"),
        (lambda: saved(Image.new("1", (10_000, 9_000))), "80 million"),
        (lambda: saved(np.full((200, 200), np.nan, np.float32), "TIFF"), "not numbers"),
        (
            lambda: saved(chest(), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))]),
            "holds 2 images",
        ),
    ],
)
def test_a_refusal_names_its_cause(content, cause):
    with pytest.raises(RefusedError, match=cause):
        decode_film(content())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_film_as_a_viewer_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(chest(), "JPEG", exif=exif)
    viewed = ImageOps.exif_transpose(Image.open(BytesIO(content)))
    assert np.array_equal(decode_film(content).pixels, viewed)


def test_a_very_large_colour_jpeg_is_read_by_its_brightness(monkeypatch):
    content = saved((chest()[..., None] * (0.8, 0.9, 1)).astype(np.uint8), "JPEG")
    small = decode_film(content)
    monkeypatch.setattr("cxrelay.imaging.image_file.MAX_COLOUR_PIXELS", 0)
    large = decode_film(content)
    assert np.abs(large.pixels.astype(int) - small.pixels).mean() < 0.1
    assert (small.tinted, large.tinted) == (True, True)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "film.png").open("wb") as file:
        file.truncate(film.MAX_FILE_BYTES + 1)
    with pytest.raises(RefusedError, match="the limit is 512 MB"):
        read_film(path)


@given(
    st.sampled_from(["png", "tiff", "dicom"]),
    st.integers(0, 700),
    st.binary(min_size=1, max_size=8),
)
def test_a_damaged_header_gives_a_film_or_a_refusal(copy, at, damage):
    content = bytearray(COPIES[copy]())
    content[at : at + len(damage)] = damage
    try:
        pixels = decode_film(bytes(content)).pixels
    except RefusedError as refusal:
        assert str(refusal).endswith(".")  # noqa: PT017
    else:
        assert (pixels.ndim, np.isfinite(pixels).all()) == (2, True)
