"""Files as machines really write them, each against the plain film that it holds."""

import time
import tracemalloc
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from cxrelay.errors import RefusedError
from cxrelay.imaging.reading import decode_film, read_film
from tests.films import chest, dataset, dicom

DEEP = chest().astype(np.uint16) * 16
HEIGHT, WIDTH = DEEP.shape


def assert_shows(film, expected=DEEP, visible=True):
    pixels = decode_film(film if isinstance(film, bytes) else dicom(film)).pixels
    expected = (expected.astype(float) - expected.min(where=visible, initial=2**15)) * visible
    assert np.abs(pixels / pixels.max() - expected / expected.max()).max() < 0.002


def with_values(values, **tags):
    film = dataset(DEEP, bits=12, **tags)
    film.PixelData = values.tobytes()
    return film


def window(low, high):
    return {"WindowCenter": round((low + high) / 2), "WindowWidth": round(high - low)}


@pytest.mark.parametrize("tags", [{}, window(0, 4096)])
@pytest.mark.parametrize(
    ("kind", "bits", "vr", "stated", "fill"),
    [
        ("u2", 16, "US", [60000], [60000]),
        ("u2", 12, "US", [65535], [65535]),
        ("u2", 16, "US", [9000, 5000], [5000, 7000, 9000]),
        ("i2", 16, "SS", [-30000], [-30000]),
        ("i2", 16, "US", [2**16 - 30000], [-30000]),
    ],
)
def test_padding_is_black_and_takes_no_part_in_the_range(tags, kind, bits, vr, stated, fill):
    visible = np.add.outer(np.arange(HEIGHT), np.arange(WIDTH)) > 90
    film = dataset(DEEP.astype(kind), bits=bits, **tags)
    film.PixelData = np.where(visible, DEEP, np.resize(fill, DEEP.shape)).astype(kind).tobytes()
    keywords = "PixelPaddingValue", "PixelPaddingRangeLimit"
    for keyword, value in zip(keywords, stated, strict=False):
        film.add_new(keyword, vr, value)
    assert_shows(film, visible=visible)


def rectangle(top, bottom, left, right):
    return {
        "ShutterShape": "RECTANGULAR",
        "ShutterUpperHorizontalEdge": top,
        "ShutterLowerHorizontalEdge": bottom,
        "ShutterLeftVerticalEdge": left,
        "ShutterRightVerticalEdge": right,
    }


@given(st.tuples(*[st.integers(0, 60)] * 4))
def test_a_rectangular_shutter_is_cut_away(margins):
    top, bottom, left, right = margins
    plate = np.pad(DEEP, ((top, bottom), (left, right)), constant_values=9000)
    assert_shows(dataset(plate, **rectangle(top + 1, top + HEIGHT, left + 1, left + WIDTH)))


def test_round_and_polygonal_shutters_are_black():
    rows, columns = np.ogrid[1 : HEIGHT + 1, 1 : WIDTH + 1]
    visible = ((rows - 200) ** 2 + (columns - 220) ** 2 <= 250**2) & (columns <= 400)
    tags = {
        "ShutterShape": ["CIRCULAR", "POLYGONAL"],
        "CenterOfCircularShutter": [200, 220],
        "RadiusOfCircularShutter": 250,
        "VerticesOfThePolygonalShutter": [1, 1, 1, 400, HEIGHT, 400, HEIGHT, 1],
    }
    assert_shows(dataset(np.where(visible, DEEP, 9000), **tags), visible=visible)


def test_a_shutter_that_leaves_nothing_open_is_ignored():
    assert_shows(dataset(DEEP, **rectangle(0, 0, 0, 0)))


@pytest.mark.parametrize("shares", [(0, 30), (0, 45), (35, 100), (65, 100), (30, 60)])
def test_a_window_that_wipes_out_the_chest_is_ignored(shares):
    assert_shows(dataset(DEEP, **window(*np.percentile(DEEP, shares))))


def test_a_table_that_is_too_short_gives_way_to_the_window():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [1024, 0, 16])
    table.add_new("LUTData", "OW", np.arange(1024, dtype="<u2").tobytes())
    film = dataset(DEEP, VOILUTSequence=[table], **window(400, 3800))
    assert_shows(film, DEEP.clip(400, 3800))


@pytest.mark.parametrize("shift", [2, 4])
def test_bits_at_the_top_of_a_word_are_read(shift):
    assert_shows(with_values(DEEP << shift | 1, HighBit=11 + shift))


def test_a_wrong_high_bit_does_no_harm():
    assert_shows(with_values(DEEP, HighBit=15))


@pytest.mark.parametrize("scale", [2, 5, 16])
def test_values_past_bits_stored_are_kept_when_they_are_the_images(scale):
    assert_shows(with_values(DEEP * scale))


def test_signed_values_with_no_sign_in_their_unused_bits_keep_their_order():
    assert_shows(with_values((DEEP - 2048) & 0xFFF, PixelRepresentation=1))


def test_a_decimal_comma_is_a_point():
    film = dataset(DEEP, RescaleSlope="0.50", WindowCenter="1050.5", WindowWidth="1701.0")
    content = dicom(film)
    for number in (b"0.50", b"1050.5", b"1701.0"):
        content = content.replace(number, number.replace(b".", b","), 1)
    assert_shows(content, DEEP.clip(400, 3800))


@pytest.mark.parametrize("modality", ["DR", "XR", "cr"])
@pytest.mark.filterwarnings("ignore")
def test_a_machines_own_name_for_an_x_ray_is_taken(modality):
    assert_shows(dataset(DEEP, Modality=modality))


@pytest.mark.parametrize("excess", [1, 2.5])
def test_pixels_past_the_image_are_left_out(excess):
    assert_shows(with_values(np.append(DEEP, np.ones(int(excess * DEEP.size), np.uint16))))


@pytest.mark.parametrize("stated", [None, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    "encode",
    [
        lambda: imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k"),
        lambda: imagecodecs.jpegls_encode(DEEP),
        lambda: imagecodecs.jpeg8_encode(DEEP, lossless=True, bitspersample=16),
    ],
)
def test_compressed_pixels_are_read_whatever_the_file_calls_them(encode, stated):
    film = dataset(DEEP)
    film.file_meta.TransferSyntaxUID = uid.JPEGLossless
    film.PixelData = encapsulate([encode()])
    content = dicom(film)
    if stated:
        content = content.replace(uid.JPEGLossless.encode(), stated.encode().ljust(22, b"\0"))
    else:  # the element becomes one that means nothing
        content = content.replace(b"\2\0\x10\0UI", b"\2\0\x11\0UI", 1)
    assert_shows(content)


@pytest.mark.parametrize(
    ("size", "tags"),
    [
        ((WIDTH, HEIGHT * 2 // 3), {"PixelAspectRatio": [3, 2]}),
        ((WIDTH // 2, HEIGHT), {"ImagerPixelSpacing": [0.1, 0.2]}),
    ],
)
def test_oblong_pixels_are_made_square(encoder, size, tags):
    squeezed = dataset(np.asarray(Image.fromarray(DEEP).resize(size)), **tags)
    plain, frame = (encoder.frame(decode_film(dicom(each))) for each in (dataset(DEEP), squeezed))
    assert frame.detail.size == pytest.approx(plain.detail.size, abs=4)


@pytest.mark.parametrize(
    ("pixels", "orientation"),
    [
        (DEEP[::-1, ::-1], "RH"),
        (DEEP[::-1], "LH"),
        (DEEP.T, "FL"),
        (DEEP.T[::-1], "FR"),
        (DEEP.T[:, ::-1], "HL"),
        (DEEP.T[::-1, ::-1], "HR"),
        (DEEP, "RH"),
        (DEEP, "RF"),
    ],
)
def test_a_film_is_set_upright_by_its_header_unless_that_is_stale(encoder, pixels, orientation):
    films = dataset(DEEP), dataset(pixels.copy(), PatientOrientation=list(orientation))
    assert np.array_equal(*(encoder.frame(decode_film(dicom(each))).pixels for each in films))


@pytest.mark.parametrize(
    "tags",
    [
        {"PresentationIntentType": "FOR PROCESSING", "PixelIntensityRelationship": "LIN"},
        {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing},
    ],
)
def test_a_raw_image_is_refused_with_what_to_send(tags):
    with pytest.raises(RefusedError, match=r"raw image.*for presentation"):
        decode_film(dicom(dataset(DEEP, **tags)))


def test_a_document_in_dicom_is_named():
    film = dataset(DEEP, SOPClassUID=uid.EncapsulatedPDFStorage, EncapsulatedDocument=b"%PDF-1.7")
    del film.PixelData
    with pytest.raises(RefusedError, match="holds a PDF"):
        decode_film(dicom(film))


@pytest.mark.parametrize("study_date", ["", "00000000", "19000101"])
@pytest.mark.parametrize(("years", "under_15"), [(6, True), (40, False)])
def test_with_no_true_study_date_the_age_is_todays(study_date, years, under_15):
    born = f"{time.localtime().tm_year - years}0301"
    film = dataset(chest(), PatientBirthDate=born, StudyDate=study_date, PatientAge="000M")
    assert decode_film(dicom(film)).under_15 == under_15


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_large_film_is_in_memory_once(tmp_path, syntax):
    large = DEEP.repeat(7, axis=0).repeat(7, axis=1)
    film = dataset(large, ICCProfile=bytes(large.nbytes))
    film.file_meta.TransferSyntaxUID = syntax
    (path := tmp_path / "film").write_bytes(dicom(film))
    tracemalloc.start()
    pixels = read_film(path).pixels
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(pixels, large - large.min())
    assert peak < 1.6 * large.nbytes
    with pytest.raises(RefusedError):
        decode_film(BytesIO(path.read_bytes()[:-5000]))
