"""Reads the Arrow arrays from which a Parquet file's fields are made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from transforms.sources.common.arrow_columns import leaves
from transforms.sources.parquet import nested
from transforms.sources.parquet.batches import BatchReader
from transforms.sources.parquet.record import open_batches


@dataclass(frozen=True)
class Origin:
    """Says how a field is made from a top-level column."""

    column: str
    leaf: str
    steps: tuple[nested.Step, ...] = ()
    int96_unit: str = "ns"
    companions: tuple[str, ...] = ()  # The fields without which its values are not the whole story.


class FieldReader:
    """Reads the arrays of fields. pyarrow has one unit for all INT96 times, so each unit has a reader."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._readers = {"ns": open_batches(path)}

    def reader(self, unit: str = "ns") -> BatchReader:
        return self._readers.get(unit) or self._readers.setdefault(unit, open_batches(self.path, unit))

    def arrays(self, origins: Mapping[str, Origin], start: int, stop: int) -> Iterator[tuple[str, int, Any]]:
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

    def all_arrays(self, origin: Origin) -> Iterator[Any]:
        return (array for _, _, array in self.arrays({"": origin}, 0, self.reader().rows))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
