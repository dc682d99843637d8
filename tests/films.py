"""Test films, all made from RG1, the real chest film that the pydicom-data package installs."""

from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from cxrelay.imaging.image_file import image_file
from cxrelay.imaging.reading import read_film
from cxrelay.imaging.samples import sample_film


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


def photographed(pixels, seed):
    """As a phone sees a film on a light box: small, askew, tinted and unevenly lit, in a room."""
    rng = np.random.default_rng(seed)
    width, height = (600, 800) if rng.random() < 0.6 else (800, 600)
    room = Image.fromarray(rng.integers(10, rng.integers(40, 200), (5, 5), np.uint8))
    scene = np.array(room.resize((width, height), rng.choice(list(Image.Resampling))))
    side, glow = int(600 * rng.uniform(0.6, 0.97)), int(rng.integers(0, 70))
    top, left = ((np.subtract((height, width), side)) * rng.uniform(0.3, 0.7, 2)).astype(int)
    scene[max(0, top - glow) : top + side + glow, max(0, left - glow) : left + side + glow] = 250
    film = np.asarray(Image.fromarray(pixels).resize((side, side))) / 255
    scene[top : top + side, left : left + side] = 25 + 205 * film ** rng.uniform(0.7, 1.5)
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) + rng.uniform(-0.05, 0.05, (4, 2))
    quad = (corners * (width, height)).ravel().tolist()
    askew = Image.fromarray(scene).transform((width, height), Image.QUAD, quad, Image.BILINEAR)
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    light = 1 - rng.uniform(0, 0.2) * (x**2 + y**2) + rng.uniform(-0.12, 0.12) * x
    glare = rng.uniform(0, 45) * np.exp(-((x - rng.normal()) ** 2 + (y - rng.normal()) ** 2) / 0.08)
    grey = askew.rotate(rng.uniform(-5, 5), Image.BILINEAR, fillcolor=40) * light + glare
    colour = (grey + rng.normal(0, 3, grey.shape))[..., None] * (0.8, 0.93, 1.05)
    return saved(colour.clip(0, 255).astype(np.uint8), "JPEG", quality=80)


def saved(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    return image_file(image, kind, **options)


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
