"""Keeps the values that the scan has parsed in a scratch file, so that the job need not parse them again.

A block starts with one row of `_ENTRY` for each column. The arrays that these point to follow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwright.example.columns import Column, binary_array
from shardwright.io.ranged_file import RangedFile

_ENTRY = np.dtype([("kind", "<i8"), ("present", "<i8"), ("values", "<i8"), ("text", "<i8")])
_INTEGERS = [np.iinfo(name) for name in ("int8", "uint8", "int16", "int32", "int64", "uint64")]
_SHORT_BYTES, _AHEAD_BYTES = 8 << 10, 128 << 10
_TEXT, _NOTHING = ord("s"), ord("-")  # Other kinds are NumPy's type characters.
_FLOATS = {ord("f"): "float32", ord("d"): "float64"}


def pack(columns: Sequence[Column], float32: bool = False) -> bytes:
    """Join the columns of a block. With `float32`, floats are rounded, and serve only reads as that."""
    entries = np.zeros(len(columns), _ENTRY)
    arrays: list[Any] = [entries]
    end = entries.nbytes

    def add(array: np.ndarray) -> int:
        nonlocal end
        arrays.append(array)
        end += array.nbytes
        return end - array.nbytes

    for position, column in enumerate(columns):
        present = 0 if column.present is None else add(column.present)
        if present and not column.presence.any():
            entries[position] = _NOTHING, present, 0, 0
        elif column.is_text:
            data, offsets = column.text_buffers()
            entries[position] = _TEXT, present, add(offsets), add(data)
        else:
            values = _narrowed(column.values, float32)
            entries[position] = ord(values.dtype.char), present, add(values), 0
    return b"".join(arrays)


class ParsedBlock:
    def __init__(self, file: RangedFile, offset: int, width: int) -> None:
        self._file = file
        self._offset = offset
        self._ahead, self._ahead_at = bytearray(), 0
        self._entries = self._array(0, _ENTRY, 0, width)

    def read(self, position: int, dtype: str, start: int, stop: int) -> Column | None:
        """Read rows of a column as a candidate dtype; None if this block of it was kept as another kind."""
        kind, present_at, values_at, text_at = self._entries.item(position)
        count = stop - start
        if dtype == "float32" and kind != ord("f"):
            dtype = "float64"
        if kind == _NOTHING:
            nothing = binary_array(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))
            values = nothing if dtype == "string" else np.zeros(count, dtype)
        elif (kind == _TEXT) != (dtype == "string") or dtype != _FLOATS.get(kind, dtype):
            return None
        elif kind == _TEXT:
            offsets = self._array(values_at, np.dtype(np.int64), start, stop + 1)
            data = self._array(text_at, np.dtype(np.uint8), int(offsets[0]), int(offsets[-1]))
            values = binary_array(data, offsets - offsets[0])
        else:
            values = self._array(values_at, np.dtype(chr(kind)), start, stop).astype(dtype, copy=False)
        present = self._array(present_at, np.dtype(bool), start, stop) if present_at else None
        return Column.uniform(values, count, (), present)

    def _array(self, at: int, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        first, size = self._offset + at + start * dtype.itemsize, (stop - start) * dtype.itemsize
        if size > _SHORT_BYTES:
            array = np.empty(stop - start, dtype)
            self._file.gather([(first, array.view(np.uint8))])
            return array
        if not 0 <= first - self._ahead_at <= len(self._ahead) - size:  # The next columns come with it.
            self._ahead, self._ahead_at = self._file.read_at(first, _AHEAD_BYTES), first
        return np.frombuffer(self._ahead, dtype, stop - start, first - self._ahead_at).copy()


def _narrowed(values: np.ndarray, float32: bool) -> np.ndarray:
    if values.dtype.kind == "f" and float32:
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        return values if np.isinf(rounded).any() else rounded  # The cast to its feature reports an overflow.
    if values.dtype.kind not in "iu":
        return values
    low, high = int(values.min()), int(values.max())
    return values.astype(
        next(kind.dtype for kind in _INTEGERS if kind.min <= low and high <= kind.max), copy=False
    )
