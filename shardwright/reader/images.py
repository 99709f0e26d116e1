"""Decodes image files to RGB pixels. Every reader uses this, so they agree on each pixel."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shardwright.errors import DamageError

# Some of Pillow's other plugins start programs, such as Ghostscript.
IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "JPEG2000", "TIFF")
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def is_image(data: bytes) -> bool:
    """Tell whether the bytes start as an image file does."""
    try:
        Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except _FAILURES:
        return False
    return True


def open_rgb(data: bytes, name: str, *, at_least: int | None = None) -> Image.Image:
    """Decode an image, upright as its EXIF says. With `at_least`, a JPEG may shrink to that many pixels."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        if image.mode.startswith("I"):  # Pillow would turn all of 16 bits' range above 255 white.
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        image.info.pop("transparency", None)
        return image if image.mode == "RGB" else image.convert("RGB")
    except _FAILURES as error:
        cause = "it is of no known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DamageError(f"a value of '{name}' cannot be decoded as an image ({cause})") from None


def decode_images(
    files: np.ndarray, present: Any, name: str, size: tuple[int, int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Decode an array of files, leaving zeros where `present` is False.

    Returns the pixels, padded to the largest image, and each image's own height and width.
    """
    images = {}
    sizes = np.zeros((*files.shape, 2), np.int64)
    for place in map(tuple, np.argwhere(np.broadcast_to(present, files.shape))):
        image = open_rgb(files[place], name)
        images[place] = image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image
        sizes[place] = images[place].size[::-1]
    largest = size or sizes.reshape(-1, 2).max(axis=0, initial=0)
    pixels = np.zeros((*files.shape, *largest, 3), np.uint8)
    for place, image in images.items():
        pixels[place][: image.height, : image.width] = np.asarray(image)
    return pixels, sizes
