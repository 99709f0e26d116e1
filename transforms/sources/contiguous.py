"""Reads contiguous arrays, which need no code of their format, from many files in one loop."""

import functools
import itertools
import threading
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ArraySource, Constant, ContiguousFields, Field, Slices
from transforms.sources.common.members import sliced_column
from transforms.sources.common.slices import read_slices

_NO_FIELDS: Mapping[str, Field] = {}
_TINY_BYTES, _MOST_HELD = 1 << 10, 8

# How a later stage gets a file's fields: where they lie, or else a function that opens a source of them.
Opener = ContiguousFields | Callable[[], ArraySource]
FileRows = tuple[ContiguousFields, int, int]  # A file, and the start and stop of some of its rows.
_Pieces = list[tuple[int, memoryview]]  # Offsets in one file, and the buffers to fill from there.


class ContiguousSource(ArraySource):
    """Reads the contiguous arrays and the constants of one file."""

    def __init__(self, file: ContiguousFields, fields: Mapping[str, Field] = _NO_FIELDS) -> None:
        self.fields, self._file = fields, file
        self._opened: RangedFile | None = None
        self._opening = threading.Lock()

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: self._read(name, slices) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(ContiguousSource, self._file, self.fields)

    def contiguous(self, names: list[str]) -> ContiguousFields:
        return self._file

    def locate(self, row: int) -> str:
        return "its one sample" if None in self._file.arrays.values() else super().locate(row)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _read(self, name: str, slices: Slices) -> Column:
        if (array := self._file.arrays.get(name)) is None:
            return read_together([(self._file, 0, 1)], [(name, True)])[0]
        with self._opening:
            self._opened = self._opened or storage.open_ranged(self._file.path)
        return sliced_column(
            name, read_slices(self._opened, array.offset, array.dtype, array.shape, slices), slices
        )


def reopen(opener: Opener) -> ArraySource:
    """Open a source again, from either form in which a reference holds it."""
    return ContiguousSource(opener) if isinstance(opener, ContiguousFields) else opener()


def holding_tiny_arrays(file: ContiguousFields, data: bytes) -> ContiguousFields:
    """Keep a few tiny arrays, such as labels, from a file's bytes. Counting then need not open it again."""
    held = {
        name: data[array.offset : array.offset + array.nbytes]
        for name, array in itertools.islice(file.arrays.items(), _MOST_HELD)
        if array and array.nbytes <= _TINY_BYTES
    }
    return ContiguousFields(*file[:4], held) if held else file


def read_together(
    parts: Sequence[FileRows], wanted: Sequence[tuple[str, bool]], sized: Container[str] = ()
) -> list[Column]:
    """Read rows of files that are alike, straight into one column for each wanted field.

    A field's name comes with a flag, which says that each row gets the whole of it. A field in `sized`
    that is a whole file is not read: it gets zeros of the file's size.
    """
    counts = [stop - start for _, start, stop in parts]
    by_path: dict[str, _Pieces] = {}  # The files of a batch may share a file in the cache.
    pieces = [by_path.setdefault(file.path, []) for file, _, _ in parts]
    columns = []
    for name, whole in wanted:
        if name in parts[0][0].constants:
            columns.append(constant_column([file.constants[name] for file, _, _ in parts]))
        elif parts[0][0].arrays[name] is None:
            columns.append(
                _whole_files([file.size for file, _, _ in parts], None if name in sized else pieces)
            )
        else:
            columns.append(_column_to_fill(name, whole, parts, counts, pieces))
    reads = [read for read in by_path.items() if read[1]]
    storage.map_requests(reads[0][0] if reads[1:] else "", lambda read: storage.gather(*read), reads)
    owners = np.repeat(np.arange(len(parts)), counts)
    return [column if len(column) == len(owners) else column.take(owners) for column in columns]


def constant_column(constants: Sequence[Constant]) -> Column:
    """Make a sample of each constant. They have one dtype."""
    dtype, blank = (object, "") if constants[0].dtype == "string" else (constants[0].dtype, 0)
    values = np.array([blank if each.value is None else each.value for each in constants], dtype)
    present = np.array([each.value is not None for each in constants])
    return Column.of(values, None if present.all() else present)


def _whole_files(sizes: list[int], pieces: list[_Pieces] | None) -> Column:
    """Make a column of bytes, with a sample for each file. Without `pieces` to add reads to, it is zeros."""
    data = _memory_for([(0, size) for size in sizes], pieces) if pieces else np.zeros(sum(sizes), np.uint8)
    return Column.uniform(binary_array(data, offsets_of(np.array(sizes))), len(sizes))


def _column_to_fill(
    name: str, whole: bool, parts: Sequence[FileRows], counts: list[int], pieces: list[_Pieces]
) -> Column:
    """Make a column on fresh memory, and add to `pieces` the reads that fill it."""
    arrays = [array for file, _, _ in parts if (array := file.arrays[name])]
    if whole:
        spans = [(array.offset, array.nbytes) for array in arrays]
        shapes, counts = [array.shape for array in arrays], [1] * len(parts)
    else:
        spans = [
            (array.offset + start * (row := array.nbytes // array.shape[0]), (stop - start) * row)
            for array, (_, start, stop) in zip(arrays, parts, strict=True)
        ]
        shapes = [array.shape[1:] for array in arrays]
    held = [file.held[name] for file, _, _ in parts if file.held and name in file.held]
    if len(held) == len(parts):
        cuts = zip(held, arrays, spans, strict=True)
        joined = bytearray().join([data[at - array.offset :][:size] for data, array, (at, size) in cuts])
        values = np.frombuffer(joined, arrays[0].dtype)
    else:
        values = _memory_for(spans, pieces).view(arrays[0].dtype)
    if len(set(shapes)) == 1:
        return Column.uniform(values, sum(counts), shapes[0])
    return Column(values, np.repeat(np.array(shapes, np.int64), counts, axis=0))


def _memory_for(spans: list[tuple[int, int]], pieces: list[_Pieces]) -> np.ndarray:
    """Make room for an offset and size of each file."""
    bounds = [0, *itertools.accumulate(size for _, size in spans)]
    data = np.empty(bounds[-1], np.uint8)
    view = data.data
    for own, (offset, size), start in zip(pieces, spans, bounds[:-1], strict=True):
        own.append((offset, view[start : start + size]))
    return data
