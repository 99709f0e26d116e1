"""Reads any range of a Parquet file's rows, in batches of about 8 MiB however large its row groups are.

pyarrow can only decode a row group from its start. So a cursor is kept where each read ended, for the next.
"""

import bisect
import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.errors import SourceError
from shardwright.io import storage

BATCH_BYTES = 8 << 20

_READ_BUFFER = 1 << 20
_FIRST_BATCH_ROWS, _MOST_BATCH_ROWS = 16, 1 << 16
_IDLE_CURSORS = 8


class BatchReader:
    """Reads ranges of rows, from any number of threads."""

    def __init__(self, path: str, int96_unit: str = "ns") -> None:
        self._path = path
        self._int96_unit = int96_unit
        with decoding(), _open(path) as file:
            parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit=int96_unit)
            self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
            self.writer: str = self.metadata.created_by or ""
        self.groups = [self.metadata.row_group(number) for number in range(self.metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in self.groups)]
        self.rows = self._starts[-1]
        self._idle: list[_Cursor] = []
        self._batch_rows: dict[tuple[str, ...], int] = {}  # What the last cursor over these columns reached.
        self._lock = threading.Lock()

    @functools.cached_property
    def positions(self) -> dict[str, list[int]]:
        """Map each dotted column path to its positions among the file's physical columns."""
        found: dict[str, list[int]] = {}
        for position, column in enumerate(self.metadata.schema):
            found.setdefault(column.path, []).append(position)
        return found

    def chunks(self) -> Iterator[Any]:
        """Yield the footer's metadata for each column chunk, after checking that it is not damaged.

        Asked for a damaged entry, pyarrow aborts the process. Asked to read 0 rows, it raises an error.
        """
        kinds = [column.physical_type for column in self.metadata.schema]
        with _open(self._path) as file:
            parquet = pq.ParquetFile(file, metadata=self.metadata, buffer_size=64, pre_buffer=False)
            for number, group in enumerate(self.groups if kinds else ()):
                next(parquet.reader.iter_batches(0, [number], use_threads=False), None)
                chunks = [group.column(position) for position in range(len(kinds))]
                if [chunk.physical_type for chunk in chunks] != kinds:
                    raise pa.ArrowInvalid("its footer gives a column two types")
                yield from chunks

    def batches(self, columns: tuple[str, ...], start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Yield one or more batches of top-level columns, each with the number of its first row."""
        if start == stop or not columns:
            yield start, {column: pa.nulls(0, self.schema.field(column).type) for column in columns}
            return
        while start < stop:
            with decoding():
                cursor = self._take_cursor(columns, start)
                try:
                    batch = cursor.rows_from(start).slice(0, stop - start)
                except BaseException:
                    cursor.close()
                    raise
            self._put_back(cursor, start + len(batch))
            yield start, batch
            start += len(batch)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take_cursor(self, columns: tuple[str, ...], row: int) -> "_Cursor":
        """Take the nearest cursor that has not passed the row, so that no row is decoded twice."""
        group = bisect.bisect_right(self._starts, row) - 1
        first = self._starts[group]
        with self._lock:
            usable = [idle for idle in self._idle if idle.columns == columns and first <= idle.row <= row]
            if usable:
                nearest = max(usable, key=lambda cursor: cursor.row)
                self._idle.remove(nearest)
                return nearest
        # This group's rows may be far larger than the last one's.
        fitting = BATCH_BYTES * self.groups[group].num_rows // max(1, self.groups[group].total_byte_size)
        batch_rows = max(1, min(fitting, self._batch_rows.get(columns, _FIRST_BATCH_ROWS)))
        return _Cursor(self._path, self.metadata, group, columns, first, self._int96_unit, batch_rows)

    def _put_back(self, cursor: "_Cursor", row_after: int) -> None:
        self._batch_rows[cursor.columns] = cursor.batch_rows
        if row_after == cursor.end:
            cursor.close()
            return
        with self._lock:
            self._idle.append(cursor)
            if len(self._idle) > _IDLE_CURSORS:
                self._idle.pop(0).close()


class _Cursor:
    """Moves forward through some columns of one row group. `row` is the first of the batch that it holds."""

    def __init__(
        self,
        path: str,
        metadata: Any,
        group: int,
        columns: tuple[str, ...],
        row: int,
        int96_unit: str,
        batch_rows: int,
    ) -> None:
        self.columns = columns
        self.row = row
        self.end = row + metadata.row_group(group).num_rows
        self.batch_rows = batch_rows
        self._file = _open(path)
        self._parquet = pq.ParquetFile(
            self._file,
            metadata=metadata,
            buffer_size=_READ_BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
        self._batches = self._parquet.iter_batches(batch_rows, [group], columns, use_threads=False)
        self._batch: Any = ()

    def rows_from(self, row: int) -> Any:
        while row >= self.row + len(self._batch):
            self.row += len(self._batch)
            self._batch = next(self._batches, ())
            if not len(self._batch):
                raise SourceError(f"it is damaged: its data ends before row {row}. Fetch it again.")
            # By the rows just decoded, since the stored size of repetitive data says little.
            fitting = BATCH_BYTES * len(self._batch) // max(1, self._batch.nbytes)
            self.batch_rows = max(1, min(fitting, len(self._batch) * 16, _MOST_BATCH_ROWS))
            self._parquet.reader.set_batch_size(self.batch_rows)
        return self._batch.slice(row - self.row)

    def close(self) -> None:
        self._file.close()


def _open(path: str) -> Any:
    if not storage.is_os_path(path):
        return storage.open_ranged(path)
    return pa.OSFile(path)


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turn pyarrow's errors about a damaged file into SourceError."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):  # Not the file's fault.
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SourceError(f"it is damaged, cut short or not Parquet ({cause}). Fetch it again.") from error
