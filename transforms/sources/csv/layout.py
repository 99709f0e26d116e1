"""Finds the table in the first rows of a file: its separator, its header and where its data starts."""

import codecs
import functools
import itertools
import re
import unicodedata
from dataclasses import dataclass

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile
from transforms import limits
from transforms.recipe.csv import CsvOptions
from transforms.sources.api import ReadOptions
from transforms.sources.common.members import unique_names
from transforms.sources.csv.header import Sample
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.rows import Dialect, Rows, find_quotes, whole_rows
from transforms.sources.csv.text import refuse_other_formats

_SEPARATORS = "\t;|,"  # Of two that fit equally well, the first is less likely to be part of the text.
_HEAD_BYTES = 64 << 10
_FEWEST_ROWS, _MOST_ROWS = 8, 400
_EXCEL_HINT = re.compile(rb'"?sep=([!#-&(-\[\]-~\t])"?[,;\t]*(?:\r\n?|\n)')
_INDEX_NAME = re.compile(r"(Unnamed: 0(\.\d+)?)?")
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|$)")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    skip_lines: int
    header: bool
    titles: list[str]  # One for each column, as the file or the recipe gives them.
    start: int  # The offset of the first data row.
    line: int  # The line number at `start`.
    sample: list[list[str]]  # The first data rows.
    header_row: bytes  # As written. Empty unless it is unlike any sample.

    @functools.cached_property
    def names(self) -> list[str]:
        return unique_names(self.titles)

    def is_index(self, position: int) -> bool:
        """Tell whether a column holds the row labels that pandas and R write."""
        title = self.titles[position]
        unnamed = self.header and any(self.titles) and _INDEX_NAME.fullmatch(title) is not None
        return unnamed and (position == 0 or title != "")


def find_layout(file: RangedFile, options: CsvOptions, earlier: CsvOptions, reading: ReadOptions) -> Layout:
    """Find the table in a file. `earlier` decides only what the file leaves open."""
    start = len(codecs.BOM_UTF8) if file.read_at(0, 3) == codecs.BOM_UTF8 else 0
    hint = _EXCEL_HINT.match(file.read_at(start, 1024))
    skipped = int(bool(hint)) if options.skip_lines is None else options.skip_lines
    start = _after_lines(file, start, skipped)
    separator = options.separator or (hint[1].decode() if hint else None)
    if not separator:
        refuse_other_formats(file, start)
    sample = _best_sample(file, start, separator, options, earlier)
    if not sample.cells:
        where = f"below line {skipped}. Check `source.csv.skip_lines`" if skipped else "in it. Fetch it again"
        raise SourceError(f"the file is empty: there is no table {where}.")
    rows = sample.rows

    def line_of(row: int) -> int:
        return skipped + rows.lines_before(int(rows.starts[row])) + 1

    top = sample.first_table_row() if options.skip_lines is None else 0
    header = options.header
    if header is None:
        by_types = sample.is_header(top, options.columns)
        header = by_types if options.columns else sample.reconsider(top, by_types, reading.wanted_names)
    if header is None:
        header = earlier.header
    if header is None:
        has_two = sample.is_second_header(top + 1)
        raise SourceError(
            f"line {line_of(top)} could be the column names or the first sample. "
            "Set `source.csv.header: true` or `source.csv.header: false`."
            + " If the next line has names too, also set `source.csv.skip_after_header: 1`."
            * has_two
        )
    first = top + header + (options.skip_after_header or 0)
    if header and options.skip_after_header is None and sample.is_second_header(first):
        raise SourceError(
            f"lines {line_of(top)} and {line_of(first)} could both be column names. If the "
            f"first has the names, set `source.csv.skip_after_header: 1`; if the second, "
            f"`source.csv.skip_lines: {line_of(first) - 1}`. If the second is a sample, set "
            "`source.csv.skip_after_header: 0`."
        )
    titles = _titles(sample, top, first, header, options.columns, line_of(top))
    offset = int(rows.starts[first]) if first < len(rows) else len(rows.data)
    data = [cells for cells in sample.cells[first:] if len(cells) == len(titles)]
    line = skipped + rows.lines_before(offset) + 1
    header_row = (
        bytes(rows.data[rows.starts[top] : rows.ends[top]]) if header and sample.is_distinct(top) else b""
    )
    above = line_of(top) - 1 if top else skipped
    return Layout(rows.dialect, above, header, titles, start + offset, line, data, header_row)


def _titles(
    sample: Sample, top: int, first: int, header: bool, given: list[str] | None, line: int
) -> list[str]:
    titles = [unicodedata.normalize("NFC", cell) if header else "" for cell in sample.cells[top]]
    if header:
        titles[0] = titles[0].removeprefix("# ")  # As numpy.savetxt writes it.
        if titles[0] == "#" and len(titles) > sample.width:
            del titles[0]
        titles = sample.widened(titles, first)
    if len(titles) > limits.FEATURES:
        raise SourceError(
            f"line {line} has more cells than the limit of {limits.FEATURES:,} columns. "
            "Store such wide data as an array, in NPY or HDF5."
        )
    if given is not None and len(given) != len(titles):
        raise SourceError(
            f"line {line} has {len(titles)} cells, but `source.csv.columns` has {len(given)} names. "
            "Give one for each column."
        )
    return given or titles


def _best_sample(
    file: RangedFile, start: int, separator: str | None, options: CsvOptions, earlier: CsvOptions
) -> Sample:
    def sample(separator: str) -> Sample:
        dialect = Dialect(separator, '"' if options.quote is None else options.quote, options.escape or "")
        return Sample(_head(file, start, dialect, options.skip_after_header or 0), _MOST_ROWS, options)

    if separator:
        return sample(separator)
    commas = sample(",")
    data = commas.rows.data
    samples = [commas if mark == "," else sample(mark) for mark in _SEPARATORS if mark.encode() in data]
    tables = [found for found in samples if found.width > 1]
    if tables:
        most = max(found.regular_rows for found in tables)
        tables = [found for found in tables if found.regular_rows == most]
        best = tables[0] if len(tables) == 1 else max(tables, key=Sample.typed_share)
        if best is commas and _is_one_column_of_numbers(commas):
            return sample(";")
        if commas.width > 1 or not _is_text_with_marks(best):
            return best
    elif b" " in data and (spaces := sample(" ")).cells and spaces.is_table_of_numbers():
        return spaces
    # One column. An unquoted comma in it is then a row of the wrong width, unless it is known to be text.
    return sample(earlier.separator) if earlier.separator not in (None, ",", " ") else commas


def _is_one_column_of_numbers(commas: Sample) -> bool:
    """Tell whether this is one name above numbers with decimal commas."""
    name, *rows = commas.cells
    return len(name) == 1 and all(Notation(",").matches(",".join(cells)) for cells in rows)


def _is_text_with_marks(sample: Sample) -> bool:
    """Tell whether this is one named column, some of whose cells hold what looks like a separator."""
    return len(sample.cells[sample.first_table_row()]) == 1 and sample.regular_rows < len(sample.cells) - 1


def _head(file: RangedFile, start: int, dialect: Dialect, skipped_rows: int) -> Rows:
    size = _HEAD_BYTES
    while True:
        data = bytes(file.read_at(start, size))
        if start + size >= file.size:
            return Rows(data, dialect)
        rows = Rows(data[: whole_rows(data, find_quotes(data, dialect))], dialect)
        if len(rows) >= _FEWEST_ROWS + skipped_rows or (size >= limits.CSV_ROW_BYTES and len(rows)):
            return rows
        if size >= limits.CSV_ROW_BYTES:
            raise SourceError(row_too_long("the first row"))
        size *= 4


def _after_lines(file: RangedFile, start: int, count: int) -> int:
    size = _HEAD_BYTES
    while count and start < file.size:
        data = file.read_at(start, size)
        ends = [line.end() for line in itertools.islice(_LINE.finditer(data), count)]
        if start + size < file.size:
            ends = [end for end in ends if end < len(data)]
        if ends:
            start, count = start + ends[-1], count - len(ends)
        elif (size := size * 4) > limits.CSV_ROW_BYTES:
            raise SourceError(row_too_long("a line above the table"))
    return start


def row_too_long(which: str) -> str:
    return (
        f"{which} is longer than the limit of {limits.CSV_ROW_BYTES >> 20} MiB. The usual cause is a quote "
        'that is never closed: close it, or set `source.csv.quote: ""` if quotes are ordinary text.'
    )
