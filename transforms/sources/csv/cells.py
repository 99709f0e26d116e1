"""Finds what a column of text cells can be read as, and reads it so."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.example.columns import Column, as_arrow, as_numpy, text_array
from transforms.recipe.csv import ISO_DATES
from transforms.sources.api import PARSED_DTYPES
from transforms.sources.csv.numerals import Notation, Numerals, Strings, has_any
from transforms.sources.csv.rows import PADDING, PADDING_FINALS, PADDING_INITIALS, QUOTED, byte_set

DATE_DTYPE = "datetime64[us]"

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


class CellError(Exception):
    """Reports that the cell in `row` cannot be read as it was asked for."""

    def __init__(self, row: int, text: str) -> None:
        self.row = row
        self.text = text


class Tally(NamedTuple):
    """Sums up what some cells of a column hold. Rows count from the first cell."""

    rows: int = 0
    filled: int = 0
    numbers: int = 0
    size: int = 0  # In bytes.
    candidate_dtypes: frozenset[str] = frozenset({"bool", "int64", "uint64", "float64"})
    marks: frozenset[str] = frozenset()  # The decimal and thousands marks in the numbers.
    trimmed: bool = False  # Some cells lose padding when read as text.
    tokens: frozenset[str] = frozenset()  # The spellings of "missing" that occur.
    stray: tuple[int, str] | None = None  # The first cell that is no number.
    inexact: tuple[int, str] | None = None  # The first number that float64 would change.

    def then(self, later: "Tally") -> "Tally":
        if not self.rows:
            return later

        def first(own: tuple[int, str] | None, other: tuple[int, str] | None) -> tuple[int, str] | None:
            return own or (other and (other[0] + self.rows, other[1]))

        return Tally(
            self.rows + later.rows,
            self.filled + later.filled,
            self.numbers + later.numbers,
            self.size + later.size,
            self.candidate_dtypes & later.candidate_dtypes,
            self.marks | later.marks,
            self.trimmed or later.trimmed,
            self.tokens | later.tokens,
            first(self.stray, later.stray),
            first(self.inexact, later.inexact),
        )


class Cells:
    """Types and reads the cells of a large_string array. Padding never counts in numbers or missing cells."""

    def __init__(self, array: Any, missing: Sequence[str], trim: bool = True) -> None:
        self.count = len(array)
        self._found: dict[Notation, Numerals] = {}
        self.tokens: set[str] = set()  # The spellings of "missing" that occur.
        cells = Strings(array)
        quoted = None
        if QUOTED in cells.data:
            quoted = pc.starts_with(array.view(pa.large_binary()), QUOTED)
            cells = Strings(pc.replace_substring(array.view(pa.large_binary()), QUOTED, b"").view(array.type))
        self._text = cells.array
        self._trimmed = False
        if quoted is not None or _may_be_padded(cells):
            written, cells = cells, Strings(pc.utf8_trim(cells.array, PADDING))
            if trim:
                self._text = cells.array if quoted is None else pc.if_else(quoted, written.array, cells.array)
                self._trimmed = not self._text.equals(written.array)
        self.present = self._find_present(cells, tuple(missing))
        self._filled = cells if self.present is None else Strings(cells.array.filter(as_arrow(self.present)))

    def tally(self, notation: Notation) -> Tally:
        cells = self._filled
        if not len(cells):
            return Tally(self.count, tokens=frozenset(self.tokens))
        numerals = self._numerals(notation)
        if numerals.strays is None:
            dtypes, inexact = numerals.candidate_dtypes()
        else:
            dtypes, inexact = frozenset(["bool"] if self._are_booleans() else []), None
        return Tally(
            rows=self.count,
            filled=len(cells),
            numbers=len(numerals.values),
            size=len(cells.data),
            candidate_dtypes=dtypes,
            marks=numerals.marks,
            trimmed=self._trimmed,
            tokens=frozenset(self.tokens),
            stray=None if numerals.strays is None else self._cell(int(numerals.strays.argmax())),
            inexact=None if inexact is None else self._cell(inexact),
        )

    def read(self, dtype: str, notation: Notation) -> Column:
        """Read the cells as one of PARSED_DTYPES. Only floats are ever rounded."""
        if dtype == "string":
            return Column.uniform(self._text.view(pa.large_binary()), self.count, (), self.present)
        if not len(self._filled):
            return self._column(np.empty(0, dtype))
        if dtype == "bool" or self._are_booleans():
            words = pc.index_in(pc.ascii_lower(self._filled.array), _as_strings(_TRUE + _FALSE))
            self._refuse(as_numpy(words.is_null()))
            return self._column((as_numpy(words) < len(_TRUE)).astype(dtype))
        numerals = self._numerals(notation)
        self._refuse(numerals.strays)
        if dtype == "float64":
            self._refuse(numerals.overflows())
            return self._column(numerals.values)
        if (integers := numerals.integers(dtype)) is not None:
            return self._column(integers)
        exact = numerals.exact_integers(dtype)
        self._refuse(np.array([value is None for value in exact]))
        return self._column(np.array(exact, dtype))

    def read_narrowest(self, dtypes: frozenset[str], notation: Notation) -> Column:
        """Read the cells as a type from which each wider candidate follows exactly."""
        dtype = next((dtype for dtype in PARSED_DTYPES if dtype in dtypes), "string")
        if "int" in dtype and self._numerals(notation).has_negative_zero():
            dtype = "float64"
        return self.read(dtype, notation)

    def read_dates(self, format: str) -> Column:
        """Read the cells as dates. Times with an offset become UTC."""
        import pandas as pd

        spelling = "ISO8601" if format == ISO_DATES else format
        times = pd.to_datetime(self._filled.array.to_pandas(), format=spelling, errors="coerce", utc=True)
        found = times.dt.tz_localize(None).to_numpy()
        values = found.astype(DATE_DTYPE)
        # For these words, pandas would read the clock.
        relative = as_numpy(pc.match_substring_regex(self._filled.array, "^(now|today)$"))
        self._refuse((values != found) | relative)
        return self._column(values)

    def _numerals(self, notation: Notation) -> Numerals:
        if notation not in self._found:
            self._found[notation] = Numerals(self._filled, notation)
        return self._found[notation]

    def _are_booleans(self) -> bool:
        if self._filled.initials.translate(None, b"tTfF"):
            return False
        return all(
            word.lower() in ("true", "false") for word in pc.unique(self._filled.array)[:64].to_pylist()
        )

    def _cell(self, index: int) -> tuple[int, str]:
        row = index if self.present is None else int(np.flatnonzero(self.present)[index])
        return row, self._filled.array[index].as_py()

    def _refuse(self, wrong: np.ndarray | None) -> None:
        if wrong is not None and wrong.any():
            raise CellError(*self._cell(int(wrong.argmax())))

    def _column(self, values: np.ndarray) -> Column:
        if self.present is None:
            return Column.of(values)
        spread = np.zeros(self.count, values.dtype)
        spread[self.present] = values
        return Column.of(spread, self.present)

    def _find_present(self, cells: Strings, missing: tuple[str, ...]) -> np.ndarray | None:
        empty = cells.offsets[1:] == cells.offsets[:-1]
        absent = empty & ("" in missing)
        if absent.any():
            self.tokens.add("")
        initials = _initials(missing)
        if has_any(cells.initials, initials):
            rows = np.flatnonzero(byte_set(initials).take(np.frombuffer(cells.initials, np.uint8)))
            found = pc.index_in(cells.array.take(as_arrow(rows)), _as_strings(missing))
            absent[rows[as_numpy(found.is_valid())]] = True
            self.tokens.update(missing[index] for index in pc.unique(found).drop_null().to_pylist())
        return ~absent if self.tokens else None


def _may_be_padded(cells: Strings) -> bool:
    if not has_any(cells.data, PADDING_FINALS):
        return False
    finals = cells.at(cells.offsets[1:] - 1).tobytes()
    return has_any(cells.initials, PADDING_INITIALS) or has_any(finals, PADDING_FINALS)


@functools.lru_cache(8)
def _initials(words: tuple[str, ...]) -> bytes:
    return bytes({word.encode()[0] for word in words if word})


@functools.lru_cache(8)
def _as_strings(words: tuple[str, ...]) -> Any:
    return text_array(words).view(pa.large_string())
