"""Serves arrays and Python values that are already in memory as a source."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES, Shape
from transforms import limits
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.common.members import field_of, sliced_column, unreadable
from transforms.sources.common.slices import within
from transforms.sources.common.sparse import SparseRows
from transforms.sources.common.values import column_of

# A file of one sample up to this size is decoded again where it is needed, which takes no room in the cache.
DECODED_AGAIN_BYTES = 4 << 20

_AsDicts = Callable[[list[Any], int], list[Any]]


@dataclass(frozen=True)
class Annotated:
    """Marks an entry of a MemorySource as hidden, or gives it a warning or an ambiguity."""

    array: Any
    hidden: bool = False
    warning: str | None = None
    ambiguity: str | None = None  # The feature's `shape` settles it.


class MemorySource(ArraySource):
    """Serves arrays, lists of rows, Columns and SparseRows from memory. Each may be Annotated.

    A Field stands for something that cannot be read. A text Column is taken for UTF-8.
    """

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.fields: dict[str, Field] = {}
        self._data: dict[str, np.ndarray | Column | SparseRows] = {}
        for name, array in arrays.items():
            self.fields.update(self._add(name, array))
        self.matrices = {name: data for name, data in self._data.items() if isinstance(data, SparseRows)}

    @classmethod
    def of_samples(cls, samples: Sequence[Mapping[Any, Any]]) -> Self:
        """Make a row of each dict. Nested dicts and record arrays give fields named `outer/inner`."""
        return cls(rows_by_name(samples) if len(samples) else {})

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: cut(self._data[name], slices, name) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource] | None:
        is_small = sum(field.nbytes for field in self.fields.values()) <= DECODED_AGAIN_BYTES
        return self.open_again if self.one_sample and is_small else None

    def _add(self, name: str, array: Any) -> Iterator[tuple[str, Field]]:
        if isinstance(array, Annotated):
            for inner, field in self._add(name, array.array):
                hidden, warning = field.hidden or array.hidden, field.warning or array.warning
                if array.ambiguity:
                    field = replace(field, ambiguity=array.ambiguity, settled_by="shape")
                yield inner, replace(field, hidden=hidden, warning=warning)
        elif isinstance(array, np.ndarray) and array.dtype.names:
            for member in array.dtype.names:
                yield from self._add(f"{name}/{member}", array[member])
        else:
            try:
                yield name, array if isinstance(array, Field) else self._store(name, array)
            except SourceError as error:
                shape = (len(array),) if isinstance(array, list) else array.shape[:1]
                yield name, replace(unreadable(str(error), shape), hidden=not shape)  # Else it may be rows.

    def _store(self, name: str, array: Any) -> Field:
        if isinstance(array, Column):
            return self._store_column(name, array, "string" if array.is_text else array.values.dtype.name)
        if isinstance(array, SparseRows):
            self._data[name] = array
            return field_of(array.values.dtype, array.shape)
        if isinstance(array, list):
            return replace(self._store_column(name, *column_of(array)), variable_shape=True)
        if array.dtype.kind == "O" and array.ndim:
            return self._store(name, array.tolist())
        if array.dtype.kind == "O":
            if array.item() is None:
                raise SourceError("it is None.")
            try:
                column, dtype = column_of([array.item()])
            except SourceError as error:
                raise SourceError(str(error).replace("row 0", "it", 1)) from error
            assert column.shape is not None
            if column.shape:
                return self._store_column(
                    name, Column.uniform(column.values, column.shape[0], column.shape[1:]), dtype
                )
            self._data[name] = column
            return Field(dtype, (), column.values.nbytes)
        field = field_of(array.dtype, array.shape)
        if np.ma.isMaskedArray(array) and np.ma.is_masked(array) and not field.problem:
            masked = np.ma.getmaskarray(array).reshape(len(array) if array.ndim else 1, -1)
            if not array.ndim or (masked.any(axis=1) != masked.all(axis=1)).any():
                raise SourceError("it is partly masked. Fill it, and store the mask as an array of its own.")
            values = sliced_column(name, np.asarray(array), (slice(0, len(array)),))
            return self._store_column(name, replace(values, present=~masked[:, 0]), field.dtype)
        self._data[name] = np.asarray(array)
        return field

    def _store_column(self, name: str, column: Column, dtype: str) -> Field:
        self._data[name] = column
        shape = (len(column), *shared_shape(column))
        return Field(dtype, shape, column.values.nbytes, optional=not column.presence.all())


def as_one_sample(source: ArraySource, name: str, field: Field, dtype: str) -> Column:
    """Read all rows of a field as a single sample."""
    shape = field.shape
    if not shape:
        return source.read({name: dtype}, ())[name]
    rows = source.read({name: dtype}, (slice(0, shape[0]),))[name]
    if rows.shape is None:
        raise SourceError(
            f"the rows of '{name}' differ in length, so they make no one array. Take them as rows."
        )
    if rows.present is not None and not rows.present.all():
        place = source.locate(int(rows.presence.argmin()))
        raise SourceError(f"{place}: '{name}' has no value, and an array cannot have a gap. Fill it in.")
    inner = rows.shape if len(rows) else tuple(length or 0 for length in shape[1:])
    return Column.uniform(rows.values, 1, (len(rows), *inner))


def absent_rows(field: Field, count: int) -> Column:
    """Make rows of a field that have no value."""
    shape = tuple(length or 0 for length in field.shape[1:])
    size = count * math.prod(shape)
    is_text = field.dtype in TEXT_DTYPES
    values = pa.array([b""] * size, pa.large_binary()) if is_text else np.zeros(size, field.dtype)
    return Column.uniform(values, count, shape, np.zeros(count, bool))


def shared_shape(column: Column) -> Shape:
    """Return the shape of the samples that are present, with None where they differ."""
    if column.shape is not None:
        return column.shape
    shapes = column.shapes[column.presence]
    return tuple(int(sizes[0]) if len(sizes) and (sizes == sizes[0]).all() else None for sizes in shapes.T)


def cut(data: np.ndarray | Column | SparseRows, slices: Slices, name: str = "an array") -> Column:
    """Return `data[slices]` as a column, with a sample for each row."""
    if isinstance(data, np.ndarray):
        return sliced_column(name, within(data, slices), slices)
    if isinstance(data, SparseRows):
        return Column.of(data.dense(slices))
    rows = data.slice(slices[0].start, slices[0].stop) if slices else data
    if len(slices) < 2:
        return rows
    assert rows.shape is not None
    inner = (slice(None), *slices[1:])
    if not rows.is_text:
        return Column.of(rows.dense()[inner], rows.present)
    picks = np.arange(len(rows.values)).reshape(len(rows), *rows.shape)[inner]
    return Column.uniform(rows.values.take(picks.reshape(-1)), len(rows), picks.shape[1:], rows.present)


def rows_by_name(
    samples: Sequence[Any], as_dicts: _AsDicts = lambda values, depth: values
) -> dict[str, list[Any]]:
    """Collect each name's value in each sample, None where it has none. A bare value has the name "".

    `as_dicts` gets the values of each name, and may turn further kinds of them into dicts.
    """
    rows: dict[str, list[Any]] = {}
    filled = 0
    for name, values in _leaves(list(samples), "", 0, as_dicts):
        if name in rows:
            values = [_either(name, *pair) for pair in zip(rows[name], values, strict=True)]
        rows[name] = values
        filled += sum(value is not None for value in values)
        if len(rows) * len(samples) > limits.EXPANDED_BYTES // 256 + limits.EXPANSION_RATIO * filled:
            raise SourceError(
                f"its samples share few of their {len(rows):,} or more keys. Give them the same."
            )
    return rows


def key_text(key: Any) -> str:
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


def _either(name: str, first: Any, second: Any) -> Any:
    if first is not None and second is not None:
        raise SourceError(f"two things in one sample go by the name '{name}'. Rename one.")
    return second if first is None else first


def _leaves(values: list[Any], name: str, depth: int, as_dicts: _AsDicts) -> Iterator[tuple[str, list[Any]]]:
    if depth > limits.NESTING:
        raise SourceError(f"'{name[:80]}' is nested more than {limits.NESTING} deep. Flatten it.")
    values = as_dicts(values, depth)
    kinds = set(map(type, values))
    if not any(issubclass(kind, Mapping | np.ndarray | np.void) for kind in kinds):
        yield name, values
        return
    members = values if kinds == {dict} else list(map(_members, values))
    plain = [value if inner is None else None for value, inner in zip(values, members, strict=True)]
    if any(value is not None for value in plain):
        yield name, plain
    for key in dict.fromkeys(itertools.chain.from_iterable(filter(None, members))):
        below = [inner.get(key) if inner else None for inner in members]
        yield from _leaves(below, f"{name}/{key_text(key)}" if name else key_text(key), depth + 1, as_dicts)


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, np.ndarray | np.void):
        return {name: value[name] for name in value.dtype.names} if value.dtype.names else None
    return value if isinstance(value, Mapping) else None
