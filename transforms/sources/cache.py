"""The cache: a decoded copy, in scratch, of a source that cannot be read in part, or is small.

A run thus decodes it only once, and any worker reads its own rows from the copy, which is an ArraySource.
The files of a batch share one file in the cache, in which most fields are contiguous arrays.
"""

import bisect
import contextlib
import functools
import itertools
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column, binary_array, dtype_name
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.core.errors import current_file
from transforms.core.space import check_space, shortage
from transforms.sources.api import (
    ArraySource,
    Constant,
    ContiguousArray,
    ContiguousFields,
    Field,
    Slices,
    StreamSource,
    common_shape,
)
from transforms.sources.common.memory import MemorySource, absent_rows, cut
from transforms.sources.common.slices import bytes_of, read_slices

CHUNK_BYTES = 4 << 20
_SMALL_BYTES = 512 << 10  # Of one file, decoded. Past this, a copy costs more than opening the file again.
_ROOM_TO_SPARE = 3  # Times the size of all copies: for them, for the shards and for a shuffle.
_LONGEST_CONSTANT = 256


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

    @property
    def is_one_array(self) -> bool:
        return self.shape is not None and not self.masked and self.dtype not in TEXT_DTYPES


class SourceCache(contextlib.ExitStack):
    """One file that takes copies, from any number of threads. They can be read once it is closed.

    Args:
        path: Without one, each copy has a temporary file, which lasts only while that copy is open.
        small_files: If small files are to be copied too, how many files the run has.
    """

    def __init__(self, path: str | None, small_files: int = 0) -> None:
        super().__init__()
        self.path, self._small_files = path, small_files
        self.is_for_small_files = bool(small_files)
        self._file: BinaryIO | None = None
        self._size = 0
        self._lock = threading.Lock()

    def readable(self, source: ArraySource, names: list[str]) -> ArraySource:
        """Return a source of these fields that can be read in part: in place, or from copies."""
        if self._small_files and self._is_worth_a_copy(source, [source.fields[name] for name in names]):
            return self.copy(source, names)
        return source.with_cache(names, self.copy)

    def copy(self, source: ArraySource, names: list[str]) -> "CachedSource":
        """Copy the named fields of a source."""
        wanted, file = set(names), current_file.get()
        fields = {name: field for name, field in source.fields.items() if name in wanted}
        check_space(
            storage.parent(self.path) if self.path else tempfile.gettempdir(),
            sum(field.nbytes for field in fields.values()),
            f"the decoded copy of {file.path if file else 'a file'}",
            "Make room, or save it in a form that can be read in part, such as HDF5.",
        )
        return self.fill(functools.partial(_write_fields, source, fields))

    def fill(self, write: Callable[["_Writer"], dict[str, Field]]) -> "CachedSource":
        """Make a copy of what `write` adds. It returns the fields."""
        if self.path is None:
            with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
                with SourceCache(storage.join(folder, "cache")) as cache:
                    cached = cache.fill(write)
                cached.hold_open()
            return cached
        fields = write(writer := _Writer(self))
        return CachedSource(self.path, fields, writer.chunks, writer.constants, writer.digest.hexdigest())

    def append(self, buffers: list[memoryview]) -> int:
        """Write buffers one after another, and return the offset of the first."""
        assert self.path is not None
        with self._lock:
            self._file = self._file or self.enter_context(storage.create(self.path, durable=False))
            offset = self._size
            self._size += sum(map(self._file.write, buffers))
        return offset

    def _is_worth_a_copy(self, source: ArraySource, fields: list[Field]) -> bool:
        """True for a small file whose copy would be contiguous. No later stage then needs its format."""
        size = sum(field.nbytes for field in fields)
        return (
            size <= _SMALL_BYTES
            and all(map(_becomes_contiguous, fields))
            and source.locate(0) == ArraySource.locate(source, 0)  # Else errors would no longer name a line.
            and not shortage(self.path or "", _ROOM_TO_SPARE * size * self._small_files, "the cache")
        )


def cache_stream(stream: StreamSource, path: str | None) -> "CachedSource":
    """Copy a stream into a cache of its own, and find its fields."""
    with SourceCache(path) as cache:
        cached = cache.fill(functools.partial(_write_batches, stream))
    for name in ("one_sample", "is_blank", "guesses", "counters", "warnings", "notices", "linked"):
        setattr(cached, name, getattr(stream, name))
    return cached


def _becomes_contiguous(field: Field) -> bool:
    if field.candidate_dtypes:
        return False
    is_numbers = field.dtype not in TEXT_DTYPES and not field.optional
    return all(field.shape) if is_numbers else _is_constant(field)


def _is_constant(field: Field) -> bool:
    """True for one short text, or one value that may be missing, such as a part of a file's path."""
    is_short = not field.shape and field.nbytes <= _LONGEST_CONSTANT
    return is_short and (field.dtype == "string" or (field.optional and field.dtype not in TEXT_DTYPES))


class _Writer:
    """Adds the columns of one source to the cache, and records where they lie."""

    def __init__(self, cache: SourceCache) -> None:
        self._cache = cache
        self.chunks: dict[str, list[_Chunk]] = {}
        self.constants: dict[str, Constant] = {}
        self.digest = xxhash.xxh3_128()

    def add(self, name: str, start: int, column: Column, field: Field) -> None:
        """Append rows of a field, in order. Those that are never added are absent."""
        masked = column.present is not None
        arrays = [column.presence] if masked else []
        if column.shape is None:
            arrays.append(column.shapes)
        arrays += reversed(column.text_buffers()) if column.is_text else [column.values]
        buffers = [bytes_of(np.ascontiguousarray(array)).data for array in arrays]
        for data in buffers:
            self.digest.update(data)
        offset, rank = self._cache.append(buffers), column.shapes.shape[1]
        dtype = field.dtype if column.is_text else dtype_name(column.values.dtype)
        chunk = _Chunk(
            start, start + len(column), offset, dtype, column.shape, rank, len(column.values), masked
        )
        self.chunks.setdefault(name, []).append(chunk)
        if _is_constant(field):
            value = column.sample(0, "bytes") if column.presence[0] else None
            self.constants[name] = Constant(field.dtype, value)


def _write_fields(source: ArraySource, fields: dict[str, Field], writer: _Writer) -> dict[str, Field]:
    for names, slices in _reads(fields):
        columns = source.read({name: fields[name].dtype for name in names}, slices)
        for name in names:
            writer.add(name, slices[0].start if slices else 0, columns[name], fields[name])
    return fields


def _reads(fields: Mapping[str, Field]) -> Iterator[tuple[list[str], Slices]]:
    """Divide fields into reads of a few MiB. The columns of a small table are read together."""
    for length, group in itertools.groupby(fields, lambda name: fields[name].shape[:1]):
        table = list(group)
        is_small = sum(fields[name].nbytes for name in table) <= CHUNK_BYTES
        for names in [table] if is_small else ([name] for name in table):
            if not length:
                yield names, ()
                continue
            rows = length[0] or 0
            step = max(1, CHUNK_BYTES * rows // max(1, fields[names[0]].nbytes))
            yield from ((names, (slice(at, min(at + step, rows)),)) for at in range(0, rows, step))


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
                writer.add(name, rows, column, field)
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

    def __init__(
        self,
        path: str,
        fields: dict[str, Field],
        chunks: dict[str, list[_Chunk]],
        constants: dict[str, Constant],
        digest: str,
    ) -> None:
        self.fields, self.digest = fields, digest
        self._path, self._chunks, self._constants = path, chunks, constants
        self.open_again = functools.partial(CachedSource, path, fields, chunks, constants, digest)
        self._opened: RangedFile | None = None
        self._opening = threading.Lock()
        self._is_removed = False

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: self._read_field(name, slices or (slice(0, 1),)) for name in dtypes}

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        constants = {name: self._constants[name] for name in names if name in self._constants}
        arrays = {name: self._as_array(name) for name in names if name not in constants}
        is_located = not self._is_removed and all(arrays.values())
        return ContiguousFields(self._path, 0, arrays, constants) if is_located else None

    def hold_open(self) -> None:
        """Open a file that is about to be removed. Only this object can read the copy from then on."""
        self._opened = self._file if self._chunks else None  # A copy of nothing has no file.
        self.open_again, self._is_removed = None, True

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    @property
    def _file(self) -> RangedFile:
        with self._opening:
            self._opened = self._opened or storage.open_ranged(self._path)
            return self._opened

    def _as_array(self, name: str) -> ContiguousArray | None:
        field, chunks = self.fields[name], self._chunks.get(name, [])
        if len(chunks) != 1 or not (chunk := chunks[0]).is_one_array or chunk.dtype != field.dtype:
            return None
        shape = (chunk.stop - chunk.start, *(chunk.shape or ())) if field.shape else ()
        dtype = np.dtype(chunk.dtype)
        is_whole = shape == field.shape and chunk.elements
        return (
            ContiguousArray(chunk.offset, chunk.elements * dtype.itemsize, dtype, shape) if is_whole else None
        )

    def _read_field(self, name: str, slices: Slices) -> Column:
        field, chunks = self.fields[name], self._chunks.get(name, [])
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
        if chunk.is_one_array:
            shape = (rows, *(chunk.shape or ()))
            return Column.of(read_slices(self._file, offset, np.dtype(chunk.dtype), shape, slices))

        def take(dtype: str, *shape: int) -> np.ndarray:
            nonlocal offset
            array = read_slices(self._file, offset, np.dtype(dtype), shape, ())
            offset += array.nbytes
            return array

        present = take("bool", rows) if chunk.masked else None
        if chunk.shape is None:
            shapes = take("int64", rows, chunk.rank)
        else:
            shapes = Column.uniform(None, rows, chunk.shape).shapes
        if chunk.dtype in TEXT_DTYPES:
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
