from io import BytesIO

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom.patient import identify
from cxrelay.imaging.reading import decode_film, read_film
from tests.films import chest, dataset, dicom


def shown(film):
    pixels = decode_film(dicom(film)).pixels
    return pixels / pixels.max()


@pytest.fixture
def deep():
    return chest().astype(np.uint16) * 16


def unit(pixels):
    pixels = pixels.astype(float)
    return (pixels - pixels.min()) / np.ptp(pixels)


@pytest.mark.parametrize("tags", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(deep, tags):
    twin = dataset(4095 - deep, "MONOCHROME1", 12, **tags)
    assert np.array_equal(shown(twin), shown(dataset(deep, bits=12)))


def test_the_first_window_applies_after_rescaling_and_before_inversion(deep):
    tags = {
        "RescaleSlope": 2,
        "RescaleIntercept": -100,
        "WindowCenter": [3900, 9],
        "WindowWidth": [6400, 9],
    }
    expected = 1 - unit(np.clip(4095 - deep, 400, 3600))
    assert np.allclose(shown(dataset(4095 - deep, "MONOCHROME1", 12, **tags)), expected, atol=1e-3)


def test_a_voi_lut_wins_over_a_window(deep):
    table = Dataset()
    curve = (np.sqrt(np.arange(4096)) * 15).astype("<u2")
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "OW", curve.tobytes())
    film = dataset(deep, bits=12, VOILUTSequence=[table], WindowCenter=2000, WindowWidth=1000)
    assert np.allclose(shown(film), unit(curve[deep]), atol=1e-6)


@pytest.mark.parametrize(("centre", "width"), [(30000, 100), (-500, 10), (128, 256), (2000, 0)])
def test_a_window_that_misses_the_film_is_ignored(deep, centre, width):
    assert np.allclose(
        shown(dataset(deep, bits=12, WindowCenter=centre, WindowWidth=width)), unit(deep)
    )


def test_signed_pixels_keep_their_order(deep):
    assert np.allclose(shown(dataset(deep.astype(np.int16) - 2048)), unit(deep))


def test_an_overlay_in_the_high_bits_and_padding_are_left_out(deep):
    film = dataset(deep, bits=12)
    marked = deep.copy()
    marked[50:90] |= 0x8000
    film.PixelData = marked.tobytes() + bytes(64)
    assert np.allclose(shown(film), unit(deep))


def test_a_colour_copy_reads_as_grey():
    assert np.allclose(shown(dataset(np.dstack([chest()] * 3), "RGB")), chest() / chest().max())


def test_an_unknown_character_set_does_not_stop_a_film():
    content = dicom(dataset(chest(), SpecificCharacterSet="ISO_IR 100", PatientID="Zoë"))
    assert decode_film(content.replace(b"ISO_IR 100", b"KLINGON 42")).patient_id.startswith("Zo")


def test_an_undecodable_transfer_syntax_is_named():
    film = dataset(chest())
    film.compress(uid.RLELossless)
    film.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(RefusedError, match="MPEG2"):
        decode_film(dicom(film))


def test_ct_is_refused_by_name():
    with pytest.raises(RefusedError, match="modality is CT"):
        decode_film(dicom(dataset(chest(), Modality="CT")))


@pytest.mark.parametrize(
    "names",
    [
        ("ct_chest_rle", "ct_chest_jpegls", "ct_chest_jpeg_lossless"),
        ("ct_neck_deflate", "ct_neck_big_endian"),
    ],
)
def test_lossless_transfer_syntaxes_give_the_same_pixels(data, names):
    def as_radiograph(name):
        film = pydicom.dcmread(data / "dicom" / f"{name}.dcm")
        film.Modality = "DX"
        film.save_as(file := BytesIO())
        return decode_film(file.getvalue()).pixels

    first, *others = map(as_radiograph, names)
    assert first.std() > 0
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    "name",
    ["chest_fuji_cr_no_preamble", "chest_philips_cr_j2k", "chest_rsna_jpeg", "hip_fuji_cr_jpeg12"],
)
def test_vendors_files_are_read_whole_or_refused_when_cut(data, name):
    path = data / "dicom" / f"{name}.dcm"
    assert len(np.unique(read_film(path).pixels)) > 100
    with pytest.raises(RefusedError):
        decode_film(path.read_bytes()[:-20_000])


@pytest.mark.parametrize(
    ("tags", "under_15"),
    [
        ({}, False),
        ({"PatientAge": "014Y"}, True),
        ({"PatientAge": "015Y"}, False),
        ({"PatientAge": "018M"}, True),
        ({"PatientAge": "000D"}, True),
        ({"PatientAge": "9"}, True),
        ({"PatientAge": "12 years"}, True),
        ({"PatientAge": "000Y"}, False),
        ({"PatientAge": "000M"}, False),
        ({"PatientAge": "unknown", "PatientBirthDate": ""}, False),
        ({"PatientBirthDate": "20120103", "StudyDate": "20270102"}, True),
        ({"PatientBirthDate": "20120102", "StudyDate": "20270102"}, False),
        ({"PatientAge": "000Y", "PatientBirthDate": "2026.06.01", "ContentDate": "20270102"}, True),
    ],
)
def test_the_header_says_whether_the_patient_is_under_15(tags, under_15):
    assert decode_film(dicom(dataset(chest(), **tags))).under_15 == under_15


def test_a_voi_lut_that_declares_more_bits_than_it_uses_is_scaled_by_its_real_range(deep):
    table = Dataset()
    table.LUTDescriptor = [4096, 0, 16]
    table.add_new("LUTData", "US", list(np.arange(4096) // 4))
    film = dataset(4095 - deep, "MONOCHROME1", 12, VOILUTSequence=[table])
    assert shown(film) == pytest.approx(unit(deep), abs=0.002)


def test_a_deflated_file_is_refused_before_it_is_inflated_past_the_limit(monkeypatch):
    film = dataset(np.zeros((3000, 3000), np.uint16))
    film.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    content = dicom(film)
    monkeypatch.setattr("cxrelay.imaging.dicom.header.MAX_FILE_BYTES", 10**6)
    monkeypatch.delattr("zlib.decompress")
    with pytest.raises(RefusedError, match="inflates past the limit"):
        decode_film(content)


def test_a_file_that_is_cut_short_still_says_whose_it_is():
    film = dataset(chest(), SpecificCharacterSet="ISO_IR 192", PatientName="Иванов^Иван")
    assert identify(BytesIO(dicom(film)[:2000]))["PatientName"] == "Иванов^Иван"
    assert identify(BytesIO(b"no image")) == {}


def lut(descriptor, entries):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", "OW", entries.tobytes())
    return [table]


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize(
    ("bits", "entries"),
    [
        (8, (np.arange(4096) // 16).astype("<u2")),
        (8, (np.arange(4096) // 16).astype("u1")),
        (8, np.arange(4096, dtype="<u2")),
        (12, np.arange(4095, dtype="<u2")),
    ],
    ids=["a byte to a word", "packed", "more bits than declared", "one short"],
)
def test_a_table_is_read_as_machines_really_write_it(deep, sequence, bits, entries):
    film = dataset(deep, bits=12, **{sequence: lut([4096, 0, bits], entries)})
    assert np.allclose(shown(film), unit(deep), atol=1e-3)


def test_a_falling_rescale_under_a_window_is_no_negative(deep):
    tags = {"RescaleSlope": -1, "RescaleIntercept": 4095, "WindowCenter": 2048, "WindowWidth": 4096}
    assert np.allclose(shown(dataset(4095 - deep, bits=12, **tags)), unit(deep), atol=1e-3)


def test_empty_rescale_and_window_tags_count_as_none(deep):
    empty = dict.fromkeys(("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"))
    assert np.allclose(shown(dataset(deep, bits=12, **empty)), unit(deep))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.HTJ2KLossless, imagecodecs.htj2k_encode),
    ],
)
def test_a_whole_frame_is_read_however_many_zeros_pad_it(deep, syntax, encode):
    film = dataset(deep)
    film.file_meta.TransferSyntaxUID = syntax
    film.PixelData = encapsulate([encode(deep) + bytes(32)])
    assert np.allclose(shown(film), unit(deep), atol=1e-3)


def test_a_backslash_in_an_id_stays_as_it_is():
    assert identify(BytesIO(dicom(dataset(chest(), PatientID="A\\B"))))["PatientID"] == "A\\B"
