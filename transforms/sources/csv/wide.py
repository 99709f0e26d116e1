"""Types the columns of a block. Short ones of numbers are typed together, as each look has a fixed cost."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.example.columns import Column
from transforms.sources.csv.cells import Cells, Tally
from transforms.sources.csv.numerals import Notation

JOINED_CELLS = 1 << 17

_FEWEST_JOINED = 8
_LONGEST_JOINED = 4096  # Rows. For longer columns, joining costs more than it saves.


class Typed(NamedTuple):
    tallies: list[Tally]  # One for each notation.
    values: Column | None  # Under the first notation, if they are to be kept.


def type_columns(
    columns: list[pa.Array], cells_of: Callable[[pa.Array], Cells], notations: Sequence[Notation], keep: bool
) -> Iterator[Typed]:
    """Type each of some columns of one length."""
    rows = len(columns[0])
    step = JOINED_CELLS // rows if rows <= _LONGEST_JOINED else 1
    for start in range(0, len(columns), step):
        some = columns[start : start + step]
        found = dict(_type_together(some, cells_of, notations, keep)) if len(some) >= _FEWEST_JOINED else {}
        for position, column in enumerate(some):
            yield found.get(position) or _type(cells_of(column), notations, keep)


def _type(cells: Cells, notations: Sequence[Notation], keep: bool) -> Typed:
    tallies = [cells.tally(notations[0])]
    for notation in notations[1:]:
        last = tallies[-1]
        tallies.append(cells.tally(notation) if last.marks or last.numbers < last.filled else last)
    return Typed(tallies, cells.read_narrowest(tallies[0].candidate_dtypes, notations[0]) if keep else None)


def _type_together(
    columns: list[pa.Array], cells_of: Callable[[pa.Array], Cells], notations: Sequence[Notation], keep: bool
) -> Iterator[tuple[int, Typed]]:
    """Yield the columns for which a look at several shows what a look at each would."""
    rows = len(columns[0])
    every = cells_of(pa.concat_arrays(columns))
    parts = list(every.parts(rows))
    # Ordinary numbers that have the same characters beside their digits have the same types.
    groups = defaultdict(list)
    for position, (filled, text) in enumerate(parts):
        others = text.translate(None, b"0123456789")
        marks = bytes(mark for mark in b"+-.,eE" if mark in others)
        if filled and not others.translate(None, marks):
            groups[marks].append(position)
    shapes = np.empty((rows, 0), np.int64)
    for positions in groups.values():
        whole = len(positions) == len(columns)
        cells = every if whole else cells_of(pa.concat_arrays([columns[position] for position in positions]))
        if not all(map(cells.are_ordinary_numbers, notations)):
            continue
        tallies, joined = _type(cells, notations, keep)
        own: dict[tuple[int, int], list[Tally]] = {}
        for number, position in enumerate(positions):
            filled, size = parts[position][0], len(parts[position][1])
            if (filled, size) not in own:
                tokens = tallies[0].tokens if filled < rows else frozenset()
                own[filled, size] = [
                    tally._replace(rows=rows, filled=filled, numbers=filled, size=size, tokens=tokens)
                    for tally in tallies
                ]
            span, values = slice(number * rows, (number + 1) * rows), None
            if joined is not None:
                values = Column(joined.values[span], shapes, joined.presence[span] if filled < rows else None)
            yield position, Typed(own[filled, size], values)
