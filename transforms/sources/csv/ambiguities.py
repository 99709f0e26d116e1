"""Finds the columns whose cells have two plausible readings, and words the recipe line for each."""

import dataclasses
import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from shardwright.format.meaning import MOST_CONTEXT
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import Field, ReadOptions
from transforms.sources.csv.cells import Tally
from transforms.sources.csv.header import is_named_in, is_value
from transforms.sources.csv.layout import Layout
from transforms.sources.csv.margins import row_above, skipped_lines
from transforms.sources.csv.table import Table

_MOST = 0.8
_CODE = re.compile(r"[A-Z][A-Z\d]{1,2}")
_REGIONS = frozenset(["EMEA", "APAC", "LATAM", "APJ", "ANZ", "MEA", "MENA", "AMER", "EUROPE", "ASIA"])
_ANSWER_OR_GENOTYPE = re.compile(r"YES|NO|OK|[ACGT]{2}|[AB]{2}")
_CHROMOSOMES = frozenset(["X", "Y", "W", "Z", "M", "MT", "XY"])
_CHROMOSOME_TITLE = re.compile(r"(?<![a-z])(chr(om(osome)?)?|seqnames?|contig)(?![a-z])", re.IGNORECASE)
_CODE_TITLE = re.compile(r"(?<![a-z])(id|well|plate|code|clone|seat|room)(?![a-z])", re.IGNORECASE)
_CODE_WITH_E = re.compile(r"\d+E\d+")
_HEAD_BYTES = 64 << 10
_PLACE_TITLE = re.compile(r"country|continent|region|territory|\biso", re.IGNORECASE)
# As in the diagnosis 250.10. More decimals than these are a program's way to print any number.
_SHORT_DECIMAL = re.compile(r"[1-9]\d*[.,]\d{1,5}")
_NUMBER = r"[-+\u2212]?(?![\d.]*\. ?\d\d?\.)\d[\d.,'\s]*+"  # Not 14.03.2024, nor a version.
# A number with a currency, a unit, or a sign in an accountant's place.
_DECORATED = re.compile(
    rf"-?[$€£¥]? ?{_NUMBER}(?:-|[%‰$€£¥°]\w?|(?<=\s)[^\W\d][\w/]{{0,4}})?|\([$€£¥]?{_NUMBER}\)"
)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Holds what is needed to judge whether a scanned file's columns are read as their user expects."""

    layout: Layout
    table: Table
    file: RangedFile
    options: ReadOptions
    types: Mapping[str, str]
    tokens: set[str]  # The file's spellings of "missing".
    tokens_among_numbers: set[str]

    def with_doubts(self, name: str, field: Field, tally: Tally) -> Field:
        """Give a field the ambiguity or warning that it calls for, and what other files must agree with."""
        context = dict(self._skipped)
        field = self._judged(name, field, tally, context)
        cell = "".join(self._units[self.table.positions[name] :][:1])
        units = cell if cell and tally.numbers and not is_value(cell) else None
        if not (context or units):
            return field
        meaning = dataclasses.replace(field.meaning, units=units, context=tuple(context.items()))
        return dataclasses.replace(field, meaning=meaning)

    @functools.cached_property
    def _skipped(self) -> dict[str, str]:
        return skipped_lines(self.table, self.file, self.layout, self.options.csv)

    @functools.cached_property
    def _units(self) -> list[str]:
        return row_above(self.file, self.layout) if self.options.csv.skip_after_header else []

    def _judged(self, name: str, field: Field, tally: Tally, context: dict[str, str]) -> Field:
        """Judge a column by its own file, and add to `context` what only other files can show."""
        position, keys = self.table.positions[name], self.options.key_names
        if (title := self.layout.titles[position]) and title != name:
            field = dataclasses.replace(field, warning=self._repeated(title, name))
        elif name in keys and self.layout.titles.count(name) > 1 and f"{name}.1" not in keys:
            return dataclasses.replace(field, ambiguity=self._repeated(name, f"{name}.1"))
        if name in self.table.texts or name in self.table.dates:
            return field
        is_text = not tally.filled or (tally.stray is not None and not tally.candidate_dtypes)
        if self.options.csv.missing is None and is_text and (tally.tokens - {""} or _may_be_code(tally)):
            cells = [row[position] for row in self.layout.sample]
            values = set(cells) - tally.tokens | ({tally.stray[1]} if tally.stray else set())
            token = _word_taken_for_missing(name, tally, cells, values, self.tokens_among_numbers)
            if token and not self._is_bare_among_quoted(token, values):
                beside = f" beside {min(values)!r}" if values else ""
                doubt = (
                    f"{token}{beside} may be a value, or stand for a missing one. "
                    f"Set {_types_line(name, 'text')} to keep it, "
                    f"or {_missing_line(self.tokens)} if it is missing."
                )
                return dataclasses.replace(field, ambiguity=doubt)
            if "NA" not in tally.tokens and _na_fits(name, values, ()):
                context["the cell NA"] = "codes like it"
            elif "NA" in tally.tokens and not (tally.filled or token):
                context["the cell NA"] = "a missing value"
        if field.dtype == "string":
            return self._as_text(name, field, tally)
        if field.dtype != "float64" or name in self.types:
            return field
        cause = _codes_with_an_e(name, self.layout.sample, position)
        if not cause and is_named_in(keys, [name]):
            cause = _codes_taken_for_numbers(name, self.table, self.file, context)
        if not cause:
            return field
        doubt = (
            f"{cause}, but they may be different codes. Set {_types_line(name, 'text')} "
            f"to keep them apart, or {_types_line(name, 'number')} if they are numbers."
        )
        return dataclasses.replace(field, ambiguity=doubt, settled_by="dtype")

    def _is_bare_among_quoted(self, token: str, values: Collection[str]) -> bool:
        """Tell whether the file quotes its text and not this word, as R and databases write a null."""
        head, quote = self.file.read_at(self.layout.start, _HEAD_BYTES), self.layout.dialect.quote
        quoted = [f"{quote}{word}{quote}".encode() in head for word in (token, *sorted(values)[:5])]
        return bool(quote and values) and not quoted[0] and all(quoted[1:])

    def _names_chromosomes(self, name: str, stray: str) -> bool:
        if stray not in _CHROMOSOMES:
            return False
        cells = (text for texts in _distinct_cells(name, self.table, self.file) for text in texts.to_pylist())
        words = {cell.decode() for cell in cells if not cell.isdigit()}
        return bool(_CHROMOSOME_TITLE.search(name)) or {"X", "Y"} <= words <= _CHROMOSOMES

    def _repeated(self, title: str, name: str) -> str:
        number = self.table.positions.get(name, 0) + 1
        return (
            f"more than one column is named '{title}', so column {number} is '{name}'. "
            "Choose the names with `source.csv.columns`."
        )

    def _as_text(self, name: str, field: Field, tally: Tally) -> Field:
        """Explain a column of text that its user may take for numbers."""
        if name in self.types:
            return self._as_numbers(name, field, tally)
        if not (found := tally.stray or tally.inexact):
            return field
        sample = [cells[self.table.positions[name]] for cells in self.layout.sample[:50]]
        if tally.stray is None:
            cause = "fits no number type with the rest, so the column is text. `dtype: float64` rounds it"
        elif all(cell in self.table.missing or _DECORATED.fullmatch(cell) for cell in [found[1], *sample]):
            cause = "is no bare number, so the column is text. Correct it, or check `source.csv.thousands`"
        elif self._names_chromosomes(name, found[1]):
            return field
        elif tally.numbers and tally.filled - tally.numbers <= max(1, tally.filled // 5):
            missing = _missing_line({*self.tokens, found[1][:40]})
            ambiguity = (
                f"{self.table.cell_at(self.file, name, *found)} is not a number, and {tally.numbers:,} of "
                f"the {tally.filled:,} cells are. Set {missing} if it stands for a missing value, or "
                f"{_types_line(name, 'text')} if the column is text. "
                "Else correct it, or check `source.csv.decimal` and `source.csv.thousands`."
            )
            return dataclasses.replace(field, ambiguity=ambiguity, settled_by="dtype")
        else:
            return field
        warning = f"{self.table.cell_at(self.file, name, *found)} {cause}."
        return dataclasses.replace(field, warning=warning, settled_by="dtype")

    def _as_numbers(self, name: str, field: Field, tally: Tally) -> Field:
        """Type a column that the recipe calls numbers. Reading it reports any cell that is none."""
        dtypes = ("float64",) if tally.marks or tally.inexact else ("int64", "float64")
        return dataclasses.replace(field, dtype=dtypes[0], candidate_dtypes=dtypes)


def _types_line(name: str, kind: str) -> str:
    return f"`source.csv.types: {{{json.dumps(name, ensure_ascii=False)}: {kind}}}`"


def _missing_line(tokens: Collection[str]) -> str:
    return f"`source.csv.missing: {json.dumps(sorted(tokens), ensure_ascii=False)}`"


def _may_be_code(tally: Tally) -> bool:
    return tally.stray is not None and tally.stray[1].isupper()


def _word_taken_for_missing(
    name: str, tally: Tally, cells: Sequence[str], values: set[str], among_numbers: Collection[str]
) -> str | None:
    """Find a spelling of "missing" that may be a value of its text column, as NA is among US and DE.

    `cells` are the column's first ones, `values` those of them that are not missing, and `among_numbers`
    the spellings of "missing" that the file's numeric columns use.
    """
    for token in sorted(filter(str.isalpha, tally.tokens)):
        if token == "NA":
            is_word = _na_fits(name, values, among_numbers)
        else:
            alike = [value for value in values if value.isalpha() and _case(value) == _case(token)]
            is_vocabulary = len(alike) > max(2, len(cells) / 2)
            same_length = sum(len(value) == len(token) for value in alike) > len(values) * _MOST
            is_word = token not in among_numbers and (is_vocabulary or same_length)
        if is_word:
            return token
    return None


def _na_fits(name: str, values: set[str], among_numbers: Collection[str]) -> bool:
    """Tell whether NA would be at home among a column's values: as Namibia, North America or sodium."""
    is_place = bool(_PLACE_TITLE.search(name) or values & _REGIONS)
    if not is_place and values and all(map(_ANSWER_OR_GENOTYPE.fullmatch, values)):
        return False
    codes = [value for value in values if _CODE.fullmatch(value)]
    return len(codes) > len(values) * _MOST or (
        "NA" not in among_numbers
        and (is_place or any(len(code) == 2 for code in codes))
        and ((is_place and bool(codes)) or all(map(str.isupper, values)))
    )


def _codes_with_an_e(name: str, rows: Sequence[Sequence[str]], position: int) -> str | None:
    """Describe ids such as the wells 1E5 and 2E3, which read as numbers."""
    if rows and _CODE_WITH_E.fullmatch(first := rows[0][position]) and _CODE_TITLE.search(name):
        return f"cells such as {first!r} read as numbers"
    return None


def _codes_taken_for_numbers(
    name: str, table: Table, file: RangedFile, context: dict[str, str]
) -> str | None:
    """Describe codes that would become one number, as 250.1 and 250.10 would.

    `context` gets each number's spelling, for other files to agree with.
    """
    spellings: dict[float, set[str]] = {}
    for texts in _distinct_cells(name, table, file):
        for text, number in zip(texts.to_pylist(), table.numbers_in(texts).tolist(), strict=True):
            spellings.setdefault(number, set()).add(text.decode().removeprefix("+"))
    decimals = {len(min(texts).partition(table.notation.decimal)[2]) for texts in spellings.values()}
    are_whole = all(number.is_integer() for number in spellings)
    for number, texts in spellings.items():
        if are_whole:  # pandas writes 1 as 1.0 in a file with gaps.
            texts = {re.sub(r"[.,]0$", "", text) for text in texts}
        if len(texts) > 1 and (number or not are_whole):
            return f"{min(texts)!r} and {max(texts)!r} are one number"
        if number.is_integer() or not _SHORT_DECIMAL.fullmatch(text := max(texts)):
            continue
        if len(spellings) <= MOST_CONTEXT:
            context[f"the number {number}"] = repr(text.replace(",", "."))
        elif text.endswith("0") and len(decimals) > 1:
            return f"{text!r} is the number {number}"  # They are too many to compare with other files.
    return None


def _distinct_cells(name: str, table: Table, file: RangedFile) -> Iterator[Any]:
    """Yield, for each block, the distinct cells of a column as a pyarrow array."""
    return (cells.values.filter(cells.presence).unique() for _, cells in table.as_text(file, name))


def _case(word: str) -> tuple[bool, bool, bool]:
    return word.islower(), word.isupper(), word.istitle()
