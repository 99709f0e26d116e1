"""Tells titles, column names and data apart, by how a row differs from those below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from transforms.recipe.csv import DEFAULT_MISSING, CsvOptions
from transforms.sources.common.members import unique_names
from transforms.sources.csv import scales
from transforms.sources.csv.rows import Rows

# A number in any notation, a date, a time or a boolean: seldom the name of a column.
_VALUE = re.compile(
    r"[-+\u2212$€£(]?[.,]?\d(?:[-+\d.,:/'\u2019\s]|[eEdDT](?=[-+\d]))*+[%)Z]?|[-+]?(?:inf|infinity)|true|false",
    re.IGNORECASE,
)
_VOID = ("?", "-", "--", ".", "None")  # Not missing unless the recipe says so, but no names either.
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_ADDRESS = re.compile(r"\w++://|[\w.+-]++@\w|\.{0,2}/\w")
_DIGEST = re.compile(r"[0-9a-fA-F-]{16,}")
_USUAL_NAME = re.compile(
    r"_|name|text|label|class|categor|type|kind|title|file|path|image|question|answer|prompt|response|input|"
    r"output|source|target|sentence|descr|caption|comment|content|city|country|smiles|sequence|species|"
    r"\b(id|key|value|word|tag|url|code|group|split|src|tgt|en|user|item|from)\b",
    re.IGNORECASE,
)
_PHRASE_WORDS, _SENTENCE_WORDS = 4, 6
_FEWEST_SAMPLES = 5  # Fewer rows of numbers above a table may be its settings.
_JUDGED_ROWS = 40
_MOST_HEADERS = 3


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def typed_columns(rows: Sequence[Sequence[str]], missing: Collection[str]) -> list[int]:
    """Return the columns in which most cells are values."""
    columns = ([cell for cell in column if cell not in missing] for column in zip(*rows, strict=False))
    return [n for n, cells in enumerate(columns) if sum(map(is_value, cells)) * 2 > len(cells)]


def is_named_in(names: Collection[str], cells: Sequence[str]) -> bool:
    """Tell whether one of the cells is among the names, as a recipe may spell them."""
    return not {name.strip().casefold() for name in names}.isdisjoint(cell.casefold() for cell in cells)


class Sample:
    """Judges the first rows of a file, cut by one dialect."""

    def __init__(self, rows: Rows, most: int, options: CsvOptions) -> None:
        self.rows = rows
        self.cells = [rows.cells(row) for row in range(min(len(rows), most))]
        self._missing = {"", *DEFAULT_MISSING, *(options.missing or ())}
        self._typed_among: dict[tuple[int, ...], list[int]] = {}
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
        """Tell whether this is worth taking for a table though only spaces stand between its cells."""
        rows = [cells for cells in self.cells if not cells[0].startswith("#")] or self.cells
        regular = self.regular_rows + (1 < len(rows[0]) < self.width)  # R gives its row names no title.
        return self.width > 1 and regular >= len(rows) * 0.9 and self.typed_share() > 0.5

    def first_table_row(self) -> int:
        """Count the rows above the table. In doubt it is 0, so that they are reported and not lost."""
        top = next(row for row in range(len(self.cells)) if not self._is_comment(row))
        first = self._below_notes(top)
        numbers = [cells for cells in self.cells[top:first] if cells[1:] and all(map(is_value, cells))]
        return top if len(numbers) >= _FEWEST_SAMPLES else first

    def is_header(self, row: int, given_names: list[str] | None) -> bool | None:
        """Tell whether a row names the columns; None if the file leaves it open."""
        cells = self.cells[row]
        if given_names and [cell.casefold() for cell in cells] == [name.casefold() for name in given_names]:
            return True
        below = [other for other in self.cells[row + 1 :] if len(other) == len(cells)]
        if len(cells) != self.width or not below:
            return not any(map(is_value, cells))
        typed = self._typed_columns(below)
        if len(typed) < len(cells) and cells == list(map(str, range(len(cells)))):
            return True  # What pandas calls columns that have no names.
        words = [column for column in typed if self._is_word(cells[column]) and cells[column] not in _VOID]
        values = [column for column in typed if is_value(cells[column])]
        if words:
            return True if len(words) > len(values) or {typed[0], typed[-1]} & set(words) else None
        if values:
            rows = [[row[n] for n in values if row[n] not in self._missing] for row in below]
            is_indexed = (cells[0], below[0][0]) == ("", "0")
            return scales.are_names([cells[n] for n in values], rows, is_indexed=is_indexed)
        columns = zip(cells, *(other for other in below if other != cells), strict=True)
        new = [name for name, *others in columns if not (name and name in others)]
        recurs = len(new) < len(cells)
        if recurs and new and all(_has_words(cell, _PHRASE_WORDS) for cell in new):  # A class, and its text.
            return False
        return None if recurs or given_names or any(typed) else True

    def reconsider(self, row: int, is_header: bool | None, wanted: Collection[str]) -> bool | None:
        """Revise what `is_header` found, by the forms of the cells and the names that the recipe wants."""
        cells = self.cells[row]
        below = [other for other in self.cells[row + 1 :] if len(other) == len(cells)]
        if not below:
            return is_header
        typed = self._typed_columns(below)
        texts = [
            (cells[column], [other[column] for other in below if other[column] not in self._missing])
            for column in sorted(set(range(len(cells))).difference(typed))
            if self._is_word(cells[column])
        ]
        words = [cell for cell, others in texts if cell not in others]
        if is_named_in(wanted, words + [cells[n] for n in typed if self._is_word(cells[n])]):
            return True
        is_labelled = any(_stands_out(cell, others) for cell, others in texts)
        if is_header and not typed:
            has_form = any(_has_the_form_of(cell, others[:_JUDGED_ROWS]) for cell, others in texts)
            are_names = is_labelled or any(len(cell) < 2 or _USUAL_NAME.search(cell) for cell in cells)
            are_names |= any(_has_another_style(cell, others) for cell, others in texts)
            if has_form or (len(below) > 2 and len(cells) > 1 and not are_names):
                return False if is_named_in(wanted, unique_names([""] * len(cells))) else None
        elif is_header is False and len(words) == len(texts):
            values = [column for column in typed if is_value(cells[column])]
            rows = [[other[column] for column in values] for other in below]
            if values and scales.may_be_names([cells[n] for n in values], rows, is_labelled=is_labelled):
                return None
            if texts and self._numbers_head(row, typed):
                return None
        return is_header

    def is_second_header(self, row: int) -> bool:
        if row + 1 >= len(self.cells) or len(self.cells[row]) != self.width:
            return False
        cells = self.cells[row]
        typed = self._typed_columns([other for other in self.cells[row + 1 :] if len(other) == self.width])
        if not typed:  # Names with gaps above a full row are usually those of groups, or a title.
            return (
                len(self.cells[row - 1]) == self.width
                and not self._is_full(self.cells[row - 1])
                and all(cells)
            )
        words = [cells[column] for column in typed if self._is_word(cells[column])]
        bracketed = any(word[0] + word[-1] in ("()", "[]") for word in words)
        if any(map(is_value, cells)):
            return self._numbers_head(row, typed)
        return len(words) > 1 or bracketed

    def is_distinct(self, row: int) -> bool:
        """Tell whether no sample could be equal to this header."""
        cells = self.cells[row]
        return self._names_values(cells) or len(set(filter(self._is_word, cells))) > 1

    def widened(self, titles: list[str], first: int) -> list[str]:
        """Return the titles, fitted to rows that differ by a last empty cell or by R's row names."""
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
            # Beside commas R writes an empty title, so there a title is more likely to be lost.
            named = self.rows.dialect.separator in "\t " and all(self._is_word(cells[0]) for cells in rows)
            if (
                quoted
                or named
                or (len(rows) > 2 and all(cells[0] == str(n) for n, cells in enumerate(rows, 1)))
            ):
                return ["", *titles]
        return titles

    @cached_property
    def _typed(self) -> list[int]:
        return self._typed_columns(self._body[1:] or self._body)

    def _typed_columns(self, rows: list[list[str]]) -> list[int]:
        judged = rows[-_JUDGED_ROWS:]
        key = tuple(map(id, judged))  # They are all rows of `cells`, and several questions share them.
        if key not in self._typed_among:
            self._typed_among[key] = typed_columns(judged, self._missing)
        return self._typed_among[key]

    def _numbers_head(self, row: int, typed: list[int]) -> bool:
        """Tell whether a row starts a few lines of wavelengths or the like, each behind a word of its own."""
        rows = [cells for cells in self.cells[row:] if len(cells) == self.width]
        titles = [cells[0] for cells in rows]
        if not rows or not self._is_word(titles[0]) or 0 in typed or titles[0] in titles[1:]:
            return False
        numbers = [[cells[n] for n in typed if cells[n] not in self._missing] for cells in rows]
        counts = range(1, min(_MOST_HEADERS, len(rows) - 1) + 1)
        return any(scales.are_scales(titles[n - 1], numbers[:n], numbers[n:]) for n in counts)

    def _below_notes(self, top: int) -> int:
        rows = range(top + 1, len(self.cells))
        gap = next((row for row in rows if row in self._below_gaps and row + 1 not in self._below_gaps), None)
        if gap is not None and self._is_set_apart(self.cells[top:gap], self.cells[gap]):
            return gap
        for row, cells in enumerate(self.cells[top:], top):
            if len(cells) != self.width or not (self._is_full(cells) or self._is_sample(cells)):
                continue
            padded = self.width > 2 and all(map(self._is_padded_title, self.cells[top:row]))
            return row if self._names_values(cells) or (padded and not self._has_values(cells)) else top
        return top

    def _is_set_apart(self, notes: list[list[str]], cells: list[str]) -> bool:
        """Tell whether the table starts with `cells`, which follow an empty line."""
        if self.width > 1 and not any(any(note[1:]) for note in notes):
            return any(cells[1:]) and not any(map(self._is_sample, notes))
        if self._names_values(cells):
            return not any(self._is_sample(note) and self._is_full(note) for note in notes)
        narrow = all(not any(note[2:]) for note in notes) and any(cells[2:])
        return narrow and self._is_full(cells) and not self._has_values(cells)

    def _is_padded_title(self, cells: list[str]) -> bool:
        return len(cells) == self.width and not any(cells[1:])

    def _is_sample(self, cells: list[str]) -> bool:
        return (
            len(cells) == self.width
            and self._has_values(cells)
            and not any(self._is_word(cells[column]) for column in self._typed)
        )

    def _is_comment(self, row: int) -> bool:
        """Tell whether a line with a leading # is a comment, and neither the column names nor data."""
        if self.rows.data[self.rows.starts[row]] != ord("#") or row + 1 == len(self.cells):
            return False
        cells, below = self.cells[row], self.cells[row + 1]
        if len(cells) - (cells[0] == "#" and self.rows.dialect.separator == " ") != self.width:
            return True
        remark = cells[0][1:2] in ("", " ", "#") and below[0].startswith("#")
        return remark or self._names_values(below)

    @cached_property
    def _below_gaps(self) -> set[int]:
        """Return the rows that have an empty line above them."""
        rows, count = self.rows, min(len(self.rows), len(self.cells) + 1)
        starts, ends = (rows.line_ends.searchsorted(each[:count]) for each in (rows.starts, rows.ends))
        return set((np.flatnonzero(starts[1:] - ends[:-1] > 1) + 1).tolist())

    def _is_full(self, cells: list[str]) -> bool:
        """Tell whether a row has a cell for each column that is in use. An index column needs none."""
        return all(
            cell or not any(other[column] for other in self._body)
            for column, cell in enumerate(cells[: self.width])
            if column
        )

    def _names_values(self, cells: list[str]) -> bool:
        if len(cells) != self.width or self._has_values(cells):
            return False
        named = [self._is_word(cells[column]) for column in self._typed if column or cells[0]]
        return bool(named) and all(named)

    def _has_values(self, cells: list[str]) -> bool:
        return any(is_value(cells[column]) for column in self._typed if column < len(cells))

    def _is_word(self, cell: str) -> bool:
        return cell not in self._missing and not is_value(cell)


def _has_the_form_of(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a cell has the telling form of most cells below it, as `a.jpg` has above `b.jpg`."""
    form = _form(cell)
    return form is not None and sum(_form(other) == form for other in below) * 2 > len(below)


def _stands_out(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a word is unlike those below it, which are a few classes or share a form."""
    if cell in below or not below:
        return False
    forms = set(map(_form, below))
    return len(set(below)) * 2 <= len(below) or (len(forms) == 1 and forms.isdisjoint([None, _form(cell)]))


def _has_another_style(cell: str, below: Sequence[str]) -> bool:
    """Tell whether all cells below are alike in case and spaces, and this one is not."""
    own, *others = ((each.islower(), each.isupper(), " " in each) for each in (cell, *below))
    return len(set(others)) == 1 and own != others[0]


def _form(cell: str) -> str | None:
    """Return what a value shares with others of its kind, if names of columns seldom have it."""
    if extension := _EXTENSION.search(cell):
        return extension[0].lower()
    if _ADDRESS.match(cell):
        return "an address"
    if _DIGEST.fullmatch(cell):
        return f"a digest of {len(cell)}"
    if _has_words(cell, _SENTENCE_WORDS):
        return "a sentence"
    numbered, count = re.subn(r"\d+", "0", cell)
    return numbered if count else None


def _has_words(cell: str, count: int) -> bool:
    """Tell whether a cell has so many words, and is no question or other long name of a column."""
    return cell.count(" ") >= count - 1 and not cell.endswith(("?", ":", ")", "]"))
