"""Turns a column into the NumPy values that a user gets: one padded array, or a value for each sample."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright.example.columns import Column, copy_runs, offsets_of
from shardwright.example.schema import Feature

_ALIGNMENT = 64


def padded(column: Column, feature: Feature) -> np.ndarray:
    """Stack the samples, with zeros or empty text up to the largest length on each axis."""
    values = _elements(column, feature)
    if column.shape is not None:
        return values.reshape(len(column), *column.shape)
    largest = tuple(column.shapes.max(axis=0).tolist())
    if feature.is_text:
        result = np.full((len(column), *largest), "" if feature.dtype == "string" else b"", object)
    else:
        result = _aligned_zeros((len(column), *largest), values.dtype)
    # From the last axis that varies on, a sample's elements stay together, and are copied as one run.
    axis = int(np.flatnonzero((column.shapes != largest).any(axis=0))[-1])
    leading, trailing = column.shapes[:, :axis], column.shapes[:, axis:]
    places = np.flatnonzero(inside(largest[:axis], leading)) * math.prod(largest[axis:])
    sizes = np.repeat(trailing.prod(axis=1), leading.prod(axis=1))
    copy_runs(result.reshape(-1), places, values, offsets_of(sizes)[:-1], sizes)
    return result


def one_by_one(column: Column, feature: Feature) -> Sequence[Any]:
    """Return each sample's own value: an array, a NumPy scalar, str or bytes."""
    values = _elements(column, feature)
    if column.shape == ():
        return list(values)
    # Copies, so that a sample which is kept does not keep its whole block alive.
    bounds = zip(pairwise(column.offsets.tolist()), column.shapes.tolist(), strict=True)
    arrays = [values[start:end].reshape(shape) for (start, end), shape in bounds]
    return arrays if len(arrays) == 1 else [array.copy() for array in arrays]


def inside(shape: Sequence[int], lengths: np.ndarray) -> np.ndarray:
    """Return a mask of samples of one shape that is False beyond each one's `lengths` on the leading axes."""
    mask: Any = np.True_
    for axis in range(lengths.shape[1]):
        along = [len(lengths), *(length if other == axis else 1 for other, length in enumerate(shape))]
        within = (np.arange(shape[axis]) < lengths[:, axis, None]).reshape(along)
        mask = mask & within if axis else within
    return np.broadcast_to(mask, (len(lengths), *shape))


def spread(values: np.ndarray, column: Column) -> np.ndarray:
    """Repeat one value for each sample over that sample's elements in a column."""
    return values if column.shape == () else np.repeat(values, np.diff(column.offsets))


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros at an address that TensorFlow and JAX take without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def _elements(column: Column, feature: Feature) -> np.ndarray:
    if not column.is_text:
        return np.asarray(column.values)
    texts = column.values.cast("large_string") if feature.dtype == "string" else column.values
    return np.fromiter(texts.to_pylist(), object, len(texts))
