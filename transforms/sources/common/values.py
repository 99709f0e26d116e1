"""Turns Python values and lists of arrays into columns, with nothing rounded on the way."""

import datetime
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column, dtype_name
from transforms import limits
from transforms.sources.common.members import field_of

_EXACT_IN_FLOAT64 = 2**53
_TEXT = frozenset({str, np.str_})
_BYTES = frozenset({bytes, np.bytes_, bytearray})
_PLAIN = (bool, int, float, complex, str, bytes, bytearray, np.generic, np.ndarray, list, tuple, range)
_TIMES = {
    datetime.date: "datetime64[D]",
    datetime.datetime: "datetime64[us]",
    datetime.timedelta: "timedelta64[us]",
}


def column_of(values: Sequence[Any]) -> tuple[Column, str]:
    """Make a sample of each value, and find their dtype. None is a missing value."""
    try:
        column, dtype = _column_of(values)
    except (UnicodeError, SystemError) as error:  # SystemError: NumPy met a code point past Unicode.
        raise SourceError("it holds text that is not valid Unicode. Save it as bytes.") from error
    if not column.is_text and (problem := field_of(column.values.dtype, ()).problem):
        raise SourceError(problem)
    return column, dtype


def _column_of(values: Sequence[Any]) -> tuple[Column, str]:
    present = np.array([value is not None for value in values], bool)
    given = [value for value in values if value is not None]
    if not given:
        return Column.of(np.zeros(len(values)), present), "float64"
    mask = None if present.all() else present
    kinds = set(map(type, given))
    if kinds <= _TEXT or kinds <= _BYTES:
        text = pa.array(values, pa.large_binary()).fill_null(b"")
        return Column.uniform(text, len(values), (), mask), "string" if kinds & _TEXT else "bytes"
    if kinds <= {bool, int, float} or (len(kinds) == 1 and isinstance(given[0], np.number | np.bool_)):
        numbers = _numbers(given, kinds, "it")
        scalars = np.zeros(len(values), numbers.dtype)
        scalars[present] = numbers
        return Column.of(scalars, mask), numbers.dtype.name
    if mask is None and _are_alike(given):
        return Column.stack(given), given[0].dtype.name
    if mask is None and kinds <= {list, tuple} and (flat := _lists_of_numbers(given)):
        return flat, flat.values.dtype.name
    arrays = {row: _as_array(value, row) for row, value in enumerate(values) if value is not None}
    dtype, model = _common_form(arrays, values)
    # A missing row has the others' shape, so that the column stays regular, unless that takes much memory.
    roomy = model.nbytes * (len(values) - len(given)) <= limits.EXPANDED_BYTES // 16
    shape = model.shape if roomy else (0,) * model.ndim
    filler = np.zeros(shape, model.dtype) if model.dtype.kind != "O" else np.full(shape, "", object)
    rows = [_conform(arrays[row], model, row) if row in arrays else filler for row in range(len(values))]
    if model.dtype.kind in "SU":  # Else all would be padded to the longest.
        rows = [row.astype(object) for row in rows]
    return Column.stack(rows, mask), dtype


def _lists_of_numbers(rows: Sequence[Any]) -> Column | None:
    items = list(itertools.chain.from_iterable(rows))
    kinds = set(map(type, items))
    if not kinds or not kinds <= {bool, int, float}:
        return None
    return Column(_numbers(items, kinds, "it"), np.fromiter(map(len, rows), np.int64)[:, None])


def _are_alike(values: Sequence[Any]) -> bool:
    """Tell whether all are arrays of numbers with one dtype and rank."""
    kinds = set(map(type, values))
    if not all(
        issubclass(kind, np.ndarray) and not issubclass(kind, np.ma.MaskedArray | np.matrix) for kind in kinds
    ):
        return False
    return len({(value.dtype, value.ndim) for value in values}) == 1 and values[0].dtype.kind in "biufcmM"


def _common_form(arrays: dict[int, np.ndarray], values: Sequence[Any]) -> tuple[str, np.ndarray]:
    """Find the dtype of all rows, and a row that has it. Empty rows and Python's numbers have no say."""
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
            cast = (array if model.dtype.kind == "c" else array.real).astype(model.dtype)
        if np.array_equal(cast.astype(object), array.astype(object)) or _same_floats(cast, array):
            return cast
    raise SourceError(
        f"row {row} is {_dtype_of(array)} and another is {_dtype_of(model)}. Give them one type."
    )


def _dtype_of(array: np.ndarray) -> str:
    if array.dtype.kind != "O":
        return _dtype_name(array.dtype)
    return "bytes" if array.size and isinstance(array.flat[0], bytes | bytearray) else "string"


def _same_floats(cast: np.ndarray, array: np.ndarray) -> bool:
    return cast.dtype.kind == array.dtype.kind == "f" and np.array_equal(cast, array, equal_nan=True)


_dtype_name = functools.lru_cache(dtype_name)


def _as_array(value: Any, row: int) -> np.ndarray:
    """Convert a value to an array of numbers, or of str or bytes objects."""
    place = f"row {row}"
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise SourceError(f"{place} is partly masked. Fill it, and store the mask as an array of its own.")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV":
        return np.asarray(value)
    if type(value) in _TIMES and not getattr(value, "tzinfo", None):
        if isinstance(value, datetime.timedelta) and abs(value.days) > 10**8:
            raise SourceError(
                f"{place} is a duration too long to count in microseconds. Store it as a number."
            )
        return np.array(value, _TIMES[type(value)])
    if isinstance(value, bytearray):
        value = bytes(value)
    if not isinstance(value, _PLAIN) and not hasattr(value, "__array__"):
        raise _no_array(place, {value if isinstance(value, type) else type(value)})
    try:
        if not isinstance(value, _PLAIN):  # A tensor or a Series, from a loader or a trusted pickle.
            return _as_array(np.asarray(value), row)
        if isinstance(value, list | tuple) and value and _are_alike(value):
            return np.stack(value)
        objects = np.array(value, object)
        items = objects.reshape(-1).tolist()
        kinds = set(map(type, items))
        if items and (kinds <= _TEXT or kinds <= _BYTES):
            return objects
        if not all(issubclass(kind, _PLAIN) for kind in kinds) or kinds & (_TEXT | _BYTES):
            raise _no_array(place, kinds)
        if kinds & {list, tuple, np.ndarray} and not all(np.ndim(item) == 0 for item in items):
            raise ValueError
        return _numbers(items, kinds, place).reshape(objects.shape)
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise SourceError(f"{place} holds lists of unequal length. Pad them, or store them apart.") from None


def _numbers(items: list[Any], kinds: set[type], place: str) -> np.ndarray:
    array = np.array(items)
    if array.dtype.kind == "O" and kinds <= {int, float, bool}:
        raise SourceError(f"{place} holds an integer of more than 64 bits. Store it as text.")
    if array.dtype.kind not in "biufcmM" or array.ndim != 1:
        raise _no_array(place, kinds)
    if array.dtype.kind in "fc" and not kinds <= {float}:
        suspects = (items[position] for position in np.flatnonzero(abs(array) >= _EXACT_IN_FLOAT64))
        large = [n for n in suspects if isinstance(n, int | np.integer) and abs(int(n)) > _EXACT_IN_FLOAT64]
        if large and kinds == {int} and min(items) >= 0:
            return np.array(items, np.uint64)
        if large:
            raise SourceError(
                f"no one type holds both {large[0]} and the other numbers exactly. Store it as text."
            )
    return array


def _no_array(place: str, kinds: set[type]) -> SourceError:
    names = sorted(kind.__name__ for kind in kinds)
    # A placeholder for what a pickle names is called by its module and name.
    if foreign := [name for name in names if "." in name]:
        return SourceError(
            f"{place} needs {listed(foreign)}, and no code that a pickle names is run. Save plain arrays, "
            "or set `source.trusted` if you made the file yourself."
        )
    return SourceError(
        f"{place} holds {listed(names)}, which makes no array of numbers or of text. Save plain arrays, or "
        "read it with a function in `source.loader`."
    )
