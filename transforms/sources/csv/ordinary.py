"""Parses a block's columns of ordinary numbers with the native kernel, to the result that `Cells` gives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright import kernel
from shardwright.example.columns import Column
from transforms.sources.csv.cells import Tally
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.rows import Bytes, Dialect

# As in kernel.h.
_IS_OTHER, _HAS_MARK, _HAS_EXPONENT, _, _HAS_NEGATIVE, _HAS_NEGATIVE_ZERO = (1 << n for n in range(6))
_MOST_MISSING = 63


class Typed(NamedTuple):
    """What one column of a block holds."""

    tallies: list[Tally]  # One for each notation.
    read: Callable[[], Column]  # Gives its values under the first notation.


def ordinary_columns(
    text: Bytes | memoryview,
    dialect: Dialect,
    rows: int,
    width: int,
    notations: Sequence[Notation],
    missing: tuple[str, ...],
) -> dict[int, Typed]:
    """Type, by position, the columns that hold only ordinary numbers (see numbers.c) and missing cells."""
    decimal, separator = notations[0].decimal, dialect.separator
    # Only a quoted cell can hold one of these, and the kernel takes no column with such a cell.
    words = tuple(word for word in missing if not {*word} & {separator, dialect.quote, "\r", "\n"})
    if not kernel.native or separator in "0123456789+-eE" + decimal or len(words) > _MOST_MISSING:
        return {}
    text = text if text[-1] in b"\r\n" else b"".join([text, b"\n"])
    marks = ord(separator), ord(decimal), ord(dialect.quote) if dialect.quote else -1
    if rows * width > len(text) or not (parsed := kernel.native.numbers(text, rows, width, *marks, words)):
        return {}
    summaries = np.frombuffer(parsed[0], np.int64).reshape(width, 3).tolist()
    columns, found = np.frombuffer(parsed[1]).reshape(width, rows), {}
    for position, ((seen, absent, size), values) in enumerate(zip(summaries, columns, strict=True)):
        is_whole = not seen & (_HAS_MARK | _HAS_EXPONENT)
        has_two_readings = seen & _HAS_MARK and len(notations) > 1
        if seen & _IS_OTHER or not size or has_two_readings or (is_whole and seen & _HAS_NEGATIVE_ZERO):
            continue
        present = values == values if absent else None
        filled = rows if present is None else int(np.count_nonzero(present))
        tally = Tally(rows, filled, filled, size, *_kind(seen, absent, words, decimal))
        read = functools.partial(_column, values, present, is_whole)
        found[position] = Typed([tally] * len(notations), read)
    return found


@functools.lru_cache(256)
def _kind(seen: int, absent: int, words: tuple[str, ...], decimal: str) -> tuple[Any, ...]:
    """Return a tally's fields from `candidate_dtypes` to `tokens`."""
    dtypes = {"float64"}
    if not seen & (_HAS_MARK | _HAS_EXPONENT):
        dtypes |= {"int64"} if seen & _HAS_NEGATIVE else {"int64", "uint64"}
    tokens = frozenset(word for number, word in enumerate(words) if absent >> number & 1)
    return frozenset(dtypes), frozenset(decimal if seen & _HAS_MARK else ""), False, tokens


def _column(values: np.ndarray, present: np.ndarray | None, is_whole: bool) -> Column:
    if present is not None:
        values = np.where(present, values, 0)
    return Column.uniform(values.astype(np.int64) if is_whole else values, len(values), (), present)
