"""Holds many samples of one feature as flat arrays, the form in which data is read and encoded."""

import importlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from shardwright import kernel

_Item = TypeVar("_Item")
_FEW_TEXTS = 1024
_NUMPY_DTYPES = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bBhHiIlLefd"}


class _ArrowFunctions:
    """Stands for `pyarrow.compute`, and imports it on first use. It loads slowly, and few jobs need it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("pyarrow.compute"), name)


pc: Any = _ArrowFunctions()


@dataclass(frozen=True)
class Column:
    """Holds samples of one feature. `values` has all their elements, in C order and native byte order.

    It is a 1-D NumPy array, or for text and bytes a pyarrow large_binary array without nulls.
    `shapes` has one row for each sample. A sample for which `present` is False has a placeholder.
    """

    values: Any
    shapes: np.ndarray
    present: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray, present: np.ndarray | None = None) -> Self:
        """Make a column from the rows of an array of numbers, str or bytes."""
        return cls.uniform(_flatten(array), len(array), array.shape[1:], present)

    @classmethod
    def uniform(
        cls, values: Any, count: int, shape: tuple[int, ...] = (), present: np.ndarray | None = None
    ) -> Self:
        """Make a column of `count` samples of one shape."""
        return cls(values, _repeated(tuple(shape), count), present)

    @classmethod
    def stack(cls, arrays: Sequence[np.ndarray], present: np.ndarray | None = None) -> Self:
        """Make a sample of each of at least one array. They share dtype and rank, and may differ in shape."""
        shapes = np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), arrays[0].ndim)
        return cls(_flatten(np.concatenate([array.reshape(-1) for array in arrays])), shapes, present)

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        if len(columns) == 1:
            return columns[0]
        join = pa.concat_arrays if columns[0].is_text else np.concatenate
        present = None
        if any(column.present is not None for column in columns):
            present = np.concatenate([column.presence for column in columns])
        values = join([column.values for column in columns])
        if not columns[0].shapes.shape[1]:
            return cls.uniform(values, len(values), (), present)
        return cls(values, np.concatenate([column.shapes for column in columns]), present)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def presence(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.present is None else self.present

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """Return the shape that all samples share, if they do."""
        if not len(self) or not self.shapes.shape[1]:
            return (0,) * self.shapes.shape[1]
        same = self.shapes.strides[0] == 0 or bool((self.shapes == self.shapes[0]).all())
        return tuple(self.shapes[0].tolist()) if same else None

    @cached_property
    def offsets(self) -> np.ndarray:
        """Return where each sample starts in `values`, and where the last one ends."""
        if self.shape is not None:
            return np.arange(len(self) + 1) * math.prod(self.shape)
        return offsets_of(self.shapes.prod(axis=1))

    def dense(self) -> np.ndarray:
        """Return numbers of one shape as an array with the samples on axis 0."""
        assert self.shape is not None
        return np.asarray(self.values).reshape(len(self), *self.shape)

    def text_buffers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes of all text elements, and the offset of each element in them."""
        if not len(self.values):
            return np.empty(0, np.uint8), np.zeros(1, np.int64)
        _, offsets, data = self.values.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(self.values) + 1, self.values.offset * 8)
        return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]

    def slice(self, start: int, stop: int) -> Self:
        if (start, stop) == (0, len(self)):
            return self
        present = None if self.present is None else self.present[start:stop]
        values = self.values[int(self.offsets[start]) : int(self.offsets[stop])]
        return replace(self, values=values, shapes=self.shapes[start:stop], present=present)

    def pick(self, rows: np.ndarray) -> Self:
        """Take at least one row, in ascending order. Consecutive rows give a view, not a copy."""
        first, last = int(rows[0]), int(rows[-1])
        return self.slice(first, last + 1) if last - first + 1 == len(rows) else self.take(rows)

    def take(self, rows: np.ndarray) -> Self:
        present = None if self.present is None else self.present[rows]
        if self.shape is not None and not self.is_text:
            return self.uniform(self.dense().take(rows, axis=0).reshape(-1), len(rows), self.shape, present)
        if self.shape == ():
            return self.uniform(self.values.take(as_arrow(rows)), len(rows), (), present)
        if self.is_text:
            lists = pa.LargeListArray.from_arrays(as_arrow(self.offsets), self.values)
            values = lists.take(as_arrow(rows)).values
        else:
            values = take_runs(self.values, self.offsets, rows)
        return replace(self, values=values, shapes=self.shapes[rows], present=present)

    def sample(self, row: int, dtype: str) -> Any:
        """Return one sample as a NumPy value. Text of dtype "string" is decoded to str."""
        values = self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        if self.is_text:
            items = values.to_pylist()
            values = np.array([item.decode() for item in items] if dtype == "string" else items, object)
        return values.reshape(self.shapes[row])[()]


def batches(
    items: Iterable[_Item], size_of: Callable[[_Item], int], full_size: int, most: int = 4096
) -> Iterator[list[_Item]]:
    """Group items into lists, each ending once it has `most` items or their sizes reach `full_size`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= full_size or len(batch) >= most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def distinct(*arrays: np.ndarray) -> np.ndarray:
    """Do as `np.unique` does for the numbers of all arrays, but without importing the slow `numpy.ma`."""
    values = np.sort(np.concatenate(arrays))
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def binary_array(data: np.ndarray, offsets: np.ndarray) -> Any:
    """Return a pyarrow view of bytes, cut at the given offsets."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def text_array(texts: Sequence[str | bytes]) -> Any:
    """Make a large_binary array. A few texts are joined here, since `pa.array` would import pandas."""
    if len(texts) > _FEW_TEXTS:
        return pa.array(texts, pa.large_binary())
    encoded = [text.encode() if isinstance(text, str) else text for text in texts]
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64))
    return binary_array(np.frombuffer(b"".join(encoded), np.uint8), offsets)


def take_runs(values: np.ndarray, offsets: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Cut numbers at the offsets, and join the chosen runs. Each is copied whole."""
    sizes = offsets[runs + 1] - offsets[runs]
    bounds = offsets_of(sizes)
    taken = np.empty(bounds[-1], values.dtype)
    copy_runs(taken, bounds[:-1], values, offsets[runs], sizes)
    return taken


def copy_runs(target: np.ndarray, to: np.ndarray, source: np.ndarray, starts: np.ndarray, sizes: Any) -> None:
    """Do `target[to : to + size] = source[start : start + size]` for each run."""
    runs = np.empty((len(to), 3), np.int64)
    runs[:, 0], runs[:, 1], runs[:, 2] = to, starts, sizes
    if kernel.native and not target.dtype.hasobject:
        data = np.ascontiguousarray(source, target.dtype).view(np.uint8)
        kernel.native.copy_runs(target.view(np.uint8), data, runs * target.itemsize)
    else:
        bounds = offsets_of(sizes := runs[:, 2])
        ramp = np.arange(bounds[-1]) - np.repeat(bounds[:-1], sizes)
        target[np.repeat(to, sizes) + ramp] = source[np.repeat(starts, sizes) + ramp]


def as_arrow(values: np.ndarray) -> Any:
    """Do as `pa.array` does for numbers and booleans, but without importing pandas, which is slow."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def as_numpy(array: Any) -> np.ndarray:
    """Do as `to_numpy` does for numbers and booleans, likewise. A null gives an arbitrary value."""
    data, start = array.buffers()[1] or b"", array.offset
    if pa.types.is_boolean(array.type):
        octets = np.frombuffer(data, np.uint8)[start // 8 :]
        return np.unpackbits(octets, count=start % 8 + len(array), bitorder="little")[start % 8 :].view(bool)
    return np.frombuffer(data, _NUMPY_DTYPES[array.type], start + len(array))[start:]


@lru_cache(maxsize=256)  # NumPy works a name out anew each time.
def dtype_name(dtype: np.dtype) -> str:
    """Return the name that a schema gives to a NumPy dtype."""
    return {"U": "string", "T": "string", "S": "bytes"}.get(dtype.kind, dtype.name)


@lru_cache(maxsize=1024)
def _repeated(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Return a read-only array with `count` rows of `shape`, which takes no memory."""
    return np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))


def _flatten(array: np.ndarray) -> Any:
    if array.dtype.kind in "OSUT":
        # By way of Python objects, since pyarrow cuts fixed-width strings at their first NUL.
        return text_array(array.reshape(-1).tolist())
    return np.ascontiguousarray(
        array, None if array.dtype.isnative else array.dtype.newbyteorder("=")
    ).reshape(-1)
