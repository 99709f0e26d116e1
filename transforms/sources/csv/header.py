"""Telling titles, column names and data apart, by how a row differs from those below it."""

import functools
import itertools
import re
from collections import Counter

from transforms.sources.csv.rows import Rows
from transforms.sources.csv_options import DEFAULT_MISSING, CsvOptions

# A number in any notation, a date, a time or a boolean: seldom the name of a column.
_VALUE = re.compile(
    r"[-+\u2212$€£(]?[.,]?\d(?:[-+\d.,:/'\u2019\s]|[eEdDT](?=[-+\d]))*+[%)Z]?|[-+]?(?:inf|infinity)|true|false",
    re.IGNORECASE,
)
_YEARS = range(1800, 2200)
_JUDGED_ROWS = 40


class Sample:
    """The first rows of a file, cut by one dialect."""

    def __init__(self, rows: Rows, most: int, options: CsvOptions) -> None:
        self.rows = rows
        self.cells = [rows.cells(row) for row in range(min(len(rows), most))]
        self._missing = {"", *DEFAULT_MISSING, *(options.missing or ())}
        widths = Counter(len(cells) for cells in self.cells if not cells[0].startswith("#"))
        widths = widths or Counter(map(len, self.cells))
        # The table's rows hold more cells in all than the notes around it, even if it is short.
        self.width = max(
            widths, key=lambda width: widths[width] * (width if widths[width] > 1 else 1), default=0
        )
        self.regular_rows = widths[self.width]
        self._body = [cells for cells in self.cells if len(cells) == self.width][-_JUDGED_ROWS:]

    def typed_share(self) -> float:
        return len(self._typed) / self.width

    def is_table_of_numbers(self) -> bool:
        rows = [cells for cells in self.cells if not cells[0].startswith("#")]
        return self.regular_rows >= len(rows) * 0.9 and self.typed_share() > 0.5

    def first_table_row(self) -> int:
        """The number of rows above the table. A row that could be a sample is never among them."""
        top = 0
        for row, cells in enumerate(self.cells):
            if self._is_comment(row):
                top = row + 1
                continue
            if len(cells) == self.width and self._starts_table(row, top):
                return row
            if len(cells) == self.width and (self._is_full(cells) or self._has_values(cells)):
                gap = next((below for below in range(row + 1, len(self.cells)) if self._has_gap(below)), None)
                if not self._is_full(cells) and gap is not None and self._names_values(self.cells[gap]):
                    return gap
                break
        # No row is clearly the header, so only lines of one cell can be titles.
        wide = (row for row in range(top, len(self.cells)) if len(self.cells[row]) > 1)
        row = next(wide, top) if self.width > 1 else top
        if row > top and not (self._has_gap(row) or not self._has_values(self.cells[row])):
            row = top
        return min(row, len(self.cells) - 1)

    def is_header(self, row: int, given_names: list[str] | None) -> bool | None:
        """None if the file leaves it open."""
        cells, below = self.cells[row], self.cells[row + 1 :]
        if given_names and [cell.casefold() for cell in cells] == [name.casefold() for name in given_names]:
            return True
        below = [other for other in below if len(other) == len(cells)]
        if len(cells) != self.width or not below:
            return not all(self._is_value(cell) for cell in cells)
        typed = self._typed_columns(below)
        if any(self._is_word(cells[column]) for column in typed):
            return True
        if values := [column for column in typed if self._is_value(cells[column])]:
            return self._numbers_are_names(cells, values, below)
        recurs = any(
            name and name == cell
            for other in below
            if other != cells
            for name, cell in zip(cells, other, strict=True)
        )
        return None if recurs or given_names else True

    def is_second_header(self, row: int) -> bool:
        if row + 1 >= len(self.cells) or len(self.cells[row]) != self.width:
            return False
        cells = self.cells[row]
        typed = self._typed_columns([other for other in self.cells[row + 1 :] if len(other) == self.width])
        words = {cells[column] for column in typed if self._is_word(cells[column])}
        bracketed = any(word[0] + word[-1] in ("()", "[]") for word in words)
        return (len(words) > 1 or bracketed) and not any(self._is_value(cell) for cell in cells)

    def widened(self, titles: list[str], first: int) -> list[str]:
        """The titles, fitted to rows that differ by a last empty cell or by R's row names."""
        rows = self.cells[first:]
        if not rows or any(len(cells) != len(rows[0]) for cells in rows[:-1]):
            return titles
        extra = len(rows[0]) - len(titles)
        if extra < 0 and not any(titles[extra:]):
            return titles[:extra]
        if extra > 0 and not any(cell for cells in rows for cell in cells[len(titles) :]):
            return titles + [""] * extra
        if extra == 1 and len({cells[0] for cells in rows}) == len(rows):
            starts = self.rows.starts[first - 1 : first + len(rows)]
            quoted = all(self.rows.data[start] == ord('"') for start in starts)
            if quoted or (len(rows) > 2 and all(cells[0] == str(n) for n, cells in enumerate(rows, 1))):
                return ["", *titles]
        return titles

    @functools.cached_property
    def _typed(self) -> list[int]:
        return self._typed_columns(self._body[1:] or self._body)

    def _typed_columns(self, rows: list[list[str]]) -> list[int]:
        """The columns in which most cells are values."""
        typed = []
        for position, column in enumerate(zip(*rows[-_JUDGED_ROWS:], strict=True)):
            filled = [cell for cell in column if cell not in self._missing]
            if sum(map(bool, map(_VALUE.fullmatch, filled))) * 2 > len(filled):
                typed.append(position)
        return typed

    def _starts_table(self, row: int, top: int) -> bool:
        cells = self.cells[row]
        if not self._is_full(cells):
            return False
        if row == top or self._names_values(cells):
            return True
        return (self._has_gap(row) and not self._names_values(self.cells[top])) or self._follows_titles(
            row, top
        )

    def _follows_titles(self, row: int, top: int) -> bool:
        lone = all(cells[0] and not any(cells[1:]) for cells in self.cells[top:row])
        return lone and self.width > 1 and not self._has_values(self.cells[row])

    def _is_comment(self, row: int) -> bool:
        """A line that starts with #, unless it is the last such and names the columns, or is data."""
        if self.rows.data[self.rows.starts[row]] != ord("#") or row + 1 == len(self.cells):
            return False
        cells, below = self.cells[row], self.cells[row + 1]
        if len(cells) - (cells[0] == "#" and self.rows.dialect.separator == " ") != self.width:
            return True
        remark = cells[0][1:2] in ("", " ", "#") and below[0].startswith("#")
        return remark or self._names_values(below)

    def _numbers_are_names(self, cells: list[str], columns: list[int], below: list[list[str]]) -> bool | None:
        """Numbers name columns if they count them, as pandas does, or are years or steps on a scale."""
        try:
            numbers = [float(cells[column]) for column in columns]
        except ValueError:
            return False
        steps = {round(after - before, 6) for before, after in itertools.pairwise(numbers)}
        whole = all(cells[column].isdigit() for column in columns)
        others = [row[column] for row in below for column in columns if row[column] not in self._missing]
        unlike = whole and not any(cell.lstrip("-").isdigit() for cell in others)
        if whole and steps <= {1} and numbers[0] == 0:
            if cells[0] == "" and columns[0] == 1 and below[0][0] == "0":
                return True
            if len(numbers) > 1:
                return True if unlike or len(numbers) > 4 else None
            return None if unlike else False
        if (
            whole
            and all(number in _YEARS for number in map(int, numbers))
            and len(set(numbers)) == len(numbers)
        ):
            if not any(len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS for cell in others):
                return True if len(numbers) > 1 else None
            return None if len(numbers) > 1 and steps == {1} else False
        return None if len(numbers) > 4 and len(steps) == 1 and steps != {0} else False

    def _has_gap(self, row: int) -> bool:
        """Whether an empty line stands above a row."""
        rows = self.rows
        return row > 0 and rows.lines_before(rows.starts[row]) - rows.lines_before(rows.ends[row - 1]) > 1

    def _is_full(self, cells: list[str]) -> bool:
        """Whether a row has a cell for each column that is in use. An index column needs none."""
        return all(
            cell or not any(other[column] for other in self._body)
            for column, cell in enumerate(cells)
            if column
        )

    def _names_values(self, cells: list[str]) -> bool:
        if len(cells) != self.width or self._has_values(cells):
            return False
        named = [self._is_word(cells[column]) for column in self._typed if column or cells[0]]
        return bool(named) and all(named)

    def _has_values(self, cells: list[str]) -> bool:
        return any(self._is_value(cells[column]) for column in self._typed if column < len(cells))

    def _is_value(self, cell: str) -> bool:
        return _VALUE.fullmatch(cell) is not None

    def _is_word(self, cell: str) -> bool:
        return cell not in self._missing and not self._is_value(cell)
