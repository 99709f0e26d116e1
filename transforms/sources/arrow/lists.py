"""Splits lists that make no array into several that do: their values, their lengths and a mask of nulls."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.example.columns import offsets_of
from transforms.sources.common.arrow_columns import dtype_of, element_type, is_list, list_lengths


def split_lists(name: str, array: Any, wanted_names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield a column; before it, the lengths of its inner lists and its mask of nulls, if they are named."""
    if is_list(array.type):
        lengths = lengths_names(name, array.type)
        if any(other in wanted_names for other in lengths):
            for level, other in enumerate(lengths, 1):
                yield other, _at_level(array, level, _lengths_or_null)
            array = flattened(array)
        # Among floats a null is NaN.
        if f"{name}/present" in wanted_names and not pa.types.is_floating(element_type(array.type)[0]):
            yield f"{name}/present", presence(array)
            array = _each_element(array, _without_nulls)
    yield name, array


def lengths_names(name: str, kind: Any) -> list[str]:
    """Name the fields that hold the lengths of the inner lists, the outermost first."""
    depth = _depth(kind)
    return [f"{name}/lengths"] if depth == 2 else [f"{name}/lengths_{level}" for level in range(1, depth)]


def flattened(array: Any) -> Any:
    """Put all of a row's elements in one list."""
    return _at_level(array, _depth(array.type), lambda values: values)


def presence(array: Any) -> Any:
    """Replace each element by whether it is not null."""
    return _each_element(array, pc.is_valid)


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if is_list(kind) else 0


def _at_level(array: Any, level: int, step: Callable[[Any], Any]) -> Any:
    bounds, inner = np.arange(len(array) + 1), array
    for _ in range(level):
        bounds, inner = offsets_of(list_lengths(inner))[bounds], inner.flatten()
    return _lists(bounds, step(inner), array)


def _each_element(array: Any, step: Callable[[Any], Any]) -> Any:
    if not is_list(array.type):
        return step(array)
    return _lists(offsets_of(list_lengths(array)), _each_element(array.flatten(), step), array)


def _lists(bounds: np.ndarray, values: Any, like: Any) -> Any:
    return pa.LargeListArray.from_arrays(bounds, values, mask=like.is_null() if like.null_count else None)


def _lengths_or_null(lists: Any) -> Any:
    return pc.list_value_length(lists).cast(pa.int64()).fill_null(-1)


def _without_nulls(values: Any) -> Any:
    """Put zero or empty text for each null."""
    kind = values.type
    if not values.null_count or isinstance(kind, pa.FixedShapeTensorType):
        return values
    if pa.types.is_null(kind):
        return pa.array(np.zeros(len(values)))
    text = {"string": pa.large_string(), "bytes": pa.large_binary()}.get(dtype_of(kind))
    if text and not pa.types.is_decimal(kind):
        return values.cast(text).fill_null("")
    return values.fill_null(pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(32))])[0])
