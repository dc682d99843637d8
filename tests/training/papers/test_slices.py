import numpy as np
import pytest

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.reading import decode_film, read_film
from cxrelay_training.papers import slices
from cxrelay_training.papers.classifiers import Samples
from cxrelay_training.papers.ct_bagging import cluster_means
from tests.films import chest, dataset, dicom
from tests.training.papers.phantoms import as_dicom, as_picture, phantom


def test_the_lungs_are_found_and_the_air_around_the_body_is_not():
    units, lungs = phantom(0, side=slices.SIDE)
    found = slices.segment(units.astype(np.float32))
    assert (found & lungs).sum() / (found | lungs).sum() > 0.9


def test_dicom_is_read_through_a_lung_window_whatever_window_it_names():
    units, _ = phantom(0)
    pictures = [
        slices.frame_slice(decode_film(file, ct=True))[0].astype(int)
        for file in (as_dicom(units), as_picture(units))
    ]
    assert np.abs(np.subtract(*pictures)).mean() < 2


def test_the_relay_refuses_ct_by_name_and_ct_refuses_an_x_ray(encoder):
    units, _ = phantom(0)
    with pytest.raises(RefusedError, match="modality is CT"):
        decode_film(as_dicom(units))
    with pytest.raises(RefusedError, match="CT slices"):
        encoder.frame(decode_film(as_picture(units)))
    with pytest.raises(RefusedError, match="modality is CR; only CT"):
        decode_film(dicom(dataset(chest())), ct=True)


@pytest.mark.parametrize("pixels", [np.zeros((200, 200)), np.tri(200)])
def test_a_picture_with_no_lungs_is_refused(pixels):
    with pytest.raises(RefusedError, match="No lungs"):
        slices.frame_slice(Film(pixels))


def test_of_the_vendors_slices_the_chest_is_taken_and_the_neck_is_not(data):
    _, lungs = slices.frame_slice(read_film(data / "dicom" / "ct_chest_jpegls.dcm", ct=True))
    assert 0.3 < lungs.mean() < 0.7
    with pytest.raises(RefusedError, match="No lungs"):
        slices.frame_slice(read_film(data / "dicom" / "ct_neck_deflate.dcm", ct=True))


@pytest.mark.parametrize("describe", [slices.glcm_features, slices.wavelet_features])
def test_textures_are_of_the_lungs_alone(describe):
    rng = np.random.default_rng(0)
    lungs = np.pad(np.ones((96, 96), bool), 64)
    pixels, other = (rng.integers(0, 100, lungs.shape, np.uint8) for _ in range(2))
    far = np.pad(np.zeros((200, 200), bool), 12, constant_values=True)
    assert np.array_equal(describe(pixels, lungs), describe(np.where(far, other, pixels), lungs))
    assert not np.allclose(describe(pixels, lungs), describe(pixels // 2, lungs), rtol=0.1)


def test_features_that_vary_together_become_one_and_the_telling_one_is_kept():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    causes = np.column_stack([rng.normal(size=200), 2 * labels - 1, rng.normal(size=200)])
    features = causes.repeat(2, axis=1) + rng.normal(0, 0.1, (200, 6))
    means = cluster_means(Samples(features, labels, np.ones(200)), clusters=3, selected=0.3)
    assert means.T.tolist() == [[0, 0, 0.5, 0.5, 0, 0]]
