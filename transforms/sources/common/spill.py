"""Keeps a decoded copy of a source that cannot be read in part, so that a run decodes it only once."""

import bisect
import functools
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column, binary_array
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.sources.base import Box, Field, Source
from transforms.sources.common.boxes import bytes_of, read_box
from transforms.sources.common.memory import cut
from transforms.sources.common.whole import absent_rows

CHUNK_BYTES = 4 << 20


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


class SpillWriter:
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

    def layout(self, fields: Mapping[str, Field]) -> "SpillLayout":
        return SpillLayout(dict(fields), self._chunks, self._digest.hexdigest())


@dataclass(frozen=True)
class SpillLayout:
    fields: dict[str, Field]
    chunks: dict[str, list[_Chunk]]
    digest: str


def spill_fields(source: Source, names: Container[str], path: str) -> "SpilledSource":
    fields = {name: field for name, field in source.fields.items() if name in names}
    with storage.create(path, durable=False) as file:
        writer = SpillWriter(file)
        for name, field in fields.items():
            if not field.shape:
                writer.add(name, 0, source.read({name: field.dtype}, ())[name], field.dtype)
                continue
            rows = field.shape[0] or 0
            step = max(1, CHUNK_BYTES * rows // max(1, field.nbytes))
            for start in range(0, rows, step):
                box = (slice(start, min(start + step, rows)),)
                writer.add(name, start, source.read({name: field.dtype}, box)[name], field.dtype)
    return SpilledSource(path, writer.layout(fields))


class SpilledSource(Source):
    def __init__(self, path: str, layout: SpillLayout) -> None:
        self.fields = layout.fields
        self.digest = layout.digest
        self._layout = layout
        self._file = storage.open_ranged(path)

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        return {name: self._read_field(name, box or (slice(0, 1),)) for name in dtypes}

    def opener(self) -> Callable[[], Source]:
        return functools.partial(SpilledSource, self._file.path, self._layout)

    def close(self) -> None:
        self._file.close()

    def _read_field(self, name: str, box: Box) -> Column:
        field, chunks = self.fields[name], self._layout.chunks.get(name, [])
        row, stop = box[0].start, box[0].stop
        pieces = []
        for chunk in chunks[bisect.bisect_right(chunks, row, key=lambda chunk: chunk.stop) :]:
            if chunk.start >= stop:
                break
            if chunk.start > row:
                pieces.append(absent_rows(field, chunk.start - row))
            row, first = min(stop, chunk.stop), max(row, chunk.start)
            part = self._read_chunk(chunk, (slice(first - chunk.start, row - chunk.start), *box[1:]))
            pieces.append(part if chunk.dtype == field.dtype and chunk.elements else _as_field(part, field))
        if row < stop or not pieces:
            pieces.append(absent_rows(field, stop - row))
        return Column.concatenate(pieces)

    def _read_chunk(self, chunk: _Chunk, box: Box) -> Column:
        rows, offset = chunk.stop - chunk.start, chunk.offset
        is_text = chunk.dtype in TEXT_DTYPES
        if chunk.shape is not None and not chunk.masked and not is_text:
            return Column.of(read_box(self._file, offset, np.dtype(chunk.dtype), (rows, *chunk.shape), box))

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
            return cut(Column(binary_array(take("uint8", int(bounds[-1])), bounds), shapes, present), box)
        return cut(Column(take(chunk.dtype, chunk.elements), shapes, present), box)


def _as_field(column: Column, field: Field) -> Column:
    """Convert rows spilled before their field's type was known: empty ones, or Python's integers."""
    if len(column.values):
        values = column.values.astype(field.dtype)
        if not np.array_equal(values.astype(object), column.values.astype(object)):
            raise SourceError(f"{field.dtype} does not hold all of its integers exactly. Give them one type.")
        return replace(column, values=values)
    empty = absent_rows(field, 0)
    same_rank = column.shapes.shape[1] == len(field.shape) - 1
    shapes = column.shapes if same_rank else absent_rows(field, len(column)).shapes
    return Column(empty.values, shapes, column.present)
