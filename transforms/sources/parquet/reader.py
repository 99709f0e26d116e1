"""Reads any range of a Parquet file's rows, in batches of about 8 MiB however large its row groups are.

pyarrow can only decode a row group from its start. So a cursor is kept where each read ended, for the next.
"""

import bisect
import collections
import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.io import storage
from transforms.sources.api import decoding
from transforms.sources.arrow.lists import split_lists
from transforms.sources.common.arrow_columns import leaves

BATCH_BYTES = 8 << 20

_READ_BUFFER = 1 << 20
_FIRST_BATCH_ROWS, _MOST_BATCH_ROWS = 16, 1 << 16
_IDLE_CURSORS = 8


class Origin(NamedTuple):
    """Says which leaf of which top-level column a field is made from."""

    column: str
    leaf: str
    int96_unit: str = "ns"
    companions: tuple[str, ...] = ()  # The leaf's lengths and mask of nulls, which must be stored with it.


class _Projection(NamedTuple):
    """What one pass of pyarrow decodes. It has one unit for all INT96 times."""

    columns: tuple[str, ...]
    int96_unit: str


@dataclass(eq=False)
class _Cursor:
    """Moves forward through one row group. Its file is closed when it is dropped."""

    projection: _Projection
    row: int  # The first of `batch`.
    rest: Iterator[Any]
    batch: Any = ()


class Reader:
    """Reads the Arrow arrays of fields, from any number of threads.

    A file that `awkward.to_parquet` made from a Record has one row, in which each column is a list over the
    samples. Here those samples are the rows. Such a column can only be decoded whole, and is kept in memory.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with decoding("Parquet file"), _open(path) as file:
            parquet = pq.ParquetFile(file)
            self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
            self.writer: str = self.metadata.created_by or ""
        self.groups = [self.metadata.row_group(number) for number in range(self.metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in self.groups)]
        self.rows = self._starts[-1]
        self._record: dict[tuple[str, str], Any] | None = None  # By column and unit.
        if self.rows == 1 and (length := _record_length(self.schema)) is not None:
            self.rows, self._record = length, {}
            self.schema = pa.schema((each.name, _stored(each.type).value_type) for each in self.schema)
        self._idle = collections.deque[_Cursor](maxlen=_IDLE_CURSORS)
        self._batch_rows: dict[_Projection, int] = {}  # What the last cursor reached.
        self._lock = threading.Lock()

    def arrays(self, origins: Mapping[str, Origin], start: int, stop: int) -> Iterator[tuple[str, int, Any]]:
        """Yield one or more batches of each field: its name, the number of the first row, and the array."""
        for unit in {origin.int96_unit for origin in origins.values()}:
            own = {name: origin for name, origin in origins.items() if origin.int96_unit == unit}
            columns = tuple(dict.fromkeys(origin.column for origin in own.values()))
            for row, batch in self._rows(_Projection(columns, unit), start, stop):
                found = dict(leaf for column in columns for leaf in leaves(column, batch[column]))
                for _, leaf, _, companions in {origin for origin in own.values() if origin.companions}:
                    found.update(split_lists(leaf, found[leaf], companions))
                yield from ((name, row, found[name]) for name in own)

    def chunks(self) -> Iterator[Any]:
        """Yield the footer's metadata for each column chunk, after checking that it is not damaged.

        Asked for a damaged entry, pyarrow aborts the process. Asked to read 0 rows, it raises an error.
        """
        kinds = [column.physical_type for column in self.metadata.schema]
        with _open(self.path) as file:
            parquet = pq.ParquetFile(file, metadata=self.metadata, buffer_size=64, pre_buffer=False)
            for number, group in enumerate(self.groups if kinds else ()):
                next(parquet.reader.iter_batches(0, [number], use_threads=False), None)
                chunks = [group.column(position) for position in range(len(kinds))]
                if [chunk.physical_type for chunk in chunks] != kinds:
                    raise ValueError("its footer gives a column two types")
                yield from chunks

    def close(self) -> None:
        self._idle.clear()

    def _rows(self, projection: _Projection, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        columns, unit = projection
        if start == stop:
            yield start, {name: pa.nulls(0, self.schema.field(name).type) for name in columns}
        elif self._record is None:
            yield from self._batches(projection, start, stop)
        else:
            for name in (name for name in columns if (name, unit) not in self._record):
                [(_, row)] = self._batches(_Projection((name,), unit), 0, 1)
                self._record[name, unit] = getattr(row[name], "storage", row[name]).flatten()
            yield start, {name: self._record[name, unit][start:stop] for name in columns}

    def _batches(self, projection: _Projection, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        while start < stop:
            group = bisect.bisect_right(self._starts, start) - 1
            cursor = self._take_cursor(projection, group, start)
            with decoding("Parquet file"):
                while start >= cursor.row + len(cursor.batch):
                    cursor.row += len(cursor.batch)
                    cursor.batch = next(cursor.rest, ())
                    if not len(cursor.batch):
                        raise ValueError(f"its data ends before row {start}")
            batch = cursor.batch[start - cursor.row : stop - cursor.row]
            if start + len(batch) < self._starts[group + 1]:
                with self._lock:
                    self._idle.append(cursor)
            yield start, batch
            start += len(batch)

    def _take_cursor(self, projection: _Projection, group: int, row: int) -> _Cursor:
        """Take the nearest cursor that has not passed the row, so that no row is decoded twice."""
        first = self._starts[group]
        with self._lock:
            if usable := [
                each for each in self._idle if each.projection == projection and first <= each.row <= row
            ]:
                self._idle.remove(nearest := max(usable, key=lambda cursor: cursor.row))
                return nearest
        return _Cursor(
            projection, first, _decode(self.path, self.metadata, group, projection, self._batch_rows)
        )


def _decode(
    path: str, metadata: Any, group: int, projection: _Projection, batch_rows: dict[_Projection, int]
) -> Iterator[Any]:
    """Yield a row group's batches. Each sets the size of the next, since stored sizes say little."""
    stored = metadata.row_group(group)
    fitting = BATCH_BYTES * stored.num_rows // max(1, stored.total_byte_size)
    rows = max(1, min(fitting, batch_rows.get(projection, _FIRST_BATCH_ROWS)))
    is_one_batch = rows >= stored.num_rows
    with _open(path) as file:
        parquet = pq.ParquetFile(
            file,
            metadata=metadata,
            buffer_size=0 if is_one_batch else _READ_BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=projection.int96_unit,
        )
        if is_one_batch:  # This call takes a quarter less time.
            batches = parquet.read_row_group(group, projection.columns, use_threads=False).to_batches()
        else:
            batches = parquet.iter_batches(rows, [group], projection.columns, use_threads=False)
        for batch in filter(len, batches):
            fitting = BATCH_BYTES * len(batch) // max(1, batch.nbytes)
            batch_rows[projection] = rows = max(1, min(fitting, len(batch) * 16, _MOST_BATCH_ROWS))
            parquet.reader.set_batch_size(rows)
            yield batch


def _open(path: str) -> Any:
    return pa.OSFile(path) if storage.is_os_path(path) else storage.open_ranged(path)


def _record_length(schema: Any) -> int | None:
    """Return the length of the arrays in an awkward Record, if that is what this is and all have one."""
    if b'"record_is_scalar": true' not in (schema.metadata or {}).get(b"ak:parameters", b""):
        return None
    lengths = {getattr(_stored(column.type), "list_size", None) for column in schema}
    return lengths.pop() if len(lengths) == 1 else None


def _stored(kind: Any) -> Any:
    """Unwrap awkward's extension type, which pyarrow knows only where awkward has been imported."""
    return getattr(kind, "storage_type", kind)
