"""Holds a table of `source.join` in memory, indexed by its key. Each worker reads it once."""

import functools
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from shardwright.errors import ShardwrightError, SourceError, did_you_mean, listed
from shardwright.example.columns import Column
from shardwright.format.manifest import Stamp
from shardwright.io import storage
from transforms.core.errors import SourceChanged
from transforms.core.files import current_stamp
from transforms.read.matching import split_fragment
from transforms.recipe.csv import CsvOptions
from transforms.sources.api import ArraySource, Field, ReadOptions
from transforms.sources.registry import open_source

Key = tuple[str, ...]  # The text of each key column.

_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0*)?")
_NO_ROWS = np.zeros(0, np.int64)
_opening = threading.Lock()


@dataclass(frozen=True)
class TableRef:
    """Names one version of a joined table, so that any worker can open it."""

    path: str
    keys: tuple[str, ...]
    stamp: Stamp
    csv: CsvOptions = field(hash=False)

    @classmethod
    def of(cls, path: str, keys: tuple[str, ...], csv: CsvOptions) -> "TableRef":
        try:
            return cls(path, keys, current_stamp(path), csv)
        except FileNotFoundError:
            raise ShardwrightError(f"source.join: there is no table {path}. Correct its path.") from None

    def open(self) -> "Table":
        with _opening:
            return _opened(self)


@functools.lru_cache(maxsize=8)
def _opened(ref: TableRef) -> "Table":
    if current_stamp(ref.path) != ref.stamp:
        raise SourceChanged(f"{ref.path}: it changed during the run. Run again once it is complete.")
    try:
        return Table(ref)
    except SourceError as error:  # It fails the run, since no source is at fault.
        raise ShardwrightError(f"{ref.path}, of source.join: {error}") from error


class Table:
    """A joined table. A column is read whole when it is first needed."""

    def __init__(self, ref: TableRef) -> None:
        path, group = split_fragment(ref.path)
        folders = (storage.parent(path),)
        options = ReadOptions(
            csv=ref.csv, group=group, key_names=ref.keys, by_rows=True, allowed_folders=folders
        )
        self.path, self._source = ref.path, open_source(path, None, options)
        every = self._source.fields
        for name in ref.keys:
            if name not in every or len(every[name].shape) != 1:
                known = listed(every)
                raise SourceError(f"it has no column '{name}'.{did_you_mean(name, every)} It has: {known}.")
        count = every[ref.keys[0]].shape[0] or 0
        self.fields = {name: each for name, each in every.items() if each.shape[:1] == (count,)}
        self._rows = (slice(0, count),)
        self._columns: dict[tuple[str, str], Column] = {}
        self._reading = threading.Lock()
        texts = [key_texts(self._source, name, every[name], self._rows) for name in ref.keys]
        self._index: dict[Key, int] = {}  # Numbers the keys. Rows without a whole key get -1.
        numbers = np.array(
            [
                self._index.setdefault(key, len(self._index)) if all(key) else -1
                for key in zip(*texts, strict=True)
            ]
        )
        self._order = np.argsort(numbers, kind="stable")
        self._starts = np.searchsorted(numbers[self._order], np.arange(len(self._index) + 1))

    def rows_of(self, key: Key) -> np.ndarray:
        """Return the rows that have a key. 007 finds 7 too, since spreadsheets drop the zeros."""
        number = self._index.get(key)
        number = self._by_number.get(as_numbers(key)) if number is None else number
        return _NO_ROWS if number is None else self._order[self._starts[number] : self._starts[number + 1]]

    @functools.cached_property
    def _by_number(self) -> dict[Key, int]:
        index = {as_numbers(key): number for key, number in self._index.items()}
        return index if len(index) == len(self._index) else {}  # Else the zeros tell keys apart.

    def example_keys(self) -> str:
        return listed((" and ".join(key) for key, _ in zip(self._index, range(3), strict=False)))

    def cells(self, name: str, dtype: str, matches: Sequence[np.ndarray], *, many: bool) -> Column:
        """Return a sample for each list of rows: its one cell or, with `many`, an array of all its cells."""
        rows = np.concatenate([_NO_ROWS, *matches])
        column = self._column(name, dtype)
        cells = column.take(rows)
        if not many:
            return cells
        is_odd = ~cells.presence | (cells.shapes != column.shapes[:1]).any(axis=1)
        if is_odd.any():
            raise SourceError(
                f"{self.path}, {self._source.locate(int(rows[is_odd.argmax()]))}: '{name}' is empty or "
                "differs in length from the first row, so they make no one array. Correct or omit it."
            )
        shapes = np.empty((len(matches), 1 + column.shapes.shape[1]), np.int64)
        shapes[:, 0], shapes[:, 1:] = list(map(len, matches)), column.shapes[0] if len(column) else 0
        return Column(cells.values, shapes)

    def _column(self, name: str, dtype: str) -> Column:
        with self._reading:
            if (name, dtype) not in self._columns:
                try:
                    self._columns[name, dtype] = self._source.read({name: dtype}, self._rows)[name]
                except SourceError as error:
                    raise ShardwrightError(f"{self.path}, of source.join: {error}") from error
            return self._columns[name, dtype]

    def digest(self, matches: Sequence[np.ndarray], start: str) -> str:
        """Hash the rows of some keys. Parsed cells count as text, since other rows decide their type."""
        state = xxhash.xxh3_128(repr((start, list(map(len, matches)))).encode())
        rows = np.concatenate([_NO_ROWS, *matches])
        for name, each in sorted(self.fields.items()) if len(rows) else ():
            if not (each.problem or each.hidden):
                cells = self._column(name, "string" if each.candidate_dtypes else each.dtype).take(rows)
                if cells.presence.any():  # So a new column is no change for the rows that leave it empty.
                    values = cells.text_buffers() if cells.is_text else [cells.values]
                    state.update(name.encode())
                    for array in (cells.presence, cells.shapes, *values):
                        state.update(array.tobytes())
        return state.hexdigest()


def key_texts(source: ArraySource, name: str, about: Field, rows: Sequence[slice]) -> list[str]:
    """Read a key column as text, so that 7 in one file finds "7" in another. A missing key is ""."""
    if about.problem:
        raise SourceError(f"'{name}': {about.problem}")
    dtype = "string" if about.candidate_dtypes else about.dtype
    column = source.read({name: dtype}, tuple(rows))[name]
    values = column.values.to_pylist() if column.is_text else column.values.tolist()
    return [
        "" if not present or value != value else os.fsdecode(value) if column.is_text else str(value)
        for value, present in zip(values, column.presence, strict=True)
    ]


def as_numbers(key: Key) -> Key:
    """Write each whole number in one way, without leading zeros or a fraction of 0."""
    return tuple(found[1] if (found := _WHOLE_NUMBER.fullmatch(text)) else text for text in key)
