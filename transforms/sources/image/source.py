"""Reads JPEG, PNG and similar files, as their own bytes or as pixels."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from shardwright.errors import SourceError
from shardwright.format.meaning import Axis, Meaning
from shardwright.io import storage
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms.sources.api import (
    PICTURE,
    ArraySource,
    ContiguousFields,
    Field,
    ReadOptions,
    changed,
    decoding,
    import_extra,
)
from transforms.sources.common.memory import MemorySource
from transforms.sources.contiguous import ContiguousSource
from transforms.sources.image import INDICES, PALETTE_COLOURS, STORED_DEPTH
from transforms.sources.image.check import check_image, open_image

_BYTES, _WHOLE_FILE, _NO_CONSTANTS = Field("bytes", (), 0), {PICTURE: None}, dict[str, Any]()
_AXES = (Axis("y"), Axis("x"), Axis("channel", is_channels=True))
_COLOURS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_UPRIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {  # By EXIF orientation.
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels.swapaxes(0, 1)[:, ::-1],
    7: lambda pixels: pixels.swapaxes(0, 1)[::-1, ::-1],
    8: lambda pixels: pixels.swapaxes(0, 1)[::-1],
}
_NETPBM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d+)){3}\s")  # The group is left at maxval.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    data = _read(path)
    wants_indices = INDICES in options.wanted_names
    if not (options.pixels or wants_indices):
        return _ImageBytes(path, data)
    arrays, fields = _pixels(data, options.is_label, wants_indices)
    source = MemorySource(arrays)
    source.fields = fields
    with decoding("image"):
        image = open_image(data)
        source.image_size, source.orientation = (image.height, image.width), _orientation(image, data)
    return source


class _ImageBytes(ContiguousSource):
    """Checks an image, and gives the bytes of its file."""

    def __init__(self, path: str, data: bytes) -> None:
        self.image_size, self._data = check_image(data), data
        super().__init__(
            ContiguousFields(path, len(data), _WHOLE_FILE, _NO_CONSTANTS),
            {PICTURE: changed(_BYTES, nbytes=len(data))},
        )

    @functools.cached_property
    def orientation(self) -> int:  # type: ignore[override]
        with decoding("image"):
            return _orientation(open_image(self._data), self._data)


def _read(path: str) -> bytes:
    if data := storage.in_memory(path):
        return data
    with storage.open_ranged(path) as file:
        if file.size > RECORD_BYTES:
            raise SourceError("it is larger than a record's limit of 2 GB. Save it as a TIFF, and tile that.")
        return bytes(file.read_at(0, file.size))


def _orientation(image: Image.Image, data: bytes) -> int:
    if image.format == "PNG" and not re.search(rb"eXIf|Raw profile type exif|tiff:Orientation", data):
        return 1  # Pillow would decode all pixels to look behind them.
    found = image.getexif().get(ExifTags.Base.Orientation)
    return int(found) if found in _UPRIGHT else 1


def _pixels(
    data: bytes, is_label: bool, wants_indices: bool
) -> tuple[dict[str, np.ndarray], dict[str, Field]]:
    """Decode an image to upright arrays, and describe them."""
    with decoding("image"):
        image = open_image(data)
        if image.format == "PNG":
            open_image(data).verify()  # Pillow skips the checksums when it decodes.
        elif image.format in ("JPEG", "MPO"):
            check_image(data)  # Nor does it tell of lost data.
        if image.format != "MPO" and getattr(image, "is_animated", False):  # A camera's MPO adds a preview.
            raise SourceError("it has several frames, so it is no one array. Save them as a TIFF stack.")
        stored = _at_stored_depth(image, data)
        how = None if stored is None else STORED_DEPTH
        if stored is None:
            stored = np.asarray(image)
        if stored.dtype == bool:
            stored = stored.view(np.uint8) != 0  # Pillow's True is the byte 255.
        found = {PICTURE: (stored, how)} | ({INDICES: (stored, how)} if wants_indices else {})
        if image.mode in ("P", "PA") and not is_label:
            has_alpha = image.mode == "PA" or "transparency" in image.info
            found[PICTURE] = np.asarray(image.convert("RGBA" if has_alpha else "RGB")), PALETTE_COLOURS
        palette = _colours_in_use(image, stored) if image.mode == "P" and (is_label or wants_indices) else ()
        turn = _UPRIGHT.get(_orientation(image, data), np.asarray)
    arrays, fields = {}, {}
    for name, (pixels, how) in found.items():
        array = arrays[name] = np.ascontiguousarray(turn(pixels))
        colours = "CMYK" if image.mode == "CMYK" else _COLOURS.get(math.prod(array.shape[2:]))
        meaning = Meaning(_AXES[: array.ndim], colours=colours, decoding=how, palette=() if how else palette)
        fields[name] = Field(
            array.dtype.name,
            array.shape,
            array.nbytes,
            variable_shape=True,
            hidden=name == INDICES,
            meaning=meaning,
        )
    return arrays, fields


def _colours_in_use(image: Image.Image, indices: np.ndarray) -> tuple[tuple[str, int], ...]:
    """Pair each colour with its index, so that files which number their colours differently are noticed."""
    table = bytes(image.getpalette() or ())
    used = np.flatnonzero(np.bincount(indices.reshape(-1))).tolist()
    colours = [f"#{table[3 * index : 3 * index + 3].hex()}" for index in used]
    return tuple(sorted(pair for pair in zip(colours, used, strict=True) if colours.count(pair[0]) == 1))


def _at_stored_depth(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Return the stored values where Pillow would scale them to 8 or 16 unsigned bits, and else None."""
    if image.format == "PNG":
        bits, colour_type = data[24:26]
        if bits in (2, 4) and colour_type == 0:
            return np.asarray(image) // np.uint8(255 // (2**bits - 1))
        if bits == 16 and colour_type != 0:
            channels = {2: 3, 4: 2, 6: 4}[colour_type]  # libpng adds alpha for a transparent colour.
            return np.asarray(import_extra("imagecodecs", "tiff").png_decode(data))[..., :channels]
    elif image.format == "PPM" and (header := _NETPBM_HEADER.match(data)):
        return _netpbm_values(image, data, int(header[1]), header.end())
    elif image.format == "JPEG2000" and image.mode not in ("P", "PA"):
        start = data.index(b"\xff\x4f\xff\x51") + 42  # The SIZ segment has three bytes for each component.
        depths = set(data[start : start + 3 * data[start - 1] : 3])  # Bits less one, plus 128 if signed.
        if depths != {7} and (depths != {15} or len(image.getbands()) > 1):
            return np.asarray(import_extra("imagecodecs", "tiff").jpeg2k_decode(data))
    elif image.format == "AVIF" and data[data.index(b"av1C") + 6] & 0x40:
        raise SourceError("it has more than 8 bits, which would be lost. Save it as a 16-bit PNG or TIFF.")
    return None


def _netpbm_values(image: Image.Image, data: bytes, maxval: int, start: int) -> np.ndarray | None:
    is_grey = len(image.getbands()) == 1
    if maxval == 255 or (maxval == 65535 and is_grey):
        return None
    shape = (image.height, image.width) if is_grey else (image.height, image.width, 3)
    if data[:2] in (b"P2", b"P3"):
        values = np.array(re.sub(rb"#[^\r\n]*", b"", data[start:]).split(), np.int64)
    else:
        values = np.frombuffer(data, ">u2" if maxval > 255 else "u1", math.prod(shape), start)
    if not 0 <= values.min() <= values.max() <= maxval:
        raise ValueError(f"it has values outside 0 to its maxval of {maxval}")
    # int32 is what Pillow gives for a grey file of all 16 bits.
    return values.reshape(shape).astype("uint8" if maxval < 256 else "int32" if is_grey else "uint16")
