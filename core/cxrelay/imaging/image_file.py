"""An image as the bytes of a file."""

from io import BytesIO
from typing import Any

from PIL import Image


def image_file(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
