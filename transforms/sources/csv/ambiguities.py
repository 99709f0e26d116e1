"""Finds the columns whose cells have two plausible readings, and words the recipe line for each."""

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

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


@dataclass(frozen=True)
class Columns:
    """Holds what is needed to judge whether a scanned file's columns are read as their user expects."""

    layout: Layout
    table: Table
    file: RangedFile
    options: ReadOptions
    types: Mapping[str, str]
    tokens: set[str]  # The spellings of "missing" in the file, the recipe and the dataset.
    tokens_among_numbers: set[str]

    def with_doubts(self, name: str, field: Field, tally: Tally) -> Field:
        """Give a field the ambiguity or warning that it calls for, and what other files must agree with."""
        context = dict(self._skipped)
        field = self._judged(name, field, tally, context)
        cell = "".join(self._units[self.table.positions[name] :][:1])
        units = cell if cell and tally.numbers and not is_value(cell) else None
        if not (context or units):
            return field
        meaning = replace(field.meaning, units=units, context=tuple(context.items()))
        return replace(field, meaning=meaning)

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
            field = replace(field, warning=self._repeated(title, name))
        elif name in keys and self.layout.titles.count(name) > 1 and f"{name}.1" not in keys:
            return replace(field, ambiguity=self._repeated(name, f"{name}.1"))
        if name in self.table.texts or name in self.table.dates:
            return field
        if doubt := self._about_missing_words(name, tally, context):
            return replace(field, ambiguity=doubt)
        if name in self.types:  # The recipe calls them numbers, so reading reports any cell that is none.
            dtypes = ("float64",) if tally.marks or tally.inexact else ("int64", "float64")
            return (
                replace(field, dtype=dtypes[0], candidate_dtypes=dtypes) if field.dtype == "string" else field
            )
        if field.dtype == "string":
            return self._as_text(name, field, tally)
        if field.dtype != "float64" or not (cause := self._codes_taken_for_numbers(name, context)):
            return field
        doubt = (
            f"{cause}, but they may be different codes. Set {_types_line(name, 'text')} "
            f"to keep them apart, or {_types_line(name, 'number')} if they are numbers."
        )
        return replace(field, ambiguity=doubt, settled_by="dtype")

    def _about_missing_words(self, name: str, tally: Tally, context: dict[str, str]) -> str | None:
        """Tell if a spelling of "missing" may be a value of its text column, as NA is among US and DE."""
        stray = tally.stray[1] if tally.stray else ""
        is_text = not tally.filled or (tally.stray and not tally.candidate_dtypes)
        if (
            self.options.csv.missing is not None
            or not is_text
            or not (tally.tokens - {""} or stray.isupper())
        ):
            return None
        cells = self._first_cells(name)
        values = {*cells, stray} - {"", *tally.tokens}
        for token in sorted(filter(str.isalpha, tally.tokens)):
            is_among_numbers = token in self.tokens_among_numbers
            if token == "NA":
                is_word = _na_fits(name, values, is_among_numbers=is_among_numbers)
            else:
                is_word = not is_among_numbers and _word_fits(token, values, len(cells))
            if is_word and not self._is_bare_among_quoted(token, values):
                cell = f"{token} beside {min(values)!r}" if values else token
                return (
                    f"{cell} may be a value, or stand for a missing one. Set {_types_line(name, 'text')} "
                    f"to keep it, or {_missing_line(self.tokens)} if it is missing."
                )
        if "NA" not in tally.tokens and _na_fits(name, values, is_among_numbers=False):
            context["the cell NA"] = "codes like it"
        elif "NA" in tally.tokens and not tally.filled:
            context["the cell NA"] = "a missing value"
        return None

    def _is_bare_among_quoted(self, token: str, values: Collection[str]) -> bool:
        """Tell whether the file quotes its text and not this word, as R and databases write a null."""
        head, quote = self.file.read_at(self.layout.start, _HEAD_BYTES), self.layout.dialect.quote
        quoted = [f"{quote}{word}{quote}".encode() in head for word in (token, *sorted(values)[:5])]
        return bool(quote and values) and not quoted[0] and all(quoted[1:])

    def _names_chromosomes(self, name: str, stray: str) -> bool:
        if stray not in _CHROMOSOMES:
            return False
        cells = (text for texts in self._distinct_cells(name) for text in texts.to_pylist())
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
        if not (found := tally.stray or tally.inexact):
            return field
        sample = self._first_cells(name)[:50]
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
            return replace(field, ambiguity=ambiguity, settled_by="dtype")
        else:
            return field
        warning = f"{self.table.cell_at(self.file, name, *found)} {cause}."
        return replace(field, warning=warning, settled_by="dtype")

    def _codes_taken_for_numbers(self, name: str, context: dict[str, str]) -> str | None:
        """Describe codes that read as numbers: wells such as 1E5, or 250.1 and 250.10 in a label or key.

        `context` gets each number's spelling, for other files to agree with.
        """
        if _CODE_TITLE.search(name) and _CODE_WITH_E.fullmatch(first := "".join(self._first_cells(name)[:1])):
            return f"cells such as {first!r} read as numbers"
        if not is_named_in(self.options.key_names, [name]):
            return None
        spellings: dict[float, set[str]] = {}
        for texts in self._distinct_cells(name):
            for text, number in zip(texts.to_pylist(), self.table.numbers_in(texts).tolist(), strict=True):
                spellings.setdefault(number, set()).add(text.decode().removeprefix("+"))
        decimals = {len(min(texts).partition(self.table.notation.decimal)[2]) for texts in spellings.values()}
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

    def _first_cells(self, name: str) -> list[str]:
        return [row[self.table.positions[name]] for row in self.layout.sample]

    def _distinct_cells(self, name: str) -> Iterator[pa.Array]:
        """Yield the distinct cells of each block of a column."""
        blocks = self.table.as_text(self.file, name)
        return (cells.values.filter(cells.presence).unique() for _, cells in blocks)


def _types_line(name: str, kind: str) -> str:
    return f"`source.csv.types: {{{json.dumps(name, ensure_ascii=False)}: {kind}}}`"


def _missing_line(tokens: Collection[str]) -> str:
    return f"`source.csv.missing: {json.dumps(sorted(tokens), ensure_ascii=False)}`"


def _word_fits(token: str, values: set[str], count: int) -> bool:
    """Tell whether a word such as `null` would be at home among the distinct values of `count` cells."""
    alike = [value for value in values if value.isalpha() and _case(value) == _case(token)]
    is_vocabulary = len(alike) > max(2, count / 2)
    return is_vocabulary or sum(len(value) == len(token) for value in alike) > len(values) * _MOST


def _na_fits(name: str, values: set[str], *, is_among_numbers: bool) -> bool:
    """Tell whether NA would be at home among a column's values: as Namibia, North America or sodium.

    `is_among_numbers` says that the file's numeric columns use NA for a missing value.
    """
    is_place = bool(_PLACE_TITLE.search(name) or values & _REGIONS)
    if not is_place and values and all(map(_ANSWER_OR_GENOTYPE.fullmatch, values)):
        return False
    codes, are_capitals = list(filter(_CODE.fullmatch, values)), all(map(str.isupper, values))
    may_fit = (bool(codes) or are_capitals) if is_place else (are_capitals and 2 in map(len, codes))
    return len(codes) > len(values) * _MOST or (may_fit and not is_among_numbers)


def _case(word: str) -> tuple[bool, bool, bool]:
    return word.islower(), word.isupper(), word.istitle()
