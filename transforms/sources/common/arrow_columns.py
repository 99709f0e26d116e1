"""Turns Arrow arrays into Columns, for Parquet, CSV and pandas."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from shardwright.errors import SourceError
from shardwright.example.columns import Column, as_arrow, as_numpy, offsets_of
from shardwright.example.schema import Shape
from transforms.limits import NESTING

_FLOAT64_DIGITS, _INT64_DIGITS = 15, 18


def leaves(name: str, array: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield arrays of values or lists. The members of structs, also inside lists, are `outer/inner`."""
    kind = array.type
    if depth > NESTING:
        raise SourceError(f"'{name[:80]}' is nested more than {NESTING} deep. Flatten it.")
    if isinstance(kind, pa.FixedShapeTensorType):
        yield name, array
    elif isinstance(kind, pa.BaseExtensionType):
        yield from leaves(name, array.storage, depth + 1)
    elif types.is_dictionary(kind):
        yield from leaves(name, array.dictionary_decode(), depth + 1)
    elif types.is_struct(kind):
        for member, values in zip(kind, array.flatten(), strict=True):
            yield from leaves(f"{name}/{member.name}", values, depth + 1)
    elif types.is_map(kind):
        yield from leaves(name, array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), depth)
    elif is_list(kind):
        for leaf, values in leaves(name, array.flatten(), depth + 1):
            if values.type == kind.value_type and leaf == name:
                yield leaf, array
            else:
                nulls = array.is_null() if array.null_count else None
                offsets = as_arrow(offsets_of(list_lengths(array)))
                yield leaf, pa.LargeListArray.from_arrays(offsets, values, mask=nulls)
    else:
        yield name, array


def element_type(kind: Any) -> tuple[Any, Shape]:
    """Return the type inside all lists, and the shape that the type alone prescribes."""
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation and list(kind.permutation) != sorted(kind.permutation):
            raise SourceError("its tensors are stored with permuted axes. Save them in C order.")
        return kind.value_type, tuple(kind.shape)
    if not is_list(kind):
        return kind, ()
    element, shape = element_type(kind.value_type)
    return element, (kind.list_size if types.is_fixed_size_list(kind) else None, *shape)


@functools.lru_cache(256)
def dtype_of(kind: Any) -> str:
    """Return the dtype that holds every value of an element type exactly."""
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return "string"
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return "bytes"
    if types.is_decimal(kind):
        if kind.scale == 0 and kind.precision <= _INT64_DIGITS:
            return "int64"
        return "float64" if kind.precision <= _FLOAT64_DIGITS else "string"
    if types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    if types.is_date(kind):
        return "datetime64[D]" if types.is_date32(kind) else "datetime64[ms]"
    if types.is_duration(kind) or types.is_time(kind):
        return f"timedelta64[{kind.unit}]"
    if types.is_null(kind):
        return "float64"
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        return as_numpy(pa.nulls(0, kind)).dtype.name
    raise SourceError(f"its type, {kind}, has no counterpart in a record. Store it as numbers or text.")


def column_from_arrow(array: Any, shape: Shape | None = None, first_row: int = 0) -> Column:
    """Make a sample of each row of a leaf. `shape` is a sample's, if more is known than the type says."""
    element, prescribed = element_type(array.type)
    present = as_numpy(array.is_valid()) if array.null_count else None
    if not prescribed:
        return Column.uniform(_values(array), len(array), (), present)
    rows = np.arange(len(array)) if present is None else np.flatnonzero(present)
    given = array if present is None else array.drop_null()
    elements, shapes = _unnest(given, shape or prescribed, rows + first_row)
    if elements.null_count and not types.is_floating(element):
        position = int(as_numpy(elements.is_null()).argmax())
        row = first_row + rows[np.searchsorted(offsets_of(shapes.prod(axis=1)), position, "right") - 1]
        raise SourceError(f"row {row} has a null inside its list. Fill it, or store the list as floats.")
    column = Column(_values(elements, np.nan), shapes)
    if present is None:
        return column
    blank = tuple(size or 0 for size in shape or prescribed)
    placeholder = Column.uniform(_values(pa.nulls(math.prod(blank), element)), 1, blank)
    picks = np.where(present, np.cumsum(present) - 1, len(column))
    spread = Column.concatenate([column, placeholder]).take(picks)
    return Column(spread.values, spread.shapes, present)


def _unnest(array: Any, shape: Shape, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the elements of rows that are not null, and each row's shape."""
    shapes = np.zeros((len(array), len(shape)), np.int64)
    owners = np.arange(len(array))
    for axis, size in enumerate(shape):
        if array.null_count:
            row = rows[owners[as_numpy(array.is_null()).argmax()]]
            raise SourceError(f"row {row} has a null among its lists. Fill it.")
        if isinstance(array.type, pa.FixedShapeTensorType):
            shapes[:, axis:] = array.type.shape
            return array.storage.flatten(), shapes
        lengths = list_lengths(array)
        shapes[:, axis] = size or 0  # For a row with no list at this depth.
        shapes[owners, axis] = lengths
        if (uneven := shapes[owners, axis] != lengths).any():
            row = rows[owners[uneven.argmax()]]
            raise SourceError(f"row {row} holds lists of unequal length. Pad them, or store them apart.")
        array = array.flatten()
        if axis + 1 < len(shape):
            owners = np.repeat(owners, lengths)
    return array, shapes


def _values(array: Any, null_float: float = 0.0) -> Any:
    kind, dtype = array.type, dtype_of(array.type)
    if types.is_decimal(kind):  # By way of text, since the direct cast to a float is not correctly rounded.
        array = array.cast(pa.large_string()) if dtype != "int64" else array
        array = array if dtype == "string" else array.cast(dtype)
    if dtype in ("string", "bytes"):
        text = array.cast(pa.large_binary())
        return text.fill_null(b"") if text.null_count else text
    if types.is_null(kind):
        return np.zeros(len(array))
    if types.is_temporal(kind):
        counts = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return _values(counts).astype(np.int64, copy=False).view(dtype)
    if not array.null_count:
        return as_numpy(array)
    values = as_numpy(array)
    blank = values.dtype.type(null_float if types.is_floating(array.type) else 0)
    return np.where(as_numpy(array.is_valid()), values, blank)


def is_list(kind: Any) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def list_lengths(array: Any) -> np.ndarray:
    return np.asarray(_values(pc.list_value_length(array)))
