"""Reads the Arrow arrays from which a Parquet file's fields are made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from transforms.sources.common.arrow_columns import leaves
from transforms.sources.parquet import nested
from transforms.sources.parquet.batches import BatchReader


@dataclass(frozen=True)
class FieldOrigin:
    """Says how a field is made from a top-level column: which leaf, and which steps are applied to it."""

    column: str
    leaf: str
    steps: tuple[nested.ArrayStep, ...] = ()
    int96_unit: str = "ns"
    companions: tuple[str, ...] = ()  # Its lengths and mask of nulls, which must be stored with it.


class FieldReader:
    """Reads the arrays of fields. pyarrow has one unit for all INT96 times, so each unit has a reader."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._readers = {"ns": _open_batches(path)}

    def reader(self, unit: str = "ns") -> BatchReader:
        return self._readers.get(unit) or self._readers.setdefault(unit, _open_batches(self.path, unit))

    def arrays(
        self, origins: Mapping[str, FieldOrigin], start: int, stop: int
    ) -> Iterator[tuple[str, int, Any]]:
        """Yield each field's batches in order: its name, the number of the first row, and the array."""
        for unit in {origin.int96_unit for origin in origins.values()}:
            own = {name: origin for name, origin in origins.items() if origin.int96_unit == unit}
            columns = tuple(dict.fromkeys(origin.column for origin in own.values()))
            for row, batch in self.reader(unit).batches(columns, start, stop):
                found = dict(leaf for column in columns for leaf in leaves(column, batch[column]))
                for name, origin in own.items():
                    array = found[origin.leaf]
                    for step in origin.steps:
                        array = step(array)
                    yield name, row, array

    def all_arrays(self, origin: FieldOrigin) -> Iterator[Any]:
        return (array for _, _, array in self.arrays({"": origin}, 0, self.reader().rows))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()


def _open_batches(path: str, int96_unit: str = "ns") -> BatchReader:
    """Open a Parquet file with the reader that suits it."""
    reader = BatchReader(path, int96_unit)
    return _AwkwardRecordReader(path, int96_unit) if _holds_one_record(reader) else reader


class _AwkwardRecordReader(BatchReader):
    """Reads a file that `awkward.to_parquet` made from an `awkward.Record` of equally long arrays.

    Such a file has one row, in which each column is a list over the samples. Here those samples are the rows.
    A column can only be decoded whole, so it is kept in memory.
    """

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
