"""Finds the arrays in what a pickle holds."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms import limits
from transforms.sources.api import UNNAMED, ArraySource, Field, ReadOptions
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import Annotated, MemorySource, key_text, rows_by_name
from transforms.sources.common.sparse import sparse_rows
from transforms.sources.common.streams import open_decompressed
from transforms.sources.pickle.numpy_objects import masked_array
from transforms.sources.pickle.pandas_objects import frame_arrays, is_frame
from transforms.sources.pickle.placeholders import Placeholder, attributes_of, origin_of
from transforms.sources.pickle.screen import Budget
from transforms.sources.pickle.size import check_size
from transforms.sources.pickle.unpickler import joined, load_all

_SHORT_LIST = 16  # No longer list is taken for the parts of a record, as in [images, labels].
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def open_source(path: str, options: ReadOptions) -> ArraySource:
    with open_decompressed(path) as stream:
        return object_source(stream, storage.stat(path).size, options)


def object_source(stream: BinaryIO, stored_bytes: int, options: ReadOptions) -> ArraySource:
    arrays, note = _load("", stream, stored_bytes, options)
    source = MemorySource(arrays)
    source.notices = [note] if note else []
    if source.fields and all(field.problem for field in source.fields.values()):
        name, field = next(iter(source.fields.items()))
        raise SourceError(f"nothing in it can be read. '{name}': {field.problem}")
    return source


def object_arrays(name: str, stream: BinaryIO, stored_bytes: int, options: ReadOptions) -> dict[str, Any]:
    """Load a stream's pickles as entries for MemorySource. Names start with `name`, which may be empty."""
    arrays, note = _load(name, stream, stored_bytes, options)
    return {path: Annotated(array, warning=note) for path, array in arrays.items()} if note else arrays


def _load(
    name: str, stream: BinaryIO, stored_bytes: int, options: ReadOptions
) -> tuple[dict[str, Any], str | None]:
    budget = Budget(sys.maxsize if options.trusted else stored_bytes)
    pickles = load_all(stream, budget, options.trusted)
    value, note = joined(pickles)
    check_size(value, budget)
    arrays: dict[str, Any] = {}
    for path, array in _arrays(value, name, budget):
        path = path or UNNAMED
        if path in arrays:
            array = unreadable("two things in the file go by this name. Rename one.")
        arrays[path] = array
        if len(arrays) > limits.FEATURES:
            raise SourceError(
                f"it holds more than {limits.FEATURES:,} arrays. If each is a sample, list them."
            )
    if note and not isinstance(pickles[0], list):
        arrays |= _as_batches(arrays)
    elif _may_be_pair(value) and isinstance(arrays.get(own := name or UNNAMED), list):
        first, second = _below(name, "0"), _below(name, "1")
        ambiguity = (
            "it is a list of two arrays with equally many rows. If they are an input and its target, write "
            f'`features: {{x: {{from: "{first}"}}, y: {{from: "{second}"}}}}`. If they are two samples, '
            f"write `{_keeping_items(own, value)}`."
        )
        arrays[own] = Annotated(arrays[own], ambiguity=ambiguity)
    return arrays, note


def _may_be_pair(value: Any) -> bool:
    if not isinstance(value, list) or len(value) != 2:
        return False
    are_arrays = all(isinstance(item, np.ndarray) and item.ndim for item in value)
    return are_arrays and len(value[0]) == len(value[1])


def _as_batches(arrays: dict[str, Any]) -> dict[str, Any]:
    """Offer a second reading of pickles in a row, if each may be a batch of samples and not one sample."""
    items = {name: rows for name, rows in arrays.items() if isinstance(rows, list)}
    flat = [item for rows in items.values() for item in rows]
    if not flat or not all(isinstance(item, np.ndarray) and item.ndim for item in flat):
        return {}
    if (
        len({tuple(map(len, rows)) for rows in items.values()}) > 1
        or any(len({(item.dtype, item.shape[1:]) for item in rows}) > 1 for rows in items.values())
        or (len(items) == 1 and flat[0].ndim == 1)
    ):
        return {}
    readings: dict[str, Any] = {}
    for name, rows in items.items():
        ambiguity = (
            f"the file holds {len(rows)} pickles in a row. If each is a batch of samples, write "
            f"`features: {{{name}: {{from: {name}/rows}}, ...}}`. If each is one sample, write "
            f"`{_keeping_items(name, rows)}`."
        )
        readings[name] = Annotated(rows, ambiguity=ambiguity)
        readings[f"{name}/rows"] = Annotated(np.concatenate(rows), hidden=True)
    return readings


def _keeping_items(name: str, items: list[np.ndarray]) -> str:
    return f"features: {{{name}: {{shape: [{', '.join(['null'] * items[0].ndim)}]}}, ...}}"


def _arrays(value: Any, name: str, budget: Budget) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = value.tolist()
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _arrays(item, _below(name, key_text(key)), budget)
    elif isinstance(value, list | tuple) and _is_record(value):
        yield from _arrays(dict(enumerate(value)), name, budget)
    elif isinstance(value, list | tuple | range):
        yield from _rows(list(value), name, budget)
    elif isinstance(value, np.ndarray) and value.dtype.names and not name:
        for member in value.dtype.names:
            yield member, value[member]
    else:
        try:
            yield from list(_foreign(value, name, budget))
        except SourceError as error:
            yield name, replace(unreadable(str(error)), hidden=not is_frame(value))


def _rows(rows: list[Any], name: str, budget: Budget) -> Iterator[tuple[str, Any]]:
    def as_dicts(values: list[Any], depth: int) -> list[Any]:
        first = next((value for value in values if value is not None), None)
        # Below a sample's top, a list is one feature however its items differ.
        sequences = (tuple,) if depth else (tuple, list)
        if isinstance(first, sequences) and _is_record(first):
            return [dict(enumerate(value)) if isinstance(value, sequences) else value for value in values]
        if is_frame(first):
            return [_frame_in_sample(value, budget) if is_frame(value) else value for value in values]
        return values

    for path, values in rows_by_name(rows, as_dicts).items():
        yield _below(name, path), values
    if len(rows) <= _SHORT_LIST and all(isinstance(row, np.ndarray) and not row.dtype.names for row in rows):
        # [x, y] of one type looks like two samples, so the recipe may name them as arrays instead.
        yield from ((_below(name, str(i)), Annotated(row, hidden=True)) for i, row in enumerate(rows))


def _frame_in_sample(frame: Any, budget: Budget) -> dict[Any, Any]:
    if isinstance(frame, Placeholder):
        arrays, unnamed = _frame(frame, budget)
        return {column: array for column, array in arrays.items() if column not in unnamed}
    if frame.ndim == 1:
        frame = frame.to_frame(UNNAMED if frame.name is None else frame.name)
    return {column: np.asarray(values) for column, values in frame.items()}


def _is_record(items: list[Any] | tuple[Any, ...]) -> bool:
    """Tell whether these are the parts of one thing, as in (image, label), and not things of one kind."""
    if not 1 < len(items) <= _SHORT_LIST:
        return False
    # An empty row has whatever dtype NumPy gave it.
    kinds = {_kind(item) for item in items if item is not None and getattr(item, "size", None) != 0}
    return len(kinds) > 1 or (isinstance(items, tuple) and not kinds <= {"number", "text"})


def _kind(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return "text array" if value.dtype.kind in "SU" else value.dtype.newbyteorder("="), value.ndim
    if isinstance(value, _NUMBERS):
        return "number"
    if isinstance(value, str | bytes):
        return "text"
    return dict if isinstance(value, dict) else type(value)


def _foreign(value: Any, name: str, budget: Budget) -> Iterator[tuple[str, Any]]:
    """Yield the arrays of another library's object, be it a placeholder or, if trusted, the real one."""
    package, kind = origin_of(value)
    if not package:
        package, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if is_frame(value):
        arrays, unnamed = _frame(value, budget)
        for column, array in arrays.items():
            whole = kind == "Series" and name and column == next(iter(arrays))
            hidden = column in unnamed or (kind == "Series" and bool(name) and not whole)
            yield name if whole else _below(name, column), Annotated(array, hidden=hidden)
    elif package == "scipy" and kind.endswith(("_matrix", "_array")) and not isinstance(value, type):
        state = value.state if isinstance(value, Placeholder) else vars(value)
        yield name, sparse_rows(kind[:3], attributes_of(state) if isinstance(state, dict) else {})
    elif (package, kind) == ("numpy", "_mareconstruct") and isinstance(value, Placeholder):
        yield name, masked_array(value.state)
    elif isinstance(value, np.ndarray):
        yield name, value
    else:
        single = np.empty((), object)
        single[()] = value
        yield name, single


def _frame(value: Any, budget: Budget) -> tuple[dict[str, Any], list[str]]:
    if not isinstance(value, Placeholder):  # A real one, from a trusted file.
        from transforms.sources.pickle.trusted_frames import frame_columns

        if value.ndim == 1:
            value = value.to_frame(UNNAMED if value.name is None else value.name)
        return frame_columns(value), []
    arrays, unnamed = frame_arrays(value)
    for array in arrays.values():
        if not isinstance(array, Field):
            budget.spend(array.nbytes)
            check_size(np.asarray(array), budget)
    return arrays, unnamed


def _below(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer and inner else outer or inner
