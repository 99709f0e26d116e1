"""Draws the values that are images or volumes."""

import base64
import re
import struct
import zlib
from typing import Any

import numpy as np

from shardwright.example.schema import Feature

_MOST_CHANNELS = 4
_SHORTEST_SIDE = 4
_LONGEST_SIDE = 256
_LARGEST_FILE = 1 << 20
# Only formats that hold nothing but pixels: an SVG file could hold a script.
_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
}
_CLASS_COLOURS = np.frombuffer(
    bytes.fromhex("171c26 3b82f6 f59e0b 10b981 ef4444 a78bfa 22d3ee f472b6 e5e7eb"), np.uint8
).reshape(-1, 3)


def may_be_pictured(feature: Feature) -> bool:
    if feature.is_text:
        return feature.dtype == "bytes" and not feature.shape
    axes = [length for length in feature.shape if length != 1]
    is_table = len(axes) == 2 and axes[0] is None and axes[1] is not None  # Such as the hits of an event.
    return 2 <= len(axes) <= 4 and not is_table and feature.dtype == feature.stored_dtype


def picture_url(value: Any, *, of_classes: bool) -> str | None:
    """Return a data: URL for an image file's bytes, an image, or the middle slice of a volume."""
    if isinstance(value, bytes):
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, value, re.DOTALL)), None)
        return _data_url(kind, value) if kind and len(value) <= _LARGEST_FILE else None
    plane = _plane(value)
    if plane is None:
        return None
    step = -(-max(plane.shape[:2]) // _LONGEST_SIDE)
    plane = plane[::step, ::step]
    if of_classes and plane.ndim == 2 and plane.dtype.kind in "biu":
        return _data_url("png", _png(_CLASS_COLOURS[plane.astype(np.int64) % len(_CLASS_COLOURS)]))
    return _data_url("png", _png(_as_brightness(plane)))


def _plane(array: np.ndarray) -> np.ndarray | None:
    """Return the plane to draw, of shape (height, width), or (height, width, 3) for colour."""
    array = array.squeeze()
    if not array.size or not 2 <= array.ndim <= 4:
        return None
    if array.ndim > 2 and array.shape[0] <= _MOST_CHANNELS < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 4 or (array.ndim == 3 and array.shape[-1] > _MOST_CHANNELS):
        is_volume_with_channels = array.ndim == 4
        array = array[len(array) // 2]
        array = array[..., 0] if is_volume_with_channels and array.shape[-1] != 3 else array
    if array.ndim == 3:
        is_colour = array.shape[-1] == 3 or (array.shape[-1] == 4 and array.dtype == np.uint8)
        array = array[..., :3] if is_colour else array[..., 0]
    return array if min(array.shape[:2]) >= _SHORTEST_SIDE else None


def _as_brightness(plane: np.ndarray) -> np.ndarray:
    if plane.dtype == np.uint8 and plane.max() >= 64:
        return plane
    with np.errstate(all="ignore"):
        values = (np.abs(plane) if plane.dtype.kind == "c" else plane).astype(np.float64)
        finite = values[np.isfinite(values)]
        # A few extreme values would leave the rest black, unless they are all that there is to see.
        least, low, high, most = np.percentile(finite, [0, 0.5, 99.5, 100]) if finite.size else (0, 0, 0, 0)
        low, high = (low, high) if low < high else (least, most)
        return (np.nan_to_num((values - low) / (high - low)).clip(0, 1) * 255).round().astype(np.uint8)


def _png(pixels: np.ndarray) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)])  # Each starts with its filter: 0, none.
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
