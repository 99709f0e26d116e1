"""Passes once over a table's rows, to find where they are and what each column holds."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile
from transforms import limits
from transforms.core.parallel import map_in_order
from transforms.sources.api import ReadOptions
from transforms.sources.csv.cells import Cells, Tally
from transforms.sources.csv.layout import Layout, row_too_long
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.ordinary import Typed, ordinary_columns
from transforms.sources.csv.parsed import pack
from transforms.sources.csv.rows import Bytes, Quotes, Rows, find_quotes, parse, whole_rows
from transforms.sources.csv.text import not_encoded

BLOCK_BYTES = 4 << 20

_WIDEST_BLOCK = 32 << 20  # Blocks grow with the table's width, since each column of one has a fixed cost.
_TAIL_BYTES = 64 << 10


class RowError(Exception):
    """Reports a bad row, `lines` below its block's start. The scan adds the lines of the blocks before."""

    def __init__(self, lines: int, cause: str = "", remedy: dict[str, str] | None = None) -> None:
        self.lines = lines
        self.cause = cause
        self.remedy = remedy or {}  # A setting that would explain it, if the recipe leaves that open.


class BlockStart(NamedTuple):
    offset: int
    line: int
    row: int
    parsed: int = 0  # The offset of its values in the file that keeps them.


@dataclass
class Scan:
    tallies: dict[Notation, list[Tally]]
    blocks: list[BlockStart]  # Where each block starts, and where the last one ends.
    empty_rows: int = 0
    tidy: bool = True


def scan(
    file: RangedFile,
    layout: Layout,
    end: int,
    notations: Sequence[Notation],
    missing: tuple[str, ...],
    trim: bool,
    options: ReadOptions,
    keep: BinaryIO | None,
) -> Scan:
    """Tally each column under each notation, and `keep` its values under the first.

    The `lines` of a RowError is the line number in the file.
    """
    width = len(layout.titles)

    def scan_block(piece: tuple[bytearray, Quotes] | RowError) -> tuple[Scan, bytes]:
        if isinstance(piece, RowError):
            raise piece
        rows = Rows(piece[0], layout.dialect, piece[1])
        found = Scan({notation: [] for notation in notations}, [], rows.empty_rows, rows.is_tidy)
        values = []
        _refuse_header(rows, layout.header_row)
        _check_text(rows)
        for typed in type_columns(rows, width, notations, missing, trim) if len(rows) else ():
            for tallies, tally in zip(found.tallies.values(), typed.tallies, strict=True):
                tallies.append(tally)
            if keep:
                values.append(typed.read())
        packed = pack(values, options.float32) if keep else b""
        found.blocks.append(BlockStart(len(rows.data), len(rows.line_ends), len(rows), len(packed)))
        return found, packed

    total = Scan(
        {notation: [Tally()] * width for notation in notations}, [BlockStart(layout.start, layout.line, 0)]
    )
    try:
        for found, packed in map_in_order(scan_block, _pieces(file, layout, end), options.cores):
            if keep:
                keep.write(packed)
            total.blocks.append(BlockStart(*np.add(total.blocks[-1], found.blocks[0]).tolist()))
            total.empty_rows += found.empty_rows
            total.tidy &= found.tidy
            for notation, tallies in found.tallies.items():
                if tallies:
                    total.tallies[notation] = list(map(Tally.then, total.tallies[notation], tallies))
    except RowError as error:
        error.lines += total.blocks[-1].line
        raise
    return total


def type_columns(
    rows: Rows, width: int, notations: Sequence[Notation], missing: tuple[str, ...], trim: bool
) -> Iterator[Typed]:
    """Find what each column of a block holds. pyarrow parses only those that the kernel does not."""
    text = rows.text(0, len(rows))
    found = ordinary_columns(text, rows.dialect, len(rows), width, notations, missing)
    others = [position for position in range(width) if position not in found]
    arrays = iter(_cells(rows, text, width, others) if others else ())
    for position in range(width):
        yield found.get(position) or _type(Cells(next(arrays), missing, trim), notations)


def end_of_data(file: RangedFile, layout: Layout, footer_lines: int) -> int:
    """Return the offset of the footer."""
    size = _TAIL_BYTES
    while footer_lines:
        start = max(layout.start, file.size - size)
        lines = Rows(bytes(file.read_at(start, size)), dataclasses.replace(layout.dialect, quote=""))
        if len(lines) > footer_lines:
            return start + int(lines.starts[-footer_lines])
        if start == layout.start:
            return start
        if (size := size * 4) > limits.CSV_ROW_BYTES:
            raise SourceError(row_too_long("the footer"))
    return file.size


def check_utf8(data: Bytes, first_line: int = 0) -> None:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise RowError(line, not_encoded("UTF-8", error)) from None


def _pieces(file: RangedFile, layout: Layout, end: int) -> Iterator[tuple[bytearray, Quotes] | RowError]:
    """Yield blocks of whole rows. An error is yielded too, so that those of earlier blocks come first."""
    usual = max(BLOCK_BYTES, min(_WIDEST_BLOCK, BLOCK_BYTES * len(layout.titles) // 128))
    offset, size = layout.start, usual
    while offset < end:
        data = file.read_at(offset, min(size, end - offset))
        quotes = find_quotes(data, layout.dialect)
        length = len(data) if offset + size >= end else whole_rows(data, quotes)
        if length:
            del data[length:]
            yield data, quotes.before(length)
            offset, size = offset + length, usual
        elif size < limits.CSV_ROW_BYTES:
            size = min(size * 4, limits.CSV_ROW_BYTES)
        else:
            yield RowError(0, row_too_long("the row"))
            return


def _check_text(rows: Rows) -> None:
    data, quotes = rows.data, rows.quotes
    check_utf8(data)
    if quotes.stray is not None:
        raise _quote_error(
            rows, quotes.stray, "a cell starts with a quote, but does not end with the next one"
        )
    if len(quotes.closes) and quotes.closes[-1] == len(data):
        raise _quote_error(rows, int(quotes.opens[-1]), "a quote is never closed")


def _cells(rows: Rows, text: Bytes | memoryview, width: int, positions: list[int]) -> list[pa.Array]:
    try:
        columns = parse(text, rows.dialect, width, positions)
    except pa.ArrowInvalid:
        columns = []
    if not columns or len(columns[0]) != len(rows):
        raise _width_error(rows, width)
    return columns


def _type(cells: Cells, notations: Sequence[Notation]) -> Typed:
    tallies = [cells.tally(notations[0])]
    for notation in notations[1:]:
        last = tallies[-1]
        tallies.append(cells.tally(notation) if last.marks or last.numbers < last.filled else last)
    return Typed(tallies, lambda: cells.read_narrowest(tallies[0].candidate_dtypes, notations[0]))


def _refuse_header(rows: Rows, header: bytes) -> None:
    starts = rows.starts[rows.ends - rows.starts == len(header)]
    codes = np.frombuffer(rows.data, np.uint8)
    for position, code in enumerate(header):
        if not len(starts := starts[codes[starts + position] == code]):
            return
    for start in starts[:1]:
        raise RowError(
            rows.lines_before(start),
            "it repeats the header, as when files are joined. Remove it, or give the files one by one.",
        )


def _quote_error(rows: Rows, position: int, cause: str) -> RowError:
    fix = (
        'Quote the whole cell and double the quotes in it, or set `source.csv.quote: ""` if quotes are '
        "ordinary text."
    )
    remedy = {}
    if not rows.dialect.escape and re.compile(rb'"[^"]*+(?<=\\)"').match(rows.data, position):
        remedy = {"escape": "\\"}
    elif rows.dialect.separator == "\t":  # Most programs that write tabs never quote.
        remedy = {"quote": ""}
    return RowError(rows.lines_before(position), f"{cause}. {fix}", remedy)


def _width_error(rows: Rows, width: int) -> RowError:
    for row in range(len(rows)):
        cells = rows.cells(row)
        if len(cells) != width:
            fix = (
                "Quote the cells that hold the separator. If the first cells are row names, as R writes "
                "them, put a separator in front of the column names"
                if len(cells) > width
                else "Add the separators that it lacks, or fetch the file again if it is cut short"
            )
            return RowError(
                rows.lines_before(int(rows.starts[row])),
                f"expected {width} cell{'s' * (width > 1)} with {rows.dialect.separator!r} between them, "
                f"found {len(cells)}. {fix}. If the table was misjudged, set `separator`, `skip_lines` or "
                "`skip_footer` in `source.csv`.",
            )
    return RowError(
        0, "the rows from here on cannot be told apart. Check their quotes and hidden characters."
    )
