"""Arrays and Python values that are already in memory, as a source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardwright.columns import Column, dtype_name
from shardwright.errors import SourceError, listed
from shardwright.limits import NESTING
from shardwright.schema import Shape
from transforms.sources.base import Box, Field, Source

_EXACT_IN_FLOAT64 = 2**53


class MemorySource(Source):
    """A Field in `arrays` stands for something that cannot be read. A text Column is taken for UTF-8."""

    def __init__(self, arrays: Mapping[str, np.ndarray | Column | Field]) -> None:
        self.fields: dict[str, Field] = {}
        self._data: dict[str, np.ndarray | Column] = {}
        for name, array in arrays.items():
            self._add(name, array)

    @classmethod
    def of_samples(cls, samples: Sequence[Mapping[Any, Any]]) -> Self:
        """One row for each dict. Nested dicts and record arrays give fields named `outer/inner`."""
        values: dict[str, list[Any]] = {}
        for row, sample in enumerate(samples):
            for name, value in _leaves(sample, "", 0):
                if name not in values:
                    values[name] = [None] * len(samples)
                values[name][row] = value
        source = cls({})
        for name, rows in values.items():
            source._add_rows(name, rows)
        return source

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        return {name: cut(self._data[name], box) for name in dtypes}

    def opener(self) -> None:
        return None

    def _add(self, name: str, array: np.ndarray | Column | Field) -> None:
        if isinstance(array, Field):
            self.fields[name] = array
        elif isinstance(array, Column):
            self._add_column(name, array, "string" if array.is_text else array.values.dtype.name, False)
        elif array.dtype.names:
            for member in array.dtype.names:
                self._add(f"{name}/{member}", array[member])
        elif array.dtype.kind == "O" and array.ndim:
            self._add_rows(name, array.tolist())
        elif array.dtype.kind == "O":
            self._add_object(name, array.item())
        elif np.ma.is_masked(array):
            self._add_rows(name, [None if np.ma.getmaskarray(row).all() else row for row in array])
        else:
            self._data[name] = np.asarray(array)
            self.fields[name] = Field(dtype_name(array.dtype), array.shape, array.nbytes)

    def _add_object(self, name: str, value: Any) -> None:
        try:
            self._add(name, _as_array(value, 0) if not isinstance(value, bytes) else np.array(value))
        except SourceError as error:
            self.fields[name] = Field("bytes", (), 0, hidden=True, problem=str(error))

    def _add_rows(self, name: str, rows: Sequence[Any]) -> None:
        try:
            column, dtype = column_of(rows)
        except SourceError as error:
            self.fields[name] = Field("bytes", (len(rows),), 0, hidden=True, problem=str(error))
        else:
            self._add_column(name, column, dtype, True)

    def _add_column(self, name: str, column: Column, dtype: str, elastic: bool) -> None:
        self._data[name] = column
        self.fields[name] = Field(
            dtype,
            (len(column), *shared_shape(column)),
            column.values.nbytes,
            optional=not column.presence.all(),
            elastic=elastic,
        )


def shared_shape(column: Column) -> Shape:
    """The shape of the samples that are present, with None where they differ."""
    if column.shape is not None:
        return column.shape
    shapes = column.shapes[column.presence]
    return tuple(int(sizes[0]) if len(sizes) and (sizes == sizes[0]).all() else None for sizes in shapes.T)


def cut(data: np.ndarray | Column, box: Box) -> Column:
    if isinstance(data, np.ndarray):
        return Column.of(data[box] if box else data[None])
    rows = data.slice(box[0].start, box[0].stop) if box else data
    if len(box) < 2:
        return rows
    assert rows.shape is not None
    inner = (slice(None), *box[1:])
    if not rows.is_text:
        return Column.of(rows.dense()[inner], rows.present)
    picks = np.arange(len(rows.values)).reshape(len(rows), *rows.shape)[inner]
    return Column.uniform(rows.values.take(picks.reshape(-1)), len(rows), picks.shape[1:], rows.present)


def column_of(values: Sequence[Any]) -> tuple[Column, str]:
    """One sample from each value, and their dtype. None is a missing value."""
    present = np.array([value is not None for value in values], bool)
    given = [value for value in values if value is not None]
    if not given:
        return Column.of(np.zeros(len(values)), present), "float64"
    mask = None if present.all() else present
    kinds = set(map(type, given))
    if kinds <= {str, np.str_} or kinds <= {bytes, np.bytes_}:
        text = pa.array(values, pa.large_binary()).fill_null(b"")
        return Column.uniform(text, len(values), (), mask), "string" if kinds & {str, np.str_} else "bytes"
    if kinds <= {bool, int, float} or (len(kinds) == 1 and isinstance(given[0], np.number | np.bool_)):
        numbers = _as_array(given, 0)
        scalars = np.zeros(len(values), numbers.dtype)
        scalars[present] = numbers
        return Column.of(scalars, mask), numbers.dtype.name
    arrays = {row: _as_array(value, row) for row, value in enumerate(values) if value is not None}
    dtype, model = _common_form(arrays, values)
    filler = np.zeros(model.shape, model.dtype) if model.dtype.kind != "O" else np.full(model.shape, "")
    rows = [_conform(arrays[row], model, row) if row in arrays else filler for row in range(len(values))]
    return Column.stack(rows, mask), dtype


def _common_form(arrays: dict[int, np.ndarray], values: Sequence[Any]) -> tuple[str, np.ndarray]:
    """The dtype of all rows, and a row that has it. Empty rows and Python's own numbers have no say."""
    telling = {row: array for row, array in arrays.items() if array.size} or arrays
    typed = {row: array for row, array in telling.items() if hasattr(values[row], "dtype")}
    forms = {_dtype_of(array): row for row, array in reversed((typed or telling).items())}
    if not typed and set(forms) == {"int64", "float64"}:
        del forms["int64"]
    if len(forms) > 1:
        found = listed(f"{dtype} in row {row}" for dtype, row in forms.items())
        raise SourceError(f"its rows differ in type ({found}). Give them one type.")
    ((dtype, row),) = forms.items()
    return dtype, arrays[row]


def _conform(array: np.ndarray, model: np.ndarray, row: int) -> np.ndarray:
    if not array.size and array.ndim != model.ndim and model.ndim:
        return np.empty((0, *model.shape[1:]), model.dtype)
    if array.ndim != model.ndim:
        raise SourceError(f"row {row} has {array.ndim} axes and another has {model.ndim}. Make them equal.")
    if not array.size:
        return np.empty(array.shape, model.dtype)
    if array.dtype == model.dtype or _dtype_of(array) == _dtype_of(model):
        return array
    if {array.dtype.kind, model.dtype.kind} <= set("biufc"):
        with np.errstate(all="ignore"):
            cast = array.astype(model.dtype)
        if np.array_equal(cast.astype(object), array.astype(object)):
            return cast
    raise SourceError(
        f"row {row} is {_dtype_of(array)} and another is {_dtype_of(model)}. Give them one type."
    )


def _dtype_of(array: np.ndarray) -> str:
    if array.dtype.kind != "O":
        return dtype_name(array.dtype)
    return "bytes" if array.size and isinstance(array.flat[0], bytes) else "string"


def _as_array(value: Any, row: int) -> np.ndarray:
    """A value as an array of numbers, or of str or bytes objects, with nothing rounded on the way."""
    if np.ma.is_masked(value):
        raise SourceError(f"row {row} is partly masked. Fill it, and store the mask as an array of its own.")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV":
        return np.asarray(value)
    try:
        objects = np.array(value, object)
        items = objects.reshape(-1).tolist()
        kinds = set(map(type, items))
        if items and (kinds <= {str, np.str_} or kinds <= {bytes, np.bytes_}):
            return objects
        array = np.array(value.tolist() if isinstance(value, np.ndarray) else value)
    except (ValueError, TypeError, RecursionError):
        raise SourceError(
            f"row {row} holds lists of unequal length. Pad them, or store them apart."
        ) from None
    if array.dtype.kind not in "biufcmM":
        found = listed(sorted(kind.__name__ for kind in kinds))
        raise SourceError(f"row {row} holds {found}, which makes no array of numbers or of text.")
    large = [item for item in items if isinstance(item, int | np.integer) and abs(item) > _EXACT_IN_FLOAT64]
    if array.dtype.kind in "fc" and large:
        if kinds == {int} and min(items) >= 0:
            return np.array(value, np.uint64)
        raise SourceError(
            f"no one type holds both {large[0]} and the other numbers exactly. Store it as text."
        )
    return array


def _leaves(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > NESTING:
        raise SourceError(f"'{name[:80]}' is nested more than {NESTING} deep. Flatten it.")
    if isinstance(value, Mapping):
        members = list(value.items())
    elif isinstance(value, np.ndarray | np.void) and value.dtype.names:
        members = [(member, value[member]) for member in value.dtype.names]
    else:
        yield name, value
        return
    for key, member in members:
        text = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
        yield from _leaves(member, f"{name}/{text}" if name else text, depth + 1)
