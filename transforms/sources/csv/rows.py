"""Cuts CSV text into rows and cells. Rows are found here, so that pyarrow only ever gets whole ones."""

import codecs
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardwright import kernel
from transforms import limits

# Trimmed from both ends of each cell, except from text in quotes.
PADDING = " \t\0\xa0\u2007\u2009\u202f\u3000\ufeff"
PADDING_INITIALS = bytes({mark.encode()[0] for mark in PADDING})
PADDING_FINALS = bytes({mark.encode()[-1] for mark in PADDING})
# pyarrow does not tell which cells were quoted. Where it matters they start with this, which is not UTF-8.
QUOTED = b"\xff"

Bytes = bytes | bytearray

_LF, _CR = b"\n\r"
_NOWHERE = np.empty(0, np.int64)
_SPARE_SPACES = re.compile(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^ \r\n])')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str = ""

    @property
    def blanks(self) -> bytes:
        """Return the bytes that an empty row may hold. Old programs end a file with Ctrl-Z."""
        return b" \t\0\x1a" + self.separator.encode()


@dataclass
class Quotes:
    """Locates the quoted parts of some text. One that is never closed ends with the text."""

    opens: np.ndarray
    closes: np.ndarray
    stray: int | None = None  # The first quote that opens a cell and does not enclose it.
    edits: list[tuple[int, int, bytes]] = field(default_factory=list)  # What pyarrow needs replaced.

    def before(self, end: int) -> "Quotes":
        """Return the quotes of the rows up to `end`."""
        count = int(np.searchsorted(self.opens, end))
        stray = self.stray if self.stray is not None and self.stray < end else None
        return Quotes(self.opens[:count], self.closes[:count], stray, [e for e in self.edits if e[0] < end])

    def outside(self, positions: np.ndarray) -> np.ndarray:
        if not len(self.opens):
            return positions
        return positions[np.searchsorted(self.opens, positions) == np.searchsorted(self.closes, positions)]


class Rows:
    """Finds the rows in text that starts with one. Empty rows are left out."""

    def __init__(self, data: Bytes, dialect: Dialect, quotes: Quotes | None = None) -> None:
        self.data = data
        self.dialect = dialect
        self.quotes = quotes or find_quotes(data, dialect)
        codes = np.frombuffer(data, np.uint8)
        breaks = _find(data, _LF)
        self.line_ends = breaks
        if b"\r" in data:
            returns = _find(data, _CR)
            alone = returns[codes.take(returns + 1, mode="clip") != _LF]
            self.line_ends = np.sort(np.concatenate([breaks, alone]), kind="stable")
            breaks = np.sort(np.concatenate([breaks, returns]), kind="stable")
        breaks = self.quotes.outside(breaks)
        starts, ends = np.append(0, breaks + 1), np.append(breaks, len(data))
        starts, ends = starts[starts < ends], ends[starts < ends]
        blanks = dialect.blanks
        blank = byte_set(blanks)
        doubtful = np.flatnonzero(blank[codes[starts]] & blank[codes[ends - 1]]).tolist()
        empty = [row for row in doubtful if not data[starts[row] : ends[row]].strip(blanks)]
        self._empty = [(int(starts[row]), int(ends[row]), b"") for row in empty]
        self.starts, self.ends = (
            (np.delete(starts, empty), np.delete(ends, empty)) if empty else (starts, ends)
        )
        self._edits = sorted(self._empty + self.quotes.edits + _marks_on_padded_text(codes, self.quotes))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def empty_rows(self) -> int:
        return len(self._empty)

    @property
    def is_tidy(self) -> bool:
        """Tell whether pyarrow can take the text as it is."""
        return not self._edits and self.dialect.separator != " "

    def lines_before(self, position: int) -> int:
        return int(np.searchsorted(self.line_ends, position))

    def text(self, start: int, stop: int) -> Bytes | memoryview:
        """Return one or more rows in the form that pyarrow takes."""
        position, end = int(self.starts[start]), int(self.ends[stop - 1]) + 1
        if self.is_tidy:
            return memoryview(self.data)[position:end]
        pieces = []
        for first, last, replacement in self._edits:
            if position <= first < end:
                pieces += [self.data[position:first], replacement]
                position = last
        text = b"".join([*pieces, self.data[position:end]])
        return _squeeze(text) if self.dialect.separator == " " else text

    def cells(self, row: int) -> list[str]:
        """Return one row's trimmed cells, for sniffing and messages, up to just past the limit on columns."""
        data = self.data[self.starts[row] : self.ends[row]]
        separator, quote = self.dialect.separator, self.dialect.quote
        text = (_squeeze(data) if separator == " " else data).decode(errors="replace")
        if not quote or quote not in text:
            return [cell.strip(PADDING) for cell in text.split(separator, limits.FEATURES)]
        matches = _cell_pattern(self.dialect).finditer(text + separator)
        found = [match.groups("") for match in itertools.islice(matches, limits.FEATURES + 1)]
        return [(plain or quoted.replace(quote * 2, quote)).strip(PADDING) for quoted, plain in found]


def parse(text: Bytes | memoryview, dialect: Dialect, width: int, positions: Sequence[int]) -> list[Any]:
    """Cut out the columns at these positions, as text. Raises ArrowInvalid for a row of another width."""
    names = list(map(str, positions))
    if text[-1] not in (_LF, _CR) or text[:3] == codecs.BOM_UTF8:  # pyarrow would drop the mark, and its row.
        text = b"\n" + text + b"\n"
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=_positions(width)),
        csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.quote or False, newlines_in_values=True
        ),
        csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.large_string()), include_columns=names
        ),
    )
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]


def find_quotes(data: Bytes, dialect: Dialect) -> Quotes:
    quote = dialect.quote.encode()
    if not quote or quote not in data:
        return Quotes(_NOWHERE, _NOWHERE)
    codes = np.frombuffer(data, np.uint8)
    found = _find(data, quote[0])
    opens, closes = found[0::2], found[1::2]
    border = byte_set(b"\r\n" + quote + dialect.separator.encode())
    neighbours = codes.take(np.concatenate([opens - 1, closes + 1]), mode="clip")
    if border[neighbours].all() and not (dialect.escape and dialect.escape.encode() in data):
        closes = np.append(closes, len(data))[: len(opens)]
        apart = opens[1:] != closes[:-1] + 1  # Else the two are one doubled quote.
        return Quotes(opens[np.append(True, apart)], closes[np.append(apart, True)])
    return _walk_quotes(data, dialect)


def whole_rows(data: Bytes, quotes: Quotes) -> int:
    """Return the length of the part of `data` that surely ends with a row; 0 if there is none."""
    end = len(data) - data.endswith(b"\r")  # Its line feed may follow.
    while (position := _last_break(data, end)) >= 0:
        stretch = int(np.searchsorted(quotes.opens, position)) - 1
        if stretch < 0 or quotes.closes[stretch] < position:
            return position + 1
        end = int(quotes.opens[stretch])
    return 0


@functools.cache
def byte_set(members: bytes) -> np.ndarray:
    """Return a table that says of each byte value whether it is among `members`."""
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def _find(data: Bytes, byte: int) -> np.ndarray:
    if kernel.native:
        return np.frombuffer(kernel.native.find(data, byte), np.int64)
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte)


def _marks_on_padded_text(codes: np.ndarray, quotes: Quotes) -> list[tuple[int, int, bytes]]:
    firsts = quotes.opens + 1
    padded = byte_set(PADDING_INITIALS)[codes.take(firsts, mode="clip")]
    padded |= byte_set(PADDING_FINALS)[codes[quotes.closes - 1]]
    return [(first, first, QUOTED) for first in firsts[padded].tolist()]


def _last_break(data: Bytes, end: int) -> int:
    feed = data.rfind(b"\n", 0, end)
    return max(feed, data.rfind(b"\r", feed + 1, end))


def _walk_quotes(data: Bytes, dialect: Dialect) -> Quotes:
    """Find quotes slowly, which copes with backslashes, spaces around them, and quotes in plain cells."""
    quote, borders = dialect.quote.encode(), b"\r\n" + dialect.separator.encode()
    padding = b" \t".replace(dialect.separator.encode(), b"")
    body = re.compile(_quoted_body(dialect).encode(), re.DOTALL)
    ending = re.compile(b"[%s]*+(?![^%s])" % (padding, re.escape(borders)))
    opens, closes, edits, stray = [], [], [], None
    position = 0
    while (opening := data.find(quote, position)) >= 0:
        start, position = opening, opening + 1
        while start and data[start - 1] in padding:
            start -= 1
        if start and data[start - 1] not in borders:
            continue
        closing = body.match(data, position).end()  # type: ignore[union-attr]
        after = ending.match(data, closing + 1)
        if after is None:
            stray = opening if stray is None else stray
            continue
        opens.append(opening)
        closes.append(closing)
        if start < opening:
            edits.append((start, opening, b""))
        if after[0]:
            edits.append((*after.span(), b""))
        if dialect.escape:
            edits += _unescape(data, position, closing, quote)
        position = closing + 1
    return Quotes(np.array(opens, np.int64), np.array(closes, np.int64), stray, edits)


def _unescape(data: Bytes, start: int, stop: int, quote: bytes) -> Iterator[tuple[int, int, bytes]]:
    for escaped in re.compile(rb"\\([\\%s])" % quote).finditer(data, start, stop):
        yield escaped.start(), escaped.start() + 1, quote if escaped[1] == quote else b""


def _quoted_body(dialect: Dialect) -> str:
    quote = dialect.quote
    if dialect.escape:
        return rf"(?:[^{quote}\\]++|{quote}{quote}|\\.?)*+"
    return f"(?:[^{quote}]++|{quote}{quote})*+"


@functools.cache
def _cell_pattern(dialect: Dialect) -> re.Pattern[str]:
    separator, quote = re.escape(dialect.separator), dialect.quote
    padding = "[{}]*+".format(" \t".replace(dialect.separator, ""))
    quoted = f"{padding}{quote}({_quoted_body(dialect)}){quote}{padding}"
    return re.compile(f"(?:{quoted}|([^{separator}]*+)){separator}", re.DOTALL)


def _squeeze(text: Bytes) -> Bytes:
    """Leave one space between cells and none around rows."""
    spare = (b"  ", b"\n ", b"\r ", b" \n", b" \r")
    if text.startswith(b" ") or text.endswith(b" ") or any(pair in text for pair in spare):
        return _SPARE_SPACES.sub(rb"\1", text)
    return text


@functools.lru_cache(8)
def _positions(width: int) -> list[str]:
    return [str(position) for position in range(width)]
