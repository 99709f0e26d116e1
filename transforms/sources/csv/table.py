"""Reads any range of rows of a scanned file."""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io.ranged_file import RangedFile
from transforms.sources.csv.cells import CellError, Cells
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.ordinary import ordinary_columns
from transforms.sources.csv.parsed import ParsedBlock
from transforms.sources.csv.rows import Dialect, Rows, parse
from transforms.sources.csv.scan import BlockStart

_CHANGED = "the file changed while it was being read. Run again once it is complete."


@dataclass(frozen=True)
class Table:
    """Holds all that a worker needs to know of a file in order to parse a part of it."""

    dialect: Dialect
    notation: Notation
    missing: tuple[str, ...]
    trim: bool
    positions: Mapping[str, int]  # Of every column.
    dates: Mapping[str, str]
    blocks: list[BlockStart]
    tidy: bool
    candidate_dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    texts: frozenset[str] = frozenset()  # The columns in which only an empty cell is missing.

    def read(
        self,
        file: RangedFile,
        dtypes: Mapping[str, str],
        start: int,
        stop: int,
        parsed: RangedFile | None = None,
    ) -> dict[str, Column]:
        """Read rows of some columns. `parsed` is the file in which the scan kept its values."""
        exact = {name: "float64" if dtype == "float32" else dtype for name, dtype in dtypes.items()}
        if start == stop:
            nothing = pa.array([], pa.large_string())
            return {name: self._convert(file, name, dtype, nothing, 0) for name, dtype in exact.items()}
        parts: dict[str, list[Column]] = {name: [] for name in dtypes}
        while start < stop:
            number = self._block_of(start)
            block, end = self.blocks[number], min(stop, self.blocks[number + 1].row)
            kept = parsed and ParsedBlock(parsed, block.parsed, len(self.positions))
            rest = {}
            for name, dtype in dtypes.items():
                column = None
                if kept and exact[name] in self.candidate_dtypes.get(name, ()):
                    column = kept.read(self.positions[name], dtype, start - block.row, end - block.row)
                if column is None:
                    rest[name] = exact[name]
                else:
                    parts[name].append(column)
            for name, column in self._parse(file, rest, number, start, end):
                parts[name].append(column)
            start = end
        return {name: Column.concatenate(columns) for name, columns in parts.items()}

    def line_of(self, file: RangedFile, row: int) -> int:
        number = self._block_of(row)
        block, rows = self.blocks[number], self.rows(file, number)
        return block.line + rows.lines_before(int(rows.starts[row - block.row]))

    def cell_at(self, file: RangedFile, name: str, row: int, text: str) -> str:
        shown = text if len(text) <= 40 else text[:40] + "..."
        return f"line {self.line_of(file, row)}, column '{name}': {shown!r}"

    def rows(self, file: RangedFile, number: int) -> Rows:
        rows = Rows(self._data(file, number), self.dialect)
        if len(rows) != self.blocks[number + 1].row - self.blocks[number].row:
            raise SourceError(_CHANGED)
        return rows

    def last_rows(self, file: RangedFile, count: int) -> list[list[str]]:
        """Return the cells of up to `count` rows at the end."""
        total = self.blocks[-1].row
        if not total:
            return []
        rows = self.rows(file, self._block_of(total - 1))
        return [rows.cells(row) for row in range(max(0, len(rows) - count), len(rows))]

    def as_text(self, file: RangedFile, name: str) -> Iterator[tuple[int, Column]]:
        """Yield a column as text, block by block, with the number of each block's first row."""
        for block, after in itertools.pairwise(self.blocks):
            yield block.row, self.read(file, {name: "string"}, block.row, after.row)[name]

    def first_with_mark(self, file: RangedFile, name: str) -> str:
        """Show the first cell of a column that has a point or a comma."""
        for first, column in self.as_text(file, name):
            data, offsets = column.text_buffers()
            for position in np.flatnonzero((data == ord(".")) | (data == ord(",")))[:1]:
                row = int(np.searchsorted(offsets, position, "right")) - 1
                return self.cell_at(file, name, first + row, column.sample(row, "string"))
        raise SourceError(_CHANGED)

    def numbers_in(self, texts: pa.Array) -> np.ndarray:
        """Parse cells that are known to be numbers."""
        values: np.ndarray = Cells(texts.view(pa.large_string()), ()).read("float64", self.notation).values
        return values

    def _block_of(self, row: int) -> int:
        return bisect.bisect_right(self.blocks, row, key=lambda block: block.row) - 1

    def _data(self, file: RangedFile, number: int) -> bytearray:
        start, stop = self.blocks[number].offset, self.blocks[number + 1].offset
        if stop > file.size:
            raise SourceError(_CHANGED)
        return file.read_at(start, stop - start)

    def _parse(
        self, file: RangedFile, dtypes: Mapping[str, str], number: int, start: int, stop: int
    ) -> Iterator[tuple[str, Column]]:
        if not dtypes:
            return
        first, last = self.blocks[number].row, self.blocks[number + 1].row
        whole = self.tidy and (start, stop) == (first, last)
        text = (
            self._data(file, number) if whole else self.rows(file, number).text(start - first, stop - first)
        )
        width, count, rest = len(self.positions), stop - start, {}
        found = ordinary_columns(text, self.dialect, count, width, [self.notation], self.missing)
        for name, dtype in dtypes.items():
            if (typed := found.get(self.positions[name])) and dtype in typed.tallies[0].candidate_dtypes:
                column = typed.read()
                yield name, Column.uniform(column.values.astype(dtype), count, (), column.present)
            else:
                rest[name] = dtype
        try:
            arrays = parse(text, self.dialect, width, [self.positions[name] for name in rest]) if rest else []
        except pa.ArrowInvalid as error:
            raise SourceError(_CHANGED) from error
        for (name, dtype), array in zip(rest.items(), arrays, strict=True):
            if len(array) != count:
                raise SourceError(_CHANGED)
            yield name, self._convert(file, name, dtype, array, start)

    def _convert(self, file: RangedFile, name: str, dtype: str, array: pa.Array, first_row: int) -> Column:
        cells = Cells(array, ("",) if name in self.texts else self.missing, self.trim)
        format = self.dates.get(name) if dtype != "string" else None
        try:
            return cells.read_dates(format) if format else cells.read(dtype, self.notation)
        except CellError as error:
            if dtype in self.candidate_dtypes.get(name, ()):
                raise SourceError(_CHANGED) from None
            cell = self.cell_at(file, name, first_row + error.row, error.text)
            wanted = (
                f"a date in the format {format}, to the microsecond" if format else f"a value of type {dtype}"
            )
            setting = "change `source.csv.dates`" if format else "ask for another dtype"
            raise SourceError(
                f"{cell} is not {wanted}. Correct the cell, list it in `source.csv.missing`, or {setting}."
            ) from None
