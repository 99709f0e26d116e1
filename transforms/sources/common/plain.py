"""Reads plain fields, which need no code of their format, from many files at once."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from shardwright.example.columns import Column, binary_array
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ArraySource, Constant, ContiguousFields, Slices
from transforms.sources.common.boxes import read_box
from transforms.sources.common.members import column_of_box

Rows = tuple[ContiguousFields, int, int]  # A file, and the start and stop of some of its rows.
_Pieces = list[tuple[int, memoryview]]  # Offsets in one file, and the buffers to fill from there.


class PlainSource(ArraySource):
    """Reads the plain fields of one file."""

    def __init__(self, file: ContiguousFields) -> None:
        self._file = file
        self._opened: RangedFile | None = None
        self._opening = threading.Lock()

    def read(self, dtypes: Mapping[str, str], box: Slices) -> dict[str, Column]:
        return {name: self._read(name, box) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(PlainSource, self._file)

    def locate(self, row: int) -> str:
        return "its one sample" if None in self._file.arrays.values() else super().locate(row)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _read(self, name: str, box: Slices) -> Column:
        if (place := self._file.arrays.get(name)) is None:
            return read_together([(self._file, 0, 1)], [(name, True)])[0]
        with self._opening:
            self._opened = self._opened or storage.open_ranged(self._file.path)
        return column_of_box(name, read_box(self._opened, place.offset, place.dtype, place.shape, box), box)


def reopen(opener: ContiguousFields | Callable[[], ArraySource]) -> ArraySource:
    return PlainSource(opener) if isinstance(opener, ContiguousFields) else opener()


def read_together(parts: Sequence[Rows], wanted: Sequence[tuple[str, bool]]) -> list[Column]:
    """Read rows of files that are alike, straight into one column for each wanted field.

    A field's name comes with a flag, which says that each row gets the whole of it.
    """
    counts = [stop - start for _, start, stop in parts]
    by_path: dict[str, _Pieces] = {}  # The files of a batch may share a spill.
    pieces = [by_path.setdefault(file.path, []) for file, _, _ in parts]
    columns = [
        constant_column([file.constants[name] for file, _, _ in parts])
        if name in parts[0][0].constants
        else _column_to_fill(name, whole, parts, counts, pieces)
        for name, whole in wanted
    ]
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


def equal_around(data: bytes, arrays: Iterable[tuple[int, int]]) -> Callable[[bytes], bool]:
    """Make a test for files that equal `data` outside these arrays, each given by its start and stop."""
    size, position, others = len(data), 0, []
    for start, stop in sorted({*arrays, (size, size)}):
        if position < min(start, size):
            others.append((data[position:start], position))
        position = max(position, stop)
    return lambda other: len(other) == size and all(itertools.starmap(other.startswith, others))


def _column_to_fill(
    name: str, whole: bool, parts: Sequence[Rows], counts: list[int], pieces: list[_Pieces]
) -> Column:
    """Make a column on fresh memory, and add to `pieces` the reads that fill it."""
    places = [place for file, _, _ in parts if (place := file.arrays[name])]
    if not places:
        data, bounds = _memory_for([(0, file.size) for file, _, _ in parts], pieces)
        return Column.uniform(binary_array(data, np.array(bounds)), len(parts))
    if whole:
        spans = [(place.offset, place.nbytes) for place in places]
        shapes, counts = [place.shape for place in places], [1] * len(parts)
    else:
        spans = [
            (place.offset + start * (row := place.nbytes // place.shape[0]), (stop - start) * row)
            for place, (_, start, stop) in zip(places, parts, strict=True)
        ]
        shapes = [place.shape[1:] for place in places]
    values = _memory_for(spans, pieces)[0].view(places[0].dtype)
    if len(set(shapes)) == 1:
        return Column.uniform(values, sum(counts), shapes[0])
    return Column(values, np.repeat(np.array(shapes, np.int64), counts, axis=0))


def _memory_for(spans: list[tuple[int, int]], pieces: list[_Pieces]) -> tuple[np.ndarray, list[int]]:
    """Make room for an offset and size of each file. Returns it with the bounds of their shares."""
    bounds = [0, *itertools.accumulate(size for _, size in spans)]
    data = np.empty(bounds[-1], np.uint8)
    view = data.data
    for own, (offset, size), start in zip(pieces, spans, bounds[:-1], strict=True):
        own.append((offset, view[start : start + size]))
    return data, bounds
