"""Test films, all made from RG1, the real chest film that the pydicom-data package installs."""

from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from cxrelay.film import read_film
from cxrelay_local.demo import sample_film


@cache
def chest(side=460):
    pixels = read_film(sample_film()).pixels
    image = Image.fromarray((pixels * (255 / pixels.max())).astype(np.uint8))
    image.thumbnail((side, side))
    return np.asarray(image)


def another_chest(number):
    """A film whose features differ from those of every other number."""
    rng = np.random.default_rng(number)
    left, top = rng.integers(0, 12, 2)
    noise = rng.normal(0, 2, chest().shape)
    return (chest() + noise).clip(0, 255).astype(np.uint8)[top:, left:]


def saved(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def dataset(pixels, photometric="MONOCHROME2", bits=None, **tags):
    film = Dataset()
    film.file_meta = FileMetaDataset()
    film.SOPClassUID = uid.ComputedRadiographyImageStorage
    film.Modality = "CR"
    film.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    film.update(tags)
    return film


def dicom(film):
    film.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()
