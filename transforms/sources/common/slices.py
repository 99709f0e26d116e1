"""Reads slices of an array that lies uncompressed in a file."""

import math
from dataclasses import dataclass

import numpy as np

from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ContiguousArray, Slices

_CALL_BYTES = 8 << 10  # One more read costs about as much as copying this many bytes.
_WINDOW = 1 << 20  # Bytes that are read only to be cut pass through a buffer that stays in the cache.


@dataclass(frozen=True)
class Contiguous:
    """Says where an array lies in its file."""

    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def place(self) -> ContiguousArray | None:
        is_plain = self.dtype.kind in "biufcmM" and self.dtype.isnative and not self.fortran_order
        return ContiguousArray(self.offset, self.nbytes, self.dtype, self.shape) if is_plain else None

    def read(self, file: RangedFile, slices: Slices) -> np.ndarray:
        if not self.fortran_order:
            return read_slices(file, self.offset, self.dtype, self.shape, slices)
        return read_slices(
            file, self.offset, self.dtype, self.shape[::-1], on_all_axes(slices, self.shape)[::-1]
        ).T


def on_all_axes(slices: Slices, shape: tuple[int, ...]) -> Slices:
    """Return exactly one slice for each axis."""
    return (*slices[: len(shape)], *(slice(0, length) for length in shape[len(slices) :]))


def sliced_shape(slices: Slices) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in slices)


def within(array: np.ndarray, slices: Slices) -> np.ndarray:
    """Return `array[slices]`, as an array even if it has no axes."""
    return array[slices] if slices else array


def bytes_of(array: np.ndarray) -> np.ndarray:
    """View a C-contiguous array as bytes. Unlike `memoryview`, this takes dates and records too."""
    return array.reshape(-1).view(np.uint8)


def read_slices(
    file: RangedFile, offset: int, dtype: np.dtype, shape: tuple[int, ...], slices: Slices
) -> np.ndarray:
    """Read `array[slices]` of a C-order array, straight into the result where that costs least."""
    result = np.empty(sliced_shape(slices[: len(shape)]) + shape[len(slices) :], dtype)
    if result.nbytes and result.shape == shape:
        file.gather([(offset, bytes_of(result))])
    elif result.nbytes:
        _fill(file, offset, shape, on_all_axes(slices, shape), result)
    return result


def _fill(file: RangedFile, offset: int, shape: tuple[int, ...], slices: Slices, result: np.ndarray) -> None:
    strides = [math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(len(shape))]
    last_cut = max(axis for axis in range(len(shape)) if result.shape[axis] != shape[axis])

    def cost(axis: int) -> int:
        return math.prod(result.shape[:axis]) * (_CALL_BYTES + result.shape[axis] * strides[axis])

    # A run spans the slice on this axis, and the whole array on every later one.
    axis = min((a for a in range(last_cut, -1, -1) if a == last_cut or strides[a] <= _WINDOW), key=cost)
    starts = np.array(offset + slices[axis].start * strides[axis])
    for outer, stride in zip(slices[:axis], strides, strict=False):
        starts = starts[..., None] + np.arange(outer.start, outer.stop) * stride
    run_starts = starts.reshape(-1).tolist()
    if axis == last_cut:
        file.gather(list(zip(run_starts, bytes_of(result).reshape(len(run_starts), -1), strict=True)))
        return
    window = np.empty((min(_WINDOW // strides[axis], result.shape[axis]), *shape[axis + 1 :]), result.dtype)
    cut = (slice(None), *slices[axis + 1 :])
    for start, run in zip(run_starts, result.reshape(-1, *result.shape[axis:]), strict=True):
        for first in range(0, len(run), len(window)):
            rows = window[: len(run) - first]
            file.gather([(start + first * strides[axis], bytes_of(rows))])
            run[first : first + len(rows)] = rows[cut]
