"""Parses numbers as people and programs spell them."""

import functools
import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.example.columns import as_numpy

_EXACT_IN_FLOAT = 2.0**53
_WIDE_SPACES = "\xa0\u2009\u202f"
_APOSTROPHES = "'\u2019"
_MINUS = "\u2212"
_NOT_FINITE = "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in "inf(?:inity)?|nan")
_FULL_WIDTH = {chr(ord(each) + 0xFEE0): each for each in "0123456789+-.,"}  # As typed in Japan.
_PLAIN_INITIALS = b"0123456789+-.,"
_INITIALS = _PLAIN_INITIALS + b"iInN" + _MINUS.encode()[:1]


@dataclass(frozen=True)
class Notation:
    """Says how numbers are written. Without `thousands`, any mark that can only be one is taken for it."""

    decimal: str = "."
    thousands: str | None = None

    @property
    def group_marks(self) -> str:
        if self.thousands is None:
            return ",.".replace(self.decimal, "") + _WIDE_SPACES + _APOSTROPHES
        return {" ": " " + _WIDE_SPACES, "'": _APOSTROPHES}.get(self.thousands, self.thousands)

    @functools.cached_property
    def pattern(self) -> str:
        """Return a regular expression for a number, which suits both `re` and pyarrow."""
        whole, point = "[0-9]+", f"[{self.decimal}]"
        if marks := self.group_marks:
            lakhs = f"(?:[{marks}][0-9]{{2}})*" if self.thousands == "," else ""
            whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}{lakhs}(?:[{marks}][0-9]{{3}})+)"
        usual = f"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+{_MINUS}]?[0-9]+)?"
        fortran = f"[0-9]*{point}[0-9]+[dD][-+][0-9]+"
        return f"^[-+{_MINUS}]?(?:{usual}|{fortran}|{_NOT_FINITE})$"

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None


class Strings:
    """Views a large_string array without nulls as bytes: most questions need no look at each cell."""

    def __init__(self, array: Any) -> None:
        self.array = array
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
        self.data: bytes = data[int(bounds[0]) : int(bounds[-1])].to_pybytes() if data else b""
        self.offsets = bounds - bounds[0] if bounds[0] else bounds
        self.initials = self.at(self.offsets[:-1]).tobytes()  # For an empty cell, a neighbour's byte.

    def __len__(self) -> int:
        return len(self.array)

    def at(self, positions: np.ndarray) -> np.ndarray:
        return np.frombuffer(self.data or b"x", np.uint8).take(positions, mode="clip")

    def holds(self, characters: str) -> bool:
        return any(character.encode() in self.data for character in characters)

    def with_points_for_commas(self) -> Any:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data.replace(b",", b"."))]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)


def has_any(data: bytes, members: bytes) -> bool:
    return any(member in data for member in members)


class Numerals:
    """Holds the numbers among some cells, as floats. `strays` marks the cells that are none."""

    def __init__(self, cells: Strings, notation: Notation) -> None:
        self.strays: np.ndarray | None = None
        self.values = np.empty(0)
        self._notation = notation
        if is_respelt := b"\xef" in cells.initials:
            array = cells.array
            for wide in filter(cells.holds, _FULL_WIDTH):
                array = pc.replace_substring(array, wide, _FULL_WIDTH[wide])
            cells = Strings(array)
        self._written = cells
        self._texts: Any = None  # As pyarrow spells them.
        if not has_any(cells.initials, _INITIALS):
            self.strays = np.ones(len(cells), bool)
        elif is_respelt or cells.initials.translate(None, _PLAIN_INITIALS) or not self._take_plain(cells):
            self._take_any(cells)

    @property
    def marks(self) -> frozenset[str]:
        """Return the decimal and thousands marks in the numbers."""
        possible = self._notation.decimal + self._notation.group_marks
        return frozenset(filter(self._written.holds, possible if len(self.values) else ""))

    def candidate_dtypes(self) -> tuple[frozenset[str], int | None]:
        """Return the types that hold all the numbers, and the first number that float64 does not."""
        if self._has_leading_zero:
            return frozenset(), None
        whole = self._is_whole()
        integer_types = (["int64", "uint64"] if self._low >= 0 else ["int64"]) if whole else []
        if self._is_small:
            return frozenset(["float64", *integer_types]), None
        dtypes = [dtype for dtype in integer_types if self.integers(dtype) is not None]
        inexact = self._first_inexact(whole)
        return frozenset([*dtypes, "float64"] if inexact is None else dtypes), inexact

    def integers(self, dtype: str) -> np.ndarray | None:
        """Return the numbers, if each is spelt as an integer that fits, or has only zeros after its point."""
        if self._is_whole() and self._is_small and (dtype == "int64" or self._low >= 0):
            return self.values.astype(dtype)
        texts = pc.ascii_ltrim(self._texts, "+") if self._written.holds("+") else self._texts
        if self._written.holds(self._notation.decimal):
            texts = pc.replace_substring_regex(texts, r"\.0*$", "")
        try:
            texts[:8].cast(dtype)
            return as_numpy(texts.cast(dtype))
        except pa.ArrowInvalid:
            return None

    def exact_integers(self, dtype: str) -> list[int | None]:
        """Parse integers slowly, in any spelling. None stands for a fraction, or one that does not fit."""
        return [_whole_number(text, dtype) for text in self._texts.to_pylist()]

    def overflows(self) -> np.ndarray:
        infinite = np.isinf(self.values)
        return (
            infinite & ~as_numpy(pc.match_substring_regex(self._texts, "[nN]"))
            if infinite.any()
            else infinite
        )

    def has_negative_zero(self) -> bool:
        return self._low <= 0 and bool((np.signbit(self.values) & (self.values == 0)).any())

    @functools.cached_property
    def _low(self) -> float:
        return float(self.values.min())

    @functools.cached_property
    def _is_small(self) -> bool:
        """Tell whether floats tell all integers in their range apart."""
        return self._low > -_EXACT_IN_FLOAT and bool(self.values.max() < _EXACT_IN_FLOAT)

    def _is_whole(self) -> bool:
        return not self._written.holds(self._notation.decimal + "eEnN")

    def _take_plain(self, cells: Strings) -> bool:
        point = self._notation.decimal == "."
        if cells.holds(",(" if point else ".("):  # pyarrow would also take -nan(1).
            return False
        texts = cells.array if point else cells.with_points_for_commas()
        try:
            if not self._notation.matches(cells.array[0].as_py()):  # Failing casts are slow.
                return False
            self.values = as_numpy(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            return False
        self._texts = texts
        return True

    def _take_any(self, cells: Strings) -> None:
        matched = pc.match_substring_regex(cells.array, self._notation.pattern)
        if matched.true_count < len(cells):
            self.strays = ~as_numpy(matched)
            self._written = Strings(cells.array.filter(matched))
        respellings = dict.fromkeys(self._notation.group_marks, "")
        respellings |= {self._notation.decimal: ".", _MINUS: "-", "d": "e", "D": "e"}
        self._texts = self._written.array
        for old, new in respellings.items():
            if old != new and self._written.holds(old):
                self._texts = pc.replace_substring(self._texts, old, new)
        self.values = as_numpy(self._texts.cast(pa.float64()))

    @functools.cached_property
    def _has_leading_zero(self) -> bool:
        texts = self._written if self._texts is self._written.array else Strings(self._texts)
        starts = texts.offsets[:-1] + (np.frombuffer(texts.initials, np.uint8) < ord("."))  # After a sign.
        zeros = texts.at(starts) == ord("0")
        starts += 1
        return bool(
            (zeros & (texts.at(starts) - np.uint8(ord("0")) < 10) & (starts < texts.offsets[1:])).any()
        )

    def _first_inexact(self, whole: bool) -> int | None:
        """Find the first integer that a float would round. A decimal may be rounded."""
        doubtful, overflows = np.abs(self.values) >= _EXACT_IN_FLOAT, self.overflows()
        if not whole:
            doubtful &= as_numpy(pc.match_substring_regex(self._texts, "^[-+]?[0-9]+$")) | overflows
        for index in np.flatnonzero(doubtful):
            if overflows[index] or int(self._texts[index].as_py()) != int(self.values[index]):
                return int(index)
        return None


def _whole_number(text: str, dtype: str) -> int | None:
    try:
        number, bounds = Decimal(text), np.iinfo(dtype)
        return int(number) if bounds.min <= number <= bounds.max and number == int(number) else None
    except InvalidOperation:
        return None
