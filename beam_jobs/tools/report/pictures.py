"""Draws the values that are images, volumes or signals."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from shardwright.errors import DamageError
from shardwright.example.schema import ClassLabel, Feature, Shape
from shardwright.reader.images import open_rgb

_MOST_CHANNELS = 4
_SHORTEST_SIDE = 4
_LONGEST_SIDE = 256
_SHORTEST_SIGNAL, _WAVEFORM_SIDE = 256, 112
_FIRST_COLOUR = bytes.fromhex("171c26")  # The first class is usually the background.
_COLOURS = bytes.fromhex("3b82f6 f59e0b 10b981 ef4444 a78bfa 22d3ee f472b6 a3e635 92400e 64748b")


def may_be_pictured(feature: Feature, shape: Shape) -> bool:
    """Return True if a feature's numbers, in this shape, could be an image or a volume."""
    axes = [length for length in shape if length != 1]
    is_table = len(axes) == 2 and axes[0] is None and axes[1] is not None  # Such as the hits of an event.
    is_large = sum(length is None or length >= _SHORTEST_SIDE for length in axes) >= 2
    is_number = not feature.is_text and feature.dtype == feature.stored_dtype
    return is_number and is_large and len(axes) <= 4 and not is_table


def may_be_signal(dtype: str, shape: Shape) -> bool:
    """Return True for one long row of measurements, in one or two channels, such as a sound."""
    is_long = bool(shape) and (shape[0] is None or shape[0] >= _SHORTEST_SIGNAL)
    return is_long and shape[1:] in ((), (1,), (2,)) and dtype.startswith(("float", "int16"))


def picture_url(value: Any, depth: float = 0.5) -> str | None:
    """Return a data: URL for an image file's bytes, an array, or a volume's slice at a depth from 0 to 1."""
    if isinstance(value, bytes):
        try:
            image = open_rgb(value, "", at_least=_LONGEST_SIDE)
        except DamageError:
            return None
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        is_photo = image.getcolors(64) is None
        return (
            _data_url(np.asarray(image), "jpeg") if is_photo else _data_url(_as_brightness(np.asarray(image)))
        )
    if may_be_signal(value.dtype.name, value.shape):
        return _data_url(_waveform(value))
    plane = _plane(value, depth)
    return None if plane is None else _data_url(_as_brightness(_shrunk(plane)))


def mask_url(mask: np.ndarray, classes: Sequence[ClassLabel]) -> str | None:
    """Return a data: URL for a plane of classes, each in its colour. What is no class is white."""
    if mask.ndim != 2 or not mask.size:
        return None
    mask, numbers = _shrunk(mask), {name: number for number, name in enumerate(classes)}
    found, places = np.unique(mask, return_inverse=True)
    colours = [class_colour(numbers[name]) if name in numbers else b"\xff" * 3 for name in found.tolist()]
    return _data_url(np.frombuffer(b"".join(colours), np.uint8).reshape(-1, 3)[places.reshape(mask.shape)])


def class_colour(number: int) -> bytes:
    return _COLOURS[3 * (number - 1) % len(_COLOURS) :][:3] if number else _FIRST_COLOUR


def _waveform(signal: np.ndarray) -> np.ndarray:
    """Draw a signal's first channel: each column of pixels spans the values of its share of the frames."""
    values = _as_brightness(signal.reshape(len(signal), -1)[:, 0], clipped=0) / 255 * (_WAVEFORM_SIDE - 1)
    starts = np.arange(_WAVEFORM_SIDE) * len(values) // _WAVEFORM_SIDE
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    heights = np.arange(_WAVEFORM_SIDE)[::-1, None]
    is_drawn = (np.floor(low) <= heights) & (heights <= np.ceil(high))
    return np.frombuffer(_FIRST_COLOUR + class_colour(1), np.uint8).reshape(2, 3)[is_drawn.astype(int)]


def _shrunk(plane: np.ndarray) -> np.ndarray:
    step = -(-max(plane.shape[:2]) // _LONGEST_SIDE)
    return plane[::step, ::step]


def _plane(array: np.ndarray, depth: float) -> np.ndarray | None:
    """Return the plane to draw, of shape (height, width), or (height, width, 3) for colour."""
    array = array.squeeze()
    if not array.size or not 2 <= array.ndim <= 4:
        return None
    if array.ndim > 2 and array.shape[0] <= _MOST_CHANNELS < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 4 or (array.ndim == 3 and array.shape[-1] > _MOST_CHANNELS):
        is_volume_with_channels = array.ndim == 4
        array = array[int(len(array) * depth)]
        array = array[..., 0] if is_volume_with_channels and array.shape[-1] != 3 else array
    if array.ndim == 3:
        is_colour = array.shape[-1] == 3 or (array.shape[-1] == 4 and array.dtype == np.uint8)
        array = array[..., :3] if is_colour else array[..., 0]
    return array if min(array.shape[:2]) >= _SHORTEST_SIDE else None


def _as_brightness(plane: np.ndarray, clipped: float = 0.5) -> np.ndarray:
    """Stretch values to bytes, leaving out so many percent at each end."""
    if plane.dtype == np.uint8 and plane.max() >= 64:
        return plane
    with np.errstate(all="ignore"):
        values = (np.abs(plane) if plane.dtype.kind == "c" else plane).astype(np.float64)
        finite = values[np.isfinite(values)]
        # A few extreme values would leave the rest black, unless they are all that there is to see.
        least, low, high, most = np.percentile(finite if finite.size else 0, [0, clipped, 100 - clipped, 100])
        low, high = (low, high) if low < high else (least, most)
        return (np.nan_to_num((values - low) / (high - low)).clip(0, 1) * 255).round().astype(np.uint8)


def _data_url(pixels: np.ndarray, kind: str = "png") -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
