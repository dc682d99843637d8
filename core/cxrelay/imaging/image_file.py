"""Ordinary image files, such as PNG and JPEG: an image as one, and one as a film."""

from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageMode, UnidentifiedImageError

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import MAX_PIXELS, Film, check_size, grey_levels, is_deep, strips, turned

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000")
SHARING = ("PNG", "JPEG", "TIFF")  # whose decoders can fill memory that is not their own
# A colour JPEG of more pixels is read by its brightness alone, which takes a quarter of the memory.
MAX_COLOUR_PIXELS = 25_000_000
MIN_TINT = 2  # grey levels between a typical pixel's strongest and weakest colour
EXIF_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def image_file(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decode_image(file: BinaryIO) -> Film | None:
    """None for a file of any other format."""
    try:
        with Image.open(file, formats=FORMATS) as image:
            return _film(image)
    except UnidentifiedImageError:
        return None
    except RefusedError:
        raise
    except Image.DecompressionBombError as error:
        raise RefusedError(f"The image has over {MAX_PIXELS // 10**6} million pixels.") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise RefusedError(f"The image is damaged or incomplete: {error}.") from error


def _film(image: Image.Image) -> Film:
    # A phone's JPEG may carry a preview as a second frame. Other formats' are separate images.
    is_paged = image.format not in ("MPO", "PNG")
    check_size(*image.size, getattr(image, "n_frames", 1) if is_paged else 1)
    in_colour = image.mode == "RGB"
    is_drafted = image.width * image.height > MAX_COLOUR_PIXELS and bool(image.draft("L", None))
    pixels = _pixels(image)
    exif = image.getexif()
    # Pillow reads a deep TIFF as black-is-zero, whatever it says.
    if is_deep(image) and exif.get(ExifTags.Base.PhotometricInterpretation) == 0:
        np.subtract(pixels.max(), pixels, out=pixels)
    turn = EXIF_TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
    return Film(turned(pixels, turn), tinted=in_colour and (is_drafted or _is_tinted(image)))


def _pixels(image: Image.Image) -> NDArray[Any]:
    # Pillow turns a TIFF as it loads it, and so needs memory of its own for that.
    is_turned = image.format == "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    mode, shared = image.mode, None
    if mode in ("L", "I;16", "I;16B") and image.format in SHARING and not is_turned:
        pixels = np.zeros(image.size[::-1], ImageMode.getmode(mode).typestr)
        # Pillow then decodes straight into the array.
        image.im = shared = Image.frombuffer(mode, image.size, pixels, "raw", mode, 0, 1).im
    image.load()
    if image.im is shared:
        return pixels
    pixels = np.empty(image.size[::-1], grey_levels(image.crop((0, 0, 1, 1))).dtype)
    for rows in strips(pixels):
        box = 0, rows.start, image.width, min(rows.stop, image.height)
        pixels[rows] = grey_levels(image.crop(box))
    return pixels


def _is_tinted(image: Image.Image) -> bool:
    colours = np.asarray(image.resize((32, 32), Image.Resampling.NEAREST))
    return bool(np.median(np.ptp(colours, axis=-1)) >= MIN_TINT)
