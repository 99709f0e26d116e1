"""Reads a Parquet file that `awkward.to_parquet` made from an `awkward.Record` of equally long arrays.

Such a file has one row, in which each column is a list over the samples. Here those samples are the rows.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from transforms.sources.parquet.batches import BatchReader


def open_batches(path: str, int96_unit: str = "ns") -> BatchReader:
    """Open a Parquet file with the reader that suits it."""
    reader = BatchReader(path, int96_unit)
    return RecordReader(path, int96_unit) if _holds_one_record(reader) else reader


class RecordReader(BatchReader):
    """Serves the items of the one row's lists as rows. A column can only be decoded whole, so it is kept."""

    def __init__(self, path: str, int96_unit: str) -> None:
        super().__init__(path, int96_unit)
        lists = [_stored(field.type) for field in self.schema]
        self.rows = lists[0].list_size
        self.schema = pa.schema(zip(self.schema.names, [kind.value_type for kind in lists], strict=True))
        self._columns: dict[str, Any] = {}

    def batches(self, columns: tuple[str, ...], start: int, stop: int) -> Iterator[tuple[int, Any]]:
        if unread := tuple(name for name in columns if name not in self._columns):
            [(_, row)] = super().batches(unread, 0, 1)
            self._columns |= {name: getattr(row[name], "storage", row[name]).flatten() for name in unread}
        yield start, {name: self._columns[name][start:stop] for name in columns}


def _holds_one_record(reader: BatchReader) -> bool:
    parameters = (reader.schema.metadata or {}).get(b"ak:parameters", b"")
    if reader.rows != 1 or b'"record_is_scalar": true' not in parameters:
        return False
    lengths = {getattr(_stored(field.type), "list_size", None) for field in reader.schema}
    return len(lengths) == 1 and None not in lengths


def _stored(kind: Any) -> Any:
    """Unwrap awkward's extension type, which pyarrow knows only where awkward has been imported."""
    return getattr(kind, "storage_type", kind)
