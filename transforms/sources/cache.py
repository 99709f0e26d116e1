"""The cache: a decoded copy, in scratch, of a source that cannot be read in part.

A run thus decodes it only once, and any worker reads its own rows from the copy, which is an ArraySource.
Small files share one file in the cache, in which their fields are contiguous arrays.
"""

import bisect
import contextlib
import functools
import itertools
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column, binary_array, dtype_name
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.core.space import shortage
from transforms.sources.api import (
    ArraySource,
    ContiguousArray,
    ContiguousFields,
    Field,
    Slices,
    StreamSource,
    common_shape,
)
from transforms.sources.common.boxes import bytes_of, read_box
from transforms.sources.common.memory import MemorySource, absent_rows, cut

CHUNK_BYTES = 4 << 20
_SMALL_BYTES = 512 << 10  # Of one file, decoded. Past this, the copy costs more than opening it again.
_ROOM_TO_SPARE = 3  # Times the size of all copies: for them, for the shards and for a shuffle.


class _Chunk(NamedTuple):
    """Locates consecutive rows of one field: their presence, shapes, text offsets and values, as needed."""

    start: int
    stop: int
    offset: int
    dtype: str
    shape: tuple[int, ...] | None
    rank: int
    elements: int
    masked: bool


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0
        self._chunks: dict[str, list[_Chunk]] = {}
        self._digest = xxhash.xxh3_128()

    def add(self, name: str, start: int, column: Column, dtype: str) -> None:
        """Append rows of a field, in order. Those that are never added are absent."""
        masked = column.present is not None
        rank, elements = column.shapes.shape[1], len(column.values)
        chunk = _Chunk(start, start + len(column), self._size, dtype, column.shape, rank, elements, masked)
        self._chunks.setdefault(name, []).append(chunk)
        arrays = [column.presence] if masked else []
        if column.shape is None:
            arrays.append(column.shapes)
        arrays += reversed(column.text_buffers()) if column.is_text else [column.values]
        for array in arrays:
            data = bytes_of(np.ascontiguousarray(array)).data
            self._digest.update(data)
            self._size += self._file.write(data)

    def layout(self, fields: Mapping[str, Field]) -> "_Layout":
        return _Layout(dict(fields), self._chunks, self._digest.hexdigest())


@dataclass(frozen=True)
class _Layout:
    fields: dict[str, Field]
    chunks: dict[str, list[_Chunk]]
    digest: str


def cache_fields(source: ArraySource, names: Container[str], path: str | None) -> "CachedSource":
    """Copy the named fields of a source to `path`. Without one, the copy lasts only while it is open."""
    fields = {name: field for name, field in source.fields.items() if name in names}

    def fill(writer: _Writer) -> dict[str, Field]:
        for name, field in fields.items():
            if not field.shape:
                writer.add(name, 0, source.read({name: field.dtype}, ())[name], field.dtype)
                continue
            rows = field.shape[0] or 0
            step = max(1, CHUNK_BYTES * rows // max(1, field.nbytes))
            for start in range(0, rows, step):
                slices = (slice(start, min(start + step, rows)),)
                writer.add(name, start, source.read({name: field.dtype}, slices)[name], field.dtype)
        return fields

    return _cached(fill, path)


def cache_stream(stream: StreamSource, path: str | None) -> "CachedSource":
    """Copy a stream to `path`, and find its fields. Without one, the copy lasts only while it is open."""
    cached = _cached(functools.partial(_write_batches, stream), path)
    for name in ("one_sample", "guesses", "counters", "warnings", "notices", "linked"):
        setattr(cached, name, getattr(stream, name))
    return cached


def _cached(fill: Callable[[_Writer], Mapping[str, Field]], path: str | None) -> "CachedSource":
    if path is None:
        with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
            cached = _cached(fill, storage.join(folder, "cache"))
        cached.open_again = None
        return cached
    with storage.create(path, durable=False) as file:
        writer = _Writer(file)
        fields = fill(writer)
    return CachedSource(path, writer.layout(fields))


def _write_batches(stream: StreamSource, writer: _Writer) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    present: Counter[str] = Counter()
    rows = 0
    for batch in stream.batches():
        source = batch if isinstance(batch, ArraySource) else MemorySource(batch)
        lengths = {field.shape[:1] for field in source.fields.values() if field.shape or not field.problem}
        if len(lengths) > 1 or () in lengths:
            raise SourceError(f"from row {rows} on, its columns differ in length. Fetch it again.")
        count = (lengths.pop()[0] or 0) if lengths else 0
        for name, field in source.fields.items():
            if field.problem:
                problem = f"counting from sample {rows}, {field.problem}" if rows else field.problem
                fields[name] = replace(field, hidden=False, problem=problem)
                continue
            column = source.read({name: field.dtype}, (slice(0, count),))[name]
            present[name] += int(column.presence.sum())
            if column.presence.any():
                field = replace(field, nbytes=field.nbytes if len(column.values) else 0)
                fields[name] = _merge(fields[name], field, rows) if name in fields else field
                writer.add(name, rows, column, field.dtype)
        rows += count
    if rows and not fields:
        raise SourceError("its samples hold no value. Give each at least one.")
    for name in filter(None, present):
        fields.setdefault(name, Field("float64", (), 0, hidden=True, problem="it is None in every sample."))
    return {
        name: replace(field, shape=(rows, *field.shape[1:]), optional=present[name] < rows)
        for name, field in fields.items()
    }


def _merge(earlier: Field, later: Field, row: int) -> Field:
    """Merge two fields. One with no bytes has only empty rows so far, which say nothing of its type."""
    if earlier.problem:
        return earlier
    if not earlier.nbytes or not later.nbytes:
        telling = earlier if earlier.nbytes else later
        if len(earlier.shape) != len(later.shape):
            return replace(telling, shape=(0, None, *telling.shape[2:]))
        earlier, later = replace(earlier, dtype=telling.dtype), replace(later, dtype=telling.dtype)
    dtypes = {earlier.dtype, later.dtype}
    if len(earlier.shape) != len(later.shape) or (len(dtypes) > 1 and dtypes != {"int64", "float64"}):
        return replace(
            earlier,
            problem=f"it is {earlier.dtype} with {len(earlier.shape) - 1} axes at first, and "
            f"{later.dtype} with {len(later.shape) - 1} from sample {row} on. Give it one type.",
        )
    return replace(
        earlier,
        dtype=earlier.dtype if len(dtypes) == 1 else "float64",
        shape=common_shape(earlier.shape, later.shape),
        nbytes=earlier.nbytes + later.nbytes,
    )


class CachedSource(ArraySource):
    """Reads a copy in the cache. `digest` identifies its values."""

    def __init__(self, path: str, layout: _Layout) -> None:
        self.fields = layout.fields
        self.digest = layout.digest
        self._layout = layout
        self._file = storage.open_ranged(path)
        self.open_again = functools.partial(CachedSource, path, layout)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: self._read_field(name, slices or (slice(0, 1),)) for name in dtypes}

    def close(self) -> None:
        self._file.close()

    def _read_field(self, name: str, slices: Slices) -> Column:
        field, chunks = self.fields[name], self._layout.chunks.get(name, [])
        row, stop = slices[0].start, slices[0].stop
        pieces = []
        for chunk in chunks[bisect.bisect_right(chunks, row, key=lambda chunk: chunk.stop) :]:
            if chunk.start >= stop:
                break
            if chunk.start > row:
                pieces.append(absent_rows(field, chunk.start - row))
            row, first = min(stop, chunk.stop), max(row, chunk.start)
            part = self._read_chunk(chunk, (slice(first - chunk.start, row - chunk.start), *slices[1:]))
            pieces.append(part if chunk.dtype == field.dtype and chunk.elements else _as_field(part, field))
        if row < stop or not pieces:
            pieces.append(absent_rows(field, stop - row))
        return Column.concatenate(pieces)

    def _read_chunk(self, chunk: _Chunk, slices: Slices) -> Column:
        rows, offset = chunk.stop - chunk.start, chunk.offset
        is_text = chunk.dtype in TEXT_DTYPES
        if chunk.shape is not None and not chunk.masked and not is_text:
            return Column.of(
                read_box(self._file, offset, np.dtype(chunk.dtype), (rows, *chunk.shape), slices)
            )

        def take(dtype: str, *shape: int) -> np.ndarray:
            nonlocal offset
            array = read_box(self._file, offset, np.dtype(dtype), shape, ())
            offset += array.nbytes
            return array

        present = take("bool", rows) if chunk.masked else None
        if chunk.shape is None:
            shapes = take("int64", rows, chunk.rank)
        else:
            shapes = Column.uniform(None, rows, chunk.shape).shapes
        if is_text:
            bounds = take("int64", chunk.elements + 1)
            return cut(Column(binary_array(take("uint8", int(bounds[-1])), bounds), shapes, present), slices)
        return cut(Column(take(chunk.dtype, chunk.elements), shapes, present), slices)


def _as_field(column: Column, field: Field) -> Column:
    """Convert rows cached before their field's type was known: empty ones, or Python's integers."""
    if len(column.values):
        values = column.values.astype(field.dtype)
        if not np.array_equal(values.astype(object), column.values.astype(object)):
            raise SourceError(f"{field.dtype} does not hold all of its integers exactly. Give them one type.")
        return replace(column, values=values)
    empty = absent_rows(field, 0)
    same_rank = column.shapes.shape[1] == len(field.shape) - 1
    shapes = column.shapes if same_rank else absent_rows(field, len(column)).shapes
    return Column(empty.values, shapes, column.present)


class BatchCache(contextlib.ExitStack):
    """Copies small files into one file, from any number of threads. It can be read once it is closed.

    Else each later stage would open each file through its format again. `file_count` is that of the run.
    """

    def __init__(self, scratch: str, file_count: int) -> None:
        super().__init__()
        # A name of its own, since a batch that is run twice may get its files in another order.
        self._path = storage.join(scratch, f"{uuid.uuid4().hex}.cached")
        self._file_count = file_count
        self._file: BinaryIO | None = None
        self._size = 0
        self._lock = threading.Lock()

    def add(self, source: ArraySource, names: list[str]) -> ContiguousFields | None:
        """Copy these fields, if they are small, regular arrays of numbers and there is room."""
        fields = {name: source.fields[name] for name in names}
        size = sum(field.nbytes for field in fields.values())
        if size > _SMALL_BYTES or not all(map(_is_regular, fields.values())):
            return None
        if source.locate(0) != ArraySource.locate(source, 0):  # Errors would no longer name a line.
            return None
        if shortage(self._path, _ROOM_TO_SPARE * size * self._file_count, "the cache"):
            return None
        if (arrays := _read_whole(source, fields)) is None:
            return None
        located = {}
        with self._lock:
            self._file = self._file or self.enter_context(storage.create(self._path, durable=False))
            for name, array in arrays.items():
                located[name] = ContiguousArray(self._size, array.nbytes, array.dtype, array.shape)
                self._size += self._file.write(bytes_of(np.ascontiguousarray(array)).data)
        return ContiguousFields(self._path, 0, located, {})


def _is_regular(field: Field) -> bool:
    is_numbers = field.dtype not in TEXT_DTYPES and not field.candidate_dtypes
    return is_numbers and not field.optional and all(field.shape)


def _read_whole(source: ArraySource, fields: Mapping[str, Field]) -> dict[str, np.ndarray] | None:
    """Read the fields, a table's columns together. Gives None if one is not as regular as it claims."""
    arrays = {}
    for rows, names in itertools.groupby(fields, lambda name: fields[name].shape[:1]):
        slices = tuple(slice(0, length) for length in rows)
        for name, column in source.read({name: fields[name].dtype for name in names}, slices).items():
            if column.shape is None or not column.presence.all():
                return None
            array = arrays[name] = column.dense() if slices else column.dense().reshape(())
            if (array.shape, dtype_name(array.dtype)) != (fields[name].shape, fields[name].dtype):
                return None
    return arrays
