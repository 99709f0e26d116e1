"""Finds the columns whose cells have two plausible readings, and words the recipe line for each."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from shardwright.io.ranged_file import RangedFile
from transforms.sources.base import Field, ReadOptions
from transforms.sources.csv.cells import Tally
from transforms.sources.csv.doubts import is_named_in
from transforms.sources.csv.layout import Layout
from transforms.sources.csv.table import Table

_MOST = 0.8
_CODE = re.compile(r"[A-Z][A-Z\d]{1,2}")
_PLACE_TITLE = re.compile(r"country|continent|region|territory|\biso", re.IGNORECASE)
# As in the diagnosis 250.10. More decimals than these are a program's way to print any number.
_ENDS_IN_ZERO = re.compile(r"[1-9]\d*[.,]\d{1,4}0")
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
        """Give a field the ambiguity or the warning that its column calls for."""
        position, keys = self.table.positions[name], self.options.key_names
        if (title := self.layout.titles[position]) and title != name:
            field = dataclasses.replace(field, warning=self._repeated(title, name))
        elif name in keys and self.layout.titles.count(name) > 1 and f"{name}.1" not in keys:
            return dataclasses.replace(field, ambiguity=self._repeated(name, f"{name}.1"))
        if name in self.table.texts or name in self.table.dates:
            return field
        if self.options.csv.missing is None and tally.tokens - {""}:
            cells = [row[position] for row in self.layout.sample]
            doubt = _word_taken_for_missing(name, tally, cells, self.tokens, self.tokens_among_numbers)
            if doubt:
                return dataclasses.replace(field, ambiguity=doubt)
        if field.dtype == "string":
            return self._as_text(name, field, tally)
        may_be_codes = field.dtype == "float64" and name not in self.types and is_named_in(keys, [name])
        if may_be_codes and (doubt := _codes_taken_for_numbers(name, self.table, self.file)):
            return dataclasses.replace(field, ambiguity=doubt, settled_by="dtype")
        return field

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


def _word_taken_for_missing(
    name: str, tally: Tally, cells: Sequence[str], tokens: Collection[str], among_numbers: Collection[str]
) -> str | None:
    """Describe a spelling of "missing" that may be a value of its text column, as NA is among US and DE.

    `cells` are the column's first ones, `tokens` the file's spellings of "missing", and `among_numbers`
    those that its numeric columns use.
    """
    if tally.filled and (tally.stray is None or tally.candidate_dtypes):
        return None
    values = set(cells) - tally.tokens | ({tally.stray[1]} if tally.stray else set())
    for token in sorted(filter(str.isalpha, tally.tokens)):
        if token == "NA":  # Namibia, North America, sodium.
            codes = [value for value in values if _CODE.fullmatch(value)]
            is_word = len(codes) > len(values) * _MOST or (
                token not in among_numbers
                and (any(len(code) == 2 for code in codes) or bool(_PLACE_TITLE.search(name)))
                and (bool(codes) or all(map(str.isupper, values)))
            )
        else:
            alike = [value for value in values if value.isalpha() and _case(value) == _case(token)]
            is_vocabulary = len(alike) > max(2, len(cells) / 2)
            same_length = sum(len(value) == len(token) for value in alike) > len(values) * _MOST
            is_word = token not in among_numbers and (is_vocabulary or same_length)
        if is_word:
            beside = f" beside {min(values)!r}" if values else ""
            return (
                f"{token}{beside} may be a value, or stand for a missing one. Set {_types_line(name, 'text')}"
                f" to keep it, or {_missing_line(tokens)} if it is missing."
            )
    return None


def _codes_taken_for_numbers(name: str, table: Table, file: RangedFile) -> str | None:
    """Describe codes that would become one number, as 250.1 and 250.10 would, even in two files."""
    spellings: dict[float, set[str]] = {}
    for text, number in _distinct_cells(name, table, file):
        spellings.setdefault(number, set()).add(text.removeprefix("+"))
    are_whole = all(number.is_integer() for number in spellings)
    for number, texts in spellings.items():
        if are_whole:  # pandas writes 1 as 1.0 in a file with gaps.
            texts = {re.sub(r"[.,]0$", "", text) for text in texts}
        if len(texts) > 1 and (number or not are_whole):
            cause = f"{min(texts)!r} and {max(texts)!r} are one number"
        elif not number.is_integer() and _ENDS_IN_ZERO.fullmatch(max(texts)):
            cause = f"{max(texts)!r} is the number {number}"
        else:
            continue
        return (
            f"{cause}, but as classes or keys they may be different codes. Set {_types_line(name, 'text')} "
            f"to keep them apart, or {_types_line(name, 'number')} if they are the same."
        )
    return None


def _distinct_cells(name: str, table: Table, file: RangedFile) -> Iterator[tuple[str, float]]:
    for block, after in zip(table.blocks, table.blocks[1:], strict=False):
        texts = table.read(file, {name: "string"}, block.row, after.row)[name]
        distinct = texts.values.filter(texts.presence).unique()
        numbers = table.numbers_in(distinct)
        yield from zip(map(bytes.decode, distinct.to_pylist()), numbers.tolist(), strict=True)


def _case(word: str) -> tuple[bool, bool, bool]:
    return word.islower(), word.isupper(), word.istitle()
