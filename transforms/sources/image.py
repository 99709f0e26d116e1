"""Reads JPEG, PNG and similar files, as their own bytes or as pixels."""

import functools
import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from shardwright.errors import SourceError
from shardwright.io import storage
from shardwright.reader.images import IMAGE_FORMATS
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms.sources.base import Field, PlainFile, ReadOptions, Source
from transforms.sources.common.decoded import DecodedSource, decoding
from transforms.sources.common.plain import PlainSource

IMAGE = "image"
IMAGE_PIXELS = 178_956_970  # Pillow's own limit, so readers can decode whatever is stored.
_PIXELS_PER_BYTE = 1000  # About the most that deflate packs.


def open_source(path: str, options: ReadOptions) -> Source:
    data = _read(path)
    if not options.pixels:
        _check(data)
        return ImageBytes(path, len(data))
    arrays = {IMAGE: _pixels(data)}
    array = arrays[IMAGE]
    field = Field(array.dtype.name, array.shape, array.nbytes, variable_shape=True)
    return DecodedSource({IMAGE: field}, functools.partial(_decode, path), arrays)


class ImageBytes(PlainSource):
    """Gives the bytes of an image that has been checked."""

    one_sample = True

    def __init__(self, path: str, size: int) -> None:
        super().__init__(PlainFile(path, size, {IMAGE: None}, {}))
        self.fields = {IMAGE: Field("bytes", (), size)}

    def opener(self) -> Callable[[], Source]:
        return functools.partial(ImageBytes, self._file.path, self._file.size)

    def plain(self, names: list[str]) -> PlainFile:
        return self._file

    def twin_test(self, data: bytes) -> Callable[[bytes], bool]:
        signature = data[:2]

        def is_sound_image(other: bytes) -> bool:
            if other.startswith(signature):
                _check(other)
            return other.startswith(signature)

        return is_sound_image


def _read(path: str) -> bytes:
    with storage.open_ranged(path) as file:
        if file.size > RECORD_BYTES:
            raise SourceError("it is larger than a record's limit of 2 GB. Save it as a TIFF, and tile that.")
        return bytes(file.read_at(0, file.size))


def _open(data: bytes) -> Image.Image:
    too_large = f"it claims more pixels than the limit of {IMAGE_PIXELS:,}. If it has, save it as a TIFF."
    try:
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except Image.DecompressionBombError as error:
        raise SourceError(too_large) from error
    except UnidentifiedImageError as error:
        raise ValueError("its start is damaged, or is not that of an image") from error
    if math.prod(image.size) > IMAGE_PIXELS:  # The user's code may have lifted Pillow's limit.
        raise SourceError(too_large)
    return image


def _check(data: bytes) -> None:
    with decoding("image"):
        image = _open(data)
        if image.format == "PNG" and math.prod(image.size) <= _PIXELS_PER_BYTE * len(data):
            image.verify()  # Checksums cover every byte, so there is no need to inflate them.
            return
        image.draft("L", (1, 1))  # A JPEG is then read to its end, but decoded at an eighth of its size.
        image.load()


def _decode(path: str) -> dict[str, np.ndarray]:
    return {IMAGE: _pixels(_read(path))}


def _pixels(data: bytes) -> np.ndarray:
    with decoding("image"):
        image = _open(data)
        if image.format == "PNG":
            _open(data).verify()  # Pillow skips the checksums when it decodes.
        if image.format != "MPO" and getattr(image, "is_animated", False):  # A camera's MPO adds a preview.
            raise SourceError("it has several frames, so it is no one array. Save them as a TIFF stack.")
        ImageOps.exif_transpose(image, in_place=True)
        array = np.asarray(image)
    return array.view(np.uint8) != 0 if array.dtype == bool else array  # Pillow's True is the byte 255.
