"""Opens a CSV file: scans it, settles what it leaves open, and makes a field of each column."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.recipe.csv import DEFAULT_MISSING, CsvOptions
from transforms.sources.api import PARSED_DTYPES, ArraySource, Field, ReadOptions, Slices
from transforms.sources.csv import notation
from transforms.sources.csv.ambiguities import Columns
from transforms.sources.csv.cells import DATE_DTYPE, Tally
from transforms.sources.csv.layout import Layout, find_layout
from transforms.sources.csv.margins import refuse_totals
from transforms.sources.csv.rows import PADDING
from transforms.sources.csv.scan import RowError, Scan, check_utf8, end_of_data, scan
from transforms.sources.csv.table import Table
from transforms.sources.csv.text import UTF8, Text, find_text

# Keeping parsed values beats parsing again for as long as the page cache is likely to hold them.
KEPT_SIZES = range(1 << 20, 4 << 30)

_KEY = "source.csv."


class CsvSource(ArraySource):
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

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return self._table.read(self._file, dtypes, slices[0].start, slices[0].stop, self._parsed)

    def opener(self) -> Callable[[], ArraySource]:
        return self._opener

    def locate(self, row: int) -> str:
        return f"line {self._table.line_of(self._file, row)}"

    def close(self) -> None:
        self._file.close()
        if self._parsed:
            self._parsed.close()


def open_source(path: str, options: ReadOptions) -> ArraySource:
    guessed = {key.removeprefix(_KEY): value for key, value in options.earlier_guesses.items()}
    earlier = CsvOptions.model_construct(
        **{key: guessed[key] for key in guessed.keys() & CsvOptions.model_fields}
    )
    settings = options.csv
    while True:
        text = find_text(path, settings.encoding, options.scratch)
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
    dates, trim = _by_column("dates", settings.dates, layout), settings.trim is not False
    parsed = _path_for_values(options.scratch, file.size)
    with storage.create(parsed, durable=False) if parsed else contextlib.nullcontext() as keep:
        found = scan(file, layout, end, candidates, missing, trim, options, keep)
    positions = {name: position for position, name in enumerate(layout.names)}
    table = Table(layout.dialect, candidates[0], missing, trim, positions, dates, found.blocks, found.tidy)
    if settings.skip_footer is None:
        refuse_totals(table, file)
    chosen = notation.choose(
        found.tallies, layout, earlier, lambda position: table.first_with_mark(file, layout.names[position])
    )
    tallies = dict(zip(layout.names, found.tallies[chosen], strict=True))
    types = _by_column("types", settings.types, layout, must_exist=False)
    texts = frozenset(name for name, kind in types.items() if kind == "text")
    table = dataclasses.replace(table, notation=chosen, texts=texts)
    tokens_seen = {""}.union(*(tally.tokens for name, tally in tallies.items() if name not in texts))
    # A column with neither a title nor a value is only a separator at the end of each row.
    fields = {
        name: _field(name, tally, layout, table)
        for (name, tally), title in zip(tallies.items(), layout.titles, strict=True)
        if title or tally.filled or not any(layout.titles)
    }
    numeric = (tally.tokens for tally in tallies.values() if tally.numbers and tally.candidate_dtypes)
    tokens_needed = tokens_seen.union(settings.missing or earlier.missing or ())
    columns = Columns(layout, table, file, options, types, tokens_needed, set().union(*numeric))
    fields = {name: columns.with_doubts(name, field, tallies[name]) for name, field in fields.items()}
    dtypes = {name: field.candidate_dtypes for name, field in fields.items() if name not in types}
    table = dataclasses.replace(table, candidate_dtypes=dtypes)
    for name in dtypes if parsed and options.float32 else ():
        if tallies[name].numbers and "float64" in dtypes[name]:
            fields[name] = dataclasses.replace(fields[name], prefers_float32=True)
    source = CsvSource(text, table, fields, parsed if chosen == candidates[0] else None, file)
    guesses = _guesses(text, layout, table, found, tokens_seen)
    source.guesses = {
        _KEY + key: value for key, value in guesses.items() if getattr(options.csv, key) is None
    }
    source.counters = {"empty rows": found.empty_rows} if found.empty_rows else {}
    return source


def _path_for_values(scratch: str | None, size: int) -> str | None:
    worthwhile = scratch is not None and not storage.is_remote(scratch) and size in KEPT_SIZES
    return f"{scratch}.parsed" if worthwhile else None


def _by_column(
    key: str, settings: Mapping[str, str], layout: Layout, *, must_exist: bool = True
) -> dict[str, str]:
    """Respell the column names in a key of `source.csv` as this file has them."""
    known = {name.casefold(): name for name in layout.names} | {name: name for name in layout.names}
    found = {}
    for asked, setting in settings.items():
        if name := known.get(asked) or known.get(asked.strip().casefold()):
            found[name] = setting
        elif must_exist:
            raise SourceError(
                f"`source.csv.{key}` names '{asked}', but the columns are {listed(layout.names)}."
            )
    return found


def _field(name: str, tally: Tally, layout: Layout, table: Table) -> Field:
    common: dict[str, Any] = {"hidden": layout.is_index(table.positions[name])}
    if name in table.texts:
        nbytes = 8 * tally.rows + tally.size
        return Field("string", (tally.rows,), nbytes, ("string",), optional="" in tally.tokens, **common)
    common |= {"optional": tally.filled < tally.rows, "is_blank": tally.filled == 0 < tally.rows}
    if name in table.dates:
        return Field(DATE_DTYPE, (tally.rows,), 8 * tally.rows, **common)
    dtypes = tuple(dtype for dtype in PARSED_DTYPES if dtype in tally.candidate_dtypes or dtype == "string")
    nbytes = 8 * tally.rows + (tally.size if dtypes == ("string",) else 0)
    return Field(dtypes[0], (tally.rows,), nbytes, dtypes, **common)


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
