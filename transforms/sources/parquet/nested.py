"""Splits lists that make no array into several that do: their values, their lengths and a mask of nulls."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.example.columns import offsets_of
from transforms.sources.common.arrow_columns import dtype_of, element_type, is_list, list_lengths

ArrayStep = Callable[[Any], Any]


def depth_of(kind: Any) -> int:
    return 1 + depth_of(kind.value_type) if is_list(kind) else 0


def lengths_names(name: str, kind: Any) -> list[str]:
    """Name the fields that hold the lengths of the inner lists, the outermost first."""
    depth = depth_of(kind)
    return [f"{name}/lengths"] if depth == 2 else [f"{name}/lengths_{level}" for level in range(1, depth)]


def can_be_masked(kind: Any) -> bool:
    """Return True if these are lists whose elements have no NaN to stand for a null."""
    return is_list(kind) and not pa.types.is_floating(element_type(kind)[0])


def flattened(array: Any) -> Any:
    """Put all of a row's elements in one list."""
    return _at_level(array, depth_of(array.type), lambda values: values)


def lengths_at(level: int) -> ArrayStep:
    """Return a step that lists the lengths of a row's lists at one level. A null list has -1."""
    return functools.partial(_at_level, level=level, step=_lengths_or_null)


def presence(array: Any) -> Any:
    return _each_element(array, pc.is_valid)


def filled(array: Any) -> Any:
    """Put zero or empty text for each null element."""
    return _each_element(array, _without_nulls)


def _at_level(array: Any, level: int, step: ArrayStep) -> Any:
    bounds, inner = np.arange(len(array) + 1), array
    for _ in range(level):
        bounds, inner = offsets_of(list_lengths(inner))[bounds], inner.flatten()
    return _lists(bounds, step(inner), array)


def _each_element(array: Any, step: ArrayStep) -> Any:
    if not is_list(array.type):
        return step(array)
    return _lists(offsets_of(list_lengths(array)), _each_element(array.flatten(), step), array)


def _lists(bounds: np.ndarray, values: Any, like: Any) -> Any:
    return pa.LargeListArray.from_arrays(bounds, values, mask=like.is_null() if like.null_count else None)


def _lengths_or_null(lists: Any) -> Any:
    return pc.list_value_length(lists).cast(pa.int64()).fill_null(-1)


def _without_nulls(values: Any) -> Any:
    kind = values.type
    if not values.null_count or isinstance(kind, pa.FixedShapeTensorType):
        return values
    if pa.types.is_null(kind):
        return pa.array(np.zeros(len(values)))
    if dtype_of(kind) in ("string", "bytes") and not pa.types.is_decimal(kind):
        return values.cast(pa.large_string() if dtype_of(kind) == "string" else pa.large_binary()).fill_null(
            ""
        )
    zero = pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(32))])
    return values.fill_null(zero[0])
