"""Decodes text, times, categories and missing values as pandas stores them in HDF5."""

import re
from dataclasses import dataclass, replace

import h5py
import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.sources.common.frames import categorical
from transforms.sources.hdf5.catalog import Entry
from transforms.sources.hdf5.library import read_dataset

TIME = re.compile(r"(datetime64|timedelta64)(?:\[(\w+))?")

_SCAN_BYTES = 16 << 20


@dataclass(frozen=True)
class Coding:
    """Says how pandas encoded one column. Calling it decodes the stored values."""

    kind: str = ""  # The dtype that it recorded.
    encoding: str = "utf-8"
    missing: str | None = None  # The text that stands for no value.
    categories: np.ndarray | None = None

    def __call__(self, stored: np.ndarray) -> Column:
        values = self.values(stored)
        absent = np.ma.getmaskarray(values)
        return Column.of(np.ma.getdata(values), ~absent if absent.any() else None)

    @property
    def can_be_missing(self) -> bool:
        return self.categories is not None or self.missing is not None or bool(TIME.match(self.kind))

    def values(self, stored: np.ndarray) -> np.ndarray:
        """Decode stored values, and mask those that are missing."""
        if self.categories is not None:
            return categorical(self.categories, stored)
        if stored.dtype.kind == "S":
            try:
                text = np.char.decode(stored, self.encoding).astype(str)
            except (UnicodeError, LookupError) as error:
                raise SourceError(f"its text is not {self.encoding}, as it claims. Save it again.") from error
            return np.ma.masked_array(text, False if self.missing is None else text == self.missing)
        if time := TIME.match(self.kind):
            times = stored.astype(np.int64).view(f"{time[1]}[{time[2] or 'ns'}]")
            return np.ma.masked_array(times, np.isnat(times))
        if self.kind == "date":
            return np.datetime64("0000-12-31") + stored.astype(np.int64)
        return stored.astype(bool) if self.kind == "bool" else stored


def with_optional(columns: list[tuple[str, Entry]], table: h5py.Dataset) -> list[tuple[str, Entry]]:
    """Scan a table, and mark the columns that have missing values as optional."""
    marked = list(columns)
    undecided = {
        position: entry.decode
        for position, (_, entry) in enumerate(columns)
        if isinstance(entry.decode, Coding) and entry.decode.can_be_missing
    }
    step = max(1, _SCAN_BYTES // table.dtype.itemsize)
    for start in range(0, len(table), step):
        if not undecided:
            break
        rows = read_dataset(table, (slice(start, min(start + step, len(table))),))
        for position, coding in list(undecided.items()):
            name, entry = columns[position]
            if np.ma.is_masked(coding.values(entry.pick(rows))):
                marked[position] = name, replace(entry, field=replace(entry.field, optional=True))
                del undecided[position]
    return marked
