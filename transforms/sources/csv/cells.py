"""What a column of text cells can be read as, and reading it so."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns import Column
from transforms.sources.csv.rows import PADDING, byte_set
from transforms.sources.csv_options import ISO_DATES

DATE_DTYPE = "datetime64[us]"

_EXACT_IN_FLOAT = 2.0**53
_WIDE_SPACES = "\xa0\u2009\u202f"
_APOSTROPHES = "'\u2019"
_MINUS = "\u2212"
_NOT_FINITE = "(?i:inf|infinity|nan)"
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_PADDING_STARTS = byte_set(bytes(mark.encode()[0] for mark in PADDING))
_PADDING_ENDS = byte_set(bytes(mark.encode()[-1] for mark in PADDING))
_PLAIN_STARTS = byte_set(b"0123456789+-.,")
_NUMBER_STARTS = byte_set(b"0123456789+-.,iInN" + _MINUS.encode()[:1])


class CellError(Exception):
    """The cell in `row` cannot be read as it was asked for."""

    def __init__(self, row: int, text: str) -> None:
        self.row = row
        self.text = text


@dataclass(frozen=True)
class Notation:
    """How numbers are written. Without `thousands`, any mark that can only be one is taken for it."""

    decimal: str = "."
    thousands: str | None = None

    @property
    def group_marks(self) -> str:
        if self.thousands is None:
            return ",.".replace(self.decimal, "") + _WIDE_SPACES + _APOSTROPHES
        return {" ": " " + _WIDE_SPACES, "'": _APOSTROPHES}.get(self.thousands, self.thousands)

    @functools.cached_property
    def pattern(self) -> str:
        """For both `re` and pyarrow."""
        whole, point = "[0-9]+", f"[{self.decimal}]"
        if marks := self.group_marks:
            lakhs = f"(?:[{marks}][0-9]{{2}})*" if self.thousands == "," else ""
            whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}{lakhs}(?:[{marks}][0-9]{{3}})+)"
        usual = f"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+{_MINUS}]?[0-9]+)?"
        fortran = f"[0-9]*{point}[0-9]+[dD][-+][0-9]+"
        return f"^[-+{_MINUS}]?(?:{usual}|{fortran}|{_NOT_FINITE})$"

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None


@dataclass(frozen=True)
class Tally:
    """What some cells of a column hold. Rows count from the first cell."""

    rows: int = 0
    filled: int = 0
    numbers: int = 0
    size: int = 0  # In bytes.
    fits: frozenset[str] = frozenset({"bool", "int64", "uint64", "float64"})
    marks: frozenset[str] = frozenset()  # The decimal and thousands marks in the numbers.
    plain: bool = True  # pyarrow reads the numbers as they stand.
    stray: tuple[int, str] | None = None  # The first cell that is no number.
    inexact: tuple[int, str] | None = None  # The first number that float64 would change.

    def then(self, later: Self) -> "Tally":
        def first(own: tuple[int, str] | None, other: tuple[int, str] | None) -> tuple[int, str] | None:
            return own or (other and (other[0] + self.rows, other[1]))

        return Tally(
            self.rows + later.rows,
            self.filled + later.filled,
            self.numbers + later.numbers,
            self.size + later.size,
            self.fits & later.fits,
            self.marks | later.marks,
            self.plain and later.plain,
            first(self.stray, later.stray),
            first(self.inexact, later.inexact),
        )


class Cells:
    """The trimmed cells of a pyarrow large_string array. `filled` lacks the missing ones."""

    def __init__(self, cells: Any, missing: Sequence[str]) -> None:
        self.count = len(cells)
        self.present: np.ndarray | None = None
        self.tokens: set[str] = set()  # The spellings of "missing" that occur.
        data, offsets = _buffers(cells)
        first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
        self.padded = bool(_PADDING_STARTS.take(first).any() or _PADDING_ENDS.take(last).any())
        if self.padded:
            cells = pc.utf8_trim(cells, PADDING)
            data, offsets = _buffers(cells)
            first = data.take(offsets[:-1], mode="clip")
        self.all = self.filled = cells
        starts, tokens = _missing_tokens(tuple(missing))
        if starts.take(first).any() or (offsets[1:] == offsets[:-1]).any():
            absent = pc.is_in(cells, tokens)
            if absent.true_count:
                self.tokens = set(pc.unique(cells.filter(absent)).to_pylist())
                self.present = ~_mask(absent)
                self.filled = cells.filter(pc.invert(absent))
                first = first[self.present]
        self._first = first

    def tally(self, notation: Notation) -> Tally:
        filled = len(self.filled)
        if not filled:
            return Tally(self.count, plain=not self.padded)
        numbers = _Numbers(self.filled, self._first, notation)
        if numbers.strays is None:
            fits, inexact = numbers.fits()
            stray = None
        else:
            fits, inexact = frozenset({"bool"} if self._are_booleans() else ()), None
            stray = self._cell(int(numbers.strays.argmax()))
        plain = numbers.plain and not self.padded
        changed = None if inexact is None else self._cell(inexact)
        size = len(_buffers(self.filled)[0])
        return Tally(
            self.count, filled, len(numbers.values), size, fits, numbers.marks, plain, stray, changed
        )

    def read(self, dtype: str, notation: Notation) -> Column:
        """As one of PARSED_DTYPES. Only floats are ever rounded."""
        if dtype == "string":
            return Column.uniform(self.all.view(pa.large_binary()), self.count, (), self.present)
        if not len(self.filled):
            return self._column(np.empty(0, dtype))
        if dtype == "bool" or self._are_booleans():
            words = pc.index_in(pc.ascii_lower(self.filled), pa.array(_TRUE + _FALSE, pa.large_string()))
            self._refuse(_mask(words.is_null()))
            return self._column((words.to_numpy() < len(_TRUE)).astype(dtype))
        numbers = _Numbers(self.filled, self._first, notation)
        self._refuse(numbers.strays)
        if dtype == "float64":
            self._refuse(numbers.overflows())
            return self._column(numbers.values)
        if (integers := numbers.integers(dtype)) is not None:
            return self._column(integers)
        exact = [_whole_number(text, dtype) for text in numbers.texts.to_pylist()]
        self._refuse(np.array([value is None for value in exact]))
        return self._column(np.array(exact, dtype))

    def read_dates(self, format: str) -> Column:
        """Times with an offset become UTC."""
        import pandas as pd

        spelling = "ISO8601" if format == ISO_DATES else format
        times = pd.to_datetime(self.filled.to_pandas(), format=spelling, errors="coerce", utc=True)
        found = times.dt.tz_localize(None).to_numpy()
        values = found.astype(DATE_DTYPE)
        relative = _mask(pc.match_substring_regex(self.filled, "^(now|today)$"))  # pandas reads the clock.
        self._refuse((values != found) | relative)
        return self._column(values)

    def _are_booleans(self) -> bool:
        if not byte_set(b"tTfF").take(self._first).all():
            return False
        return all(word.lower() in ("true", "false") for word in pc.unique(self.filled)[:64].to_pylist())

    def _cell(self, index: int) -> tuple[int, str]:
        row = index if self.present is None else int(np.flatnonzero(self.present)[index])
        return row, self.filled[index].as_py()

    def _refuse(self, faults: np.ndarray | None) -> None:
        if faults is not None and faults.any():
            raise CellError(*self._cell(int(faults.argmax())))

    def _column(self, values: np.ndarray) -> Column:
        if self.present is None:
            return Column.of(values)
        spread = np.zeros(self.count, values.dtype)
        spread[self.present] = values
        return Column.of(spread, self.present)


class _Numbers:
    """The numbers among some cells: `texts` as pyarrow spells them, and `values`. `strays` marks the rest."""

    def __init__(self, cells: Any, first: np.ndarray, notation: Notation) -> None:
        self.strays: np.ndarray | None = None
        self.marks: frozenset[str] = frozenset()
        self.texts, self.values, self.plain = cells[:0], np.empty(0), False
        if not _NUMBER_STARTS.take(first).any():
            self.strays = np.ones(len(cells), bool)
        elif not (_PLAIN_STARTS.take(first).all() and self._take_plain(cells, notation)):
            self._take_any(cells, notation)

    def _take_plain(self, cells: Any, notation: Notation) -> bool:
        data = _buffers(cells)[0].tobytes()
        other_mark = b"," if notation.decimal == "." else b"."
        if other_mark in data or b"(" in data:  # pyarrow takes -nan(1) for a number.
            return False
        texts = cells if notation.decimal == "." else _with_points(cells)
        try:
            texts[:8].cast(pa.float64())  # A failing cast is slow, so try a few cells first.
            self.values = texts.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return False
        self.texts, self._data = texts, data
        self.marks = frozenset(notation.decimal if notation.decimal.encode() in data else ())
        self.plain = notation.decimal == "." and (bool(self.marks) or b"+" not in data)
        return True

    def _take_any(self, cells: Any, notation: Notation) -> None:
        matched = pc.match_substring_regex(cells, notation.pattern)
        if matched.true_count < len(cells):
            self.strays = ~_mask(matched)
            cells = cells.filter(matched)
        data = _buffers(cells)[0].tobytes()
        self.marks = frozenset(
            mark for mark in notation.decimal + notation.group_marks if mark.encode() in data
        )
        respellings = dict.fromkeys(notation.group_marks, "") | {_MINUS: "-", "d": "e", "D": "e"}
        for old, new in respellings.items():
            if old.encode() in data:
                cells = pc.replace_substring(cells, old, new)
        self.texts, self._data = _with_points(cells) if notation.decimal == "," else cells, data
        self.values = self.texts.cast(pa.float64()).to_numpy()

    def fits(self) -> tuple[frozenset[str], int | None]:
        """The types that hold all of them, and the first that float64 does not."""
        if self._has_leading_zero():
            return frozenset(), None
        low, high = self.values.min(), self.values.max()
        whole = not any(sign in self._data for sign in (b"e", b"E", b"n", b"N")) and not self._has_point()
        if low > -_EXACT_IN_FLOAT and high < _EXACT_IN_FLOAT:
            integers = ("int64", "uint64") if low >= 0 else ("int64",)
            return frozenset({"float64", *(integers if whole else ())}), None
        fits = {dtype for dtype in ("int64", "uint64") if whole and self.integers(dtype) is not None}
        inexact = self._first_inexact()
        return frozenset(fits | {"float64"} if inexact is None else fits), inexact

    def integers(self, dtype: str) -> np.ndarray | None:
        """All of them as integers, if that takes no look at single cells."""
        if self._has_point() or b"e" in self._data or b"E" in self._data:
            texts = pc.replace_substring_regex(self.texts, r"^\+|\.0*$", "")
        else:
            texts = pc.ascii_ltrim(self.texts, "+") if b"+" in self._data else self.texts
        try:
            return np.asarray(texts.cast(dtype).to_numpy())
        except pa.ArrowInvalid:
            return None

    def overflows(self) -> np.ndarray:
        infinite = np.isinf(self.values)
        return infinite & ~_mask(pc.match_substring_regex(self.texts, "[nN]")) if infinite.any() else infinite

    def _has_point(self) -> bool:
        return bool((_buffers(self.texts)[0] == ord(".")).any()) if self.marks else False

    def _has_leading_zero(self) -> bool:
        data, offsets = _buffers(self.texts)
        starts = offsets[:-1] + (data.take(offsets[:-1]) < ord("."))  # After a sign.
        second = data.take(starts + 1, mode="clip") - np.uint8(ord("0"))
        return bool(((data.take(starts) == ord("0")) & (second < 10) & (starts + 1 < offsets[1:])).any())

    def _first_inexact(self) -> int | None:
        """A decimal is rounded to the nearest float, as its writer expects. An integer must not be."""
        integers = _mask(pc.match_substring_regex(self.texts, "^[-+]?[0-9]{16,}$"))
        overflows = self.overflows()
        for index in np.flatnonzero(integers | overflows).tolist():
            if overflows[index] or int(self.texts[index].as_py()) != int(self.values[index]):
                return int(index)
        return None


def _whole_number(text: str, dtype: str) -> int | None:
    try:
        number, bounds = Decimal(text), np.iinfo(dtype)
        return int(number) if bounds.min <= number <= bounds.max and number == int(number) else None
    except InvalidOperation:
        return None


def _buffers(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of the cells, at least one, and each cell's offset in them."""
    data, offsets = Column.uniform(cells, len(cells)).text_buffers()
    return data if len(data) else np.frombuffer(b"x", np.uint8), offsets


def _with_points(cells: Any) -> Any:
    data, offsets = _buffers(cells)
    pointed = pa.py_buffer(data.tobytes().replace(b",", b"."))
    return pa.Array.from_buffers(pa.large_string(), len(cells), [None, pa.py_buffer(offsets), pointed])


def _mask(flags: Any) -> np.ndarray:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


@functools.lru_cache(8)
def _missing_tokens(missing: tuple[str, ...]) -> tuple[np.ndarray, Any]:
    starts = b"".join(token.encode()[:1] for token in missing)
    return byte_set(starts), pa.array(missing, pa.large_string())
