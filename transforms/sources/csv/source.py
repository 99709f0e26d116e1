"""Opens a CSV file: scans it, settles what it leaves open, and makes a field of each column."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.recipe.csv import DEFAULT_MISSING, CsvOptions
from transforms.sources.base import PARSED_DTYPES, Box, Field, ReadOptions, Source
from transforms.sources.csv import notation
from transforms.sources.csv.cells import DATE_DTYPE, Cells, Tally
from transforms.sources.csv.layout import Layout, find_layout
from transforms.sources.csv.rows import PADDING
from transforms.sources.csv.scan import RowError, Scan, check_utf8, end_of_data, is_totals_row, scan
from transforms.sources.csv.table import Table
from transforms.sources.csv.text import UTF8, WESTERN, Text, find_text, refuse_damaged_utf8, western_warning

# Keeping parsed values beats parsing again for as long as the page cache is likely to hold them.
KEPT_SIZES = range(1 << 20, 4 << 30)

_KEY = "source.csv."
_MOST = 0.8
_NUMBER = r"[-+\u2212]?(?![\d.]*\. ?\d\d?\.)\d[\d.,'\s]*+"  # Not 14.03.2024, nor a version.
# A number with a currency, a unit, or a sign in an accountant's place.
_DECORATED = re.compile(
    rf"-?[$€£¥]? ?{_NUMBER}(?:-|[%‰$€£¥°]\w?|(?<=\s)[^\W\d][\w/]{{0,4}})?|\([$€£¥]?{_NUMBER}\)"
)


class CsvSource(Source):
    def __init__(
        self,
        text: Text,
        table: Table,
        fields: Mapping[str, Field],
        parsed: str | None,
        file: RangedFile | None = None,
    ) -> None:
        """Open a scanned file. `parsed` is the path at which the scan kept its values."""
        self.fields = fields
        self._opener = functools.partial(CsvSource, text, table, fields, parsed)
        self._table = table
        self._file = file or text.open()
        self._parsed = storage.open_ranged(parsed) if parsed and storage.exists(parsed) else None

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        return self._table.read(self._file, dtypes, box[0].start, box[0].stop, self._parsed)

    def opener(self) -> Callable[[], Source]:
        return self._opener

    def locate(self, row: int) -> str:
        return f"line {self._table.line_of(self._file, row)}"

    def close(self) -> None:
        self._file.close()
        if self._parsed:
            self._parsed.close()


def open_source(path: str, options: ReadOptions) -> Source:
    guessed = {key.removeprefix(_KEY): value for key, value in options.earlier_guesses.items()}
    earlier = CsvOptions.model_construct(
        **{key: guessed[key] for key in guessed.keys() & CsvOptions.model_fields}
    )
    settings = options.csv
    while True:
        text = find_text(path, settings.encoding, options.scratch)
        if text.encoding == WESTERN and options.csv.encoding is None:
            refuse_damaged_utf8(path)
        if text.compressed or text.encoding != UTF8:
            text.discard_copy()
        file = text.open()
        try:
            return _scan_file(text, file, settings, earlier, options)
        except BaseException as error:
            file.close()
            if not isinstance(error, RowError):
                raise
            if not error.remedy or any(getattr(settings, key) is not None for key in error.remedy):
                raise SourceError(f"line {error.lines}: {error.cause}") from None
            settings = settings.model_copy(update=error.remedy)


def _scan_file(
    text: Text, file: RangedFile, settings: CsvOptions, earlier: CsvOptions, options: ReadOptions
) -> CsvSource:
    layout = find_layout(file, settings, earlier, options)
    if any("\ufffd" in title for title in layout.titles):
        check_utf8(file.read_at(0, layout.start), first_line=1)
    tokens = DEFAULT_MISSING if settings.missing is None else settings.missing
    missing = tuple(token.strip(PADDING) for token in tokens)
    end = end_of_data(file, layout, settings.skip_footer or 0)
    candidates = notation.candidates(layout, settings, earlier, missing)
    dates, trim = _date_columns(settings, layout), settings.trim is not False
    parsed = _path_for_values(options.scratch, file.size)
    with storage.create(parsed, durable=False) if parsed else contextlib.nullcontext() as keep:
        found = scan(
            file, layout, end, candidates, lambda array: Cells(array, missing, trim), options.cores, keep
        )
    positions = {name: position for position, name in enumerate(layout.names)}
    table = Table(layout.dialect, candidates[0], missing, trim, positions, dates, found.blocks, found.tidy)
    if settings.skip_footer is None:
        _refuse_totals(table, file)
    chosen = notation.choose(
        found.tallies, layout, earlier, lambda position: table.first_with_mark(file, layout.names[position])
    )
    tallies = dict(zip(layout.names, found.tallies[chosen], strict=True))
    tokens_seen = {""}.union(*(tally.tokens for tally in tallies.values()))
    # A column with neither a title nor a value is only a separator at the end of each row.
    fields = {
        name: _field(name, tally, layout, table, file)
        for (name, tally), title in zip(tallies.items(), layout.titles, strict=True)
        if title or tally.filled or not any(layout.titles)
    }
    for name, field in fields.items() if settings.missing is None else ():
        if warning := _erased_value(tallies[name], layout.sample, positions[name], tokens_seen):
            fields[name] = dataclasses.replace(field, warning=warning, settled_by=None)
    dtypes = {name: field.candidate_dtypes for name, field in fields.items()}
    plain = frozenset(name for name in fields if tallies[name].plain)
    table = dataclasses.replace(table, notation=chosen, candidate_dtypes=dtypes, plain=plain)
    source = CsvSource(text, table, fields, parsed if chosen == candidates[0] else None, file)
    guesses = _guesses(text, layout, table, found, tokens_seen)
    source.guesses = {
        _KEY + key: value for key, value in guesses.items() if getattr(options.csv, key) is None
    }
    source.counters = {"empty rows": found.empty_rows} if found.empty_rows else {}
    if text.encoding == WESTERN and options.csv.encoding is None:
        source.warnings = [western_warning(file)]
    return source


def _path_for_values(scratch: str | None, size: int) -> str | None:
    worthwhile = scratch is not None and not storage.is_remote(scratch) and size in KEPT_SIZES
    return f"{scratch}.parsed" if worthwhile else None


def _date_columns(settings: CsvOptions, layout: Layout) -> dict[str, str]:
    known = {name.casefold(): name for name in layout.names} | {name: name for name in layout.names}
    dates = {}
    for asked, format in settings.dates.items():
        name = known.get(asked) or known.get(asked.strip().casefold())
        if name is None:
            raise SourceError(
                f"`source.csv.dates` names '{asked}', but the columns are {listed(layout.names)}."
            )
        dates[name] = format
    return dates


def _refuse_totals(table: Table, file: RangedFile) -> None:
    rows = table.last_rows(file, 20)
    if rows and is_totals_row(rows[-1], rows[:-1]):
        raise SourceError(
            f"line {table.line_of(file, table.blocks[-1].row - 1)} looks like a row of totals. "
            "Set `source.csv.skip_footer` to 1 to leave it out, or to 0 if it is a sample."
        )


def _field(name: str, tally: Tally, layout: Layout, table: Table, file: RangedFile) -> Field:
    position = table.positions[name]
    common: dict[str, Any] = {"optional": tally.filled < tally.rows, "hidden": layout.is_index(position)}
    common["is_blank"] = tally.filled == 0 < tally.rows
    if name in table.dates:
        return Field(DATE_DTYPE, (tally.rows,), 8 * tally.rows, **common)
    dtypes = tuple(dtype for dtype in PARSED_DTYPES if dtype in tally.candidate_dtypes or dtype == "string")
    warning = _why_text(name, tally, layout, table, file) if dtypes == ("string",) else None
    common["settled_by"] = "dtype" if warning else None
    title = layout.titles[position]
    if title and title != name:
        warning = warning or (
            f"more than one column is named '{title}', so column {position + 1} is '{name}'. "
            "Choose the names with `source.csv.columns`."
        )
    nbytes = 8 * tally.rows + (tally.size if dtypes == ("string",) else 0)
    return Field(dtypes[0], (tally.rows,), nbytes, dtypes, warning=warning, **common)


def _why_text(name: str, tally: Tally, layout: Layout, table: Table, file: RangedFile) -> str | None:
    """Return a warning for a column that its user probably takes for numbers."""
    if tally.stray is None:
        return tally.inexact and (
            f"{table.cell_at(file, name, *tally.inexact)} fits no number type together with the rest, so "
            "the column is read as text. Give the feature `dtype: float64` to round it."
        )
    strays = tally.filled - tally.numbers
    sample = [cells[table.positions[name]] for cells in layout.sample[:50]]
    decorated = _DECORATED.fullmatch(tally.stray[1]) and all(
        cell in table.missing or _DECORATED.fullmatch(cell) for cell in sample
    )
    if not decorated and not (tally.numbers and strays <= max(1, tally.filled // 5)):
        return None
    return (
        f"{table.cell_at(file, name, *tally.stray)} is not a number, so the column is read as text "
        f"({tally.numbers:,} of its {tally.filled:,} cells are numbers). Correct such cells, list them in "
        "`source.csv.missing`, or check `source.csv.decimal` and `source.csv.thousands`. "
        "If it is text, give the feature `dtype: string`."
    )


def _erased_value(tally: Tally, sample: list[list[str]], position: int, tokens: set[str]) -> str | None:
    """Return a warning if a spelling of "missing" looks like the column's values, as NA does among US, DE."""
    if tally.stray is None or tally.candidate_dtypes or not tally.tokens:
        return None
    values = {cells[position] for cells in sample} - tally.tokens | {tally.stray[1]}
    for token in sorted(filter(str.isalpha, tally.tokens)):
        cases = list(map(str.isupper, token))
        alike = [value for value in values if value.isalpha() and list(map(str.isupper, value)) == cases]
        if len(alike) >= len(values) * _MOST:
            return (
                f"{token} is read as a missing value, but looks like the others, such as {min(alike)}. Set "
                f"`source.csv.missing: {json.dumps(sorted(tokens - {token}))}` to keep it, or "
                f"`source.csv.missing: {json.dumps(sorted(tokens))}` if it is missing."
            )
    return None


def _guesses(text: Text, layout: Layout, table: Table, found: Scan, tokens: set[str]) -> dict[str, Any]:
    """Return the settings that the file gives evidence for, and no others, since an append relies on them."""
    guesses: dict[str, Any] = {
        "encoding": text.encoding,
        "separator": layout.dialect.separator,
        "header": layout.header,
    }
    if layout.dialect.quote != '"':
        guesses["quote"] = layout.dialect.quote
    if layout.dialect.escape:
        guesses["escape"] = layout.dialect.escape
    if layout.skip_lines:
        guesses["skip_lines"] = layout.skip_lines
    numeric = [tally for tally in found.tallies[table.notation] if tally.candidate_dtypes]
    if any(tally.marks & {".", ","} for tally in numeric):
        guesses["decimal"] = table.notation.decimal
    if thousands := notation.thousands_mark(table.notation, numeric):
        guesses["thousands"] = thousands
    if any(tally.trimmed and not tally.candidate_dtypes for tally in found.tallies[table.notation]):
        guesses["trim"] = True
    if tokens - {""}:
        guesses["missing"] = sorted(tokens)
    return guesses
