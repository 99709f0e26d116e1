"""Chooses a file's decimal mark. `1,234` is never read on a hunch."""

import re
from collections.abc import Callable, Mapping, Sequence

from shardwright.errors import SourceError
from transforms.recipe.csv import CsvOptions
from transforms.sources.csv.cells import Tally
from transforms.sources.csv.layout import Layout
from transforms.sources.csv.numerals import Notation

_JUDGED_ROWS = 20
_OTHER = {".": ",", ",": "."}


def candidates(
    layout: Layout, options: CsvOptions, earlier: CsvOptions, missing: Sequence[str]
) -> list[Notation]:
    """List the notations to scan with: only one if the recipe or the first rows settle it."""
    if decimal := options.decimal or _OTHER.get(options.thousands or ""):
        return [Notation(decimal, options.thousands)]
    point, comma = Notation(".", options.thousands), Notation(",", options.thousands)
    usual, other = (comma, point) if layout.dialect.separator == ";" else (point, comma)
    rows = layout.sample[:_JUDGED_ROWS]
    columns = [set(column).difference(missing) for column in zip(*rows, strict=True)]

    def fitting_columns(notation: Notation) -> list[bool]:
        is_number = re.compile(notation.pattern).fullmatch
        return [all(map(is_number, cells)) for cells in columns]

    readings = set(zip(fitting_columns(usual), fitting_columns(other), strict=True))
    settled = (True, False) in readings and (False, True) not in readings and earlier.decimal != other.decimal
    return [usual] if settled else [usual, other]


def choose(
    tallies: Mapping[Notation, list[Tally]],
    layout: Layout,
    earlier: CsvOptions,
    example: Callable[[int], str],
) -> Notation:
    """Choose the file's notation. `example` shows a cell with a mark in the column at a position."""
    usual, *others = tallies
    if not others:
        return usual
    other, separator = others[0], layout.dialect.separator
    proof: dict[Notation, list[Tally]] = {usual: [], other: []}  # The columns that have only this reading.
    undecided: dict[str, int] = {}  # For each mark, a column in which it has both readings.
    for position, pair in enumerate(zip(tallies[usual], tallies[other], strict=True)):
        tally = max(pair, key=lambda tally: tally.numbers)
        if tally.numbers * 2 <= tally.filled:
            continue
        if pair[0].numbers == pair[1].numbers:
            marks = tally.marks & {".", ","} if tally.candidate_dtypes else ()
            undecided = dict.fromkeys(marks, position) | undecided
        # Points alone, as in 192.168.100.200, do not speak for a decimal comma in a file of the usual kind.
        elif tally is pair[0] or separator == ";" or "," in tally.marks:
            proof[usual if tally is pair[0] else other].append(tally)
    continues = earlier.decimal is not None and earlier.separator == separator
    if proof[usual] or proof[other]:
        chosen = (
            usual if proof[usual] and (separator == "," or len(proof[usual]) >= len(proof[other])) else other
        )
        grouping = any(_OTHER[chosen.decimal] in tally.marks for tally in proof[chosen])
        known = {".", ","} if grouping or (chosen is usual and not proof[other]) else {chosen.decimal}
    elif continues:
        chosen = usual if usual.decimal == earlier.decimal else other
        known = {chosen.decimal, earlier.thousands or ""}
    else:
        chosen, known = usual, set() if separator == ";" else {"."}
    if earlier.decimal not in (None, chosen.decimal):  # No spelling may change its meaning within a dataset.
        known -= {earlier.decimal, earlier.thousands}
    for mark in sorted(undecided.keys() - known):
        raise SourceError(
            f"{example(undecided[mark])} has either a decimal mark or a thousands mark. "
            'Set `source.csv.decimal: ","` or `source.csv.decimal: "."`, whichever the file uses.'
        )
    return chosen


def thousands_mark(notation: Notation, tallies: list[Tally]) -> str | None:
    """Return the one thousands mark in these columns, as a recipe spells it."""
    marks = {mark for tally in tallies for mark in tally.marks} - {notation.decimal}
    spelt = {mark if mark in ".," else " " if mark.isspace() else "'" for mark in marks}
    return spelt.pop() if len(spelt) == 1 else None
