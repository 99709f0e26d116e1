"""Choosing a file's decimal mark. `1,234` is never read on a hunch."""

from collections.abc import Callable, Mapping, Sequence

from shardwright.errors import SourceError
from transforms.sources.csv.cells import Notation, Tally
from transforms.sources.csv.layout import Layout
from transforms.sources.csv_options import CsvOptions

_JUDGED_ROWS = 20
_OTHER = {".": ",", ",": "."}


def candidates(layout: Layout, options: CsvOptions, missing: Sequence[str]) -> list[Notation]:
    """The notations to scan with: one if the recipe or the first rows settle it, which halves the work."""
    if decimal := options.decimal or _OTHER.get(options.thousands or ""):
        return [Notation(decimal, options.thousands)]
    point, comma = Notation(".", options.thousands), Notation(",", options.thousands)
    usual, other = (comma, point) if layout.dialect.separator == ";" else (point, comma)
    columns = zip(*layout.sample[:_JUDGED_ROWS], strict=True)
    numeric = [
        cells
        for cells in ([cell for cell in column if cell not in missing] for column in columns)
        if all(map(usual.matches, cells)) or all(map(other.matches, cells))
    ]
    unusual = any(not all(map(usual.matches, cells)) for cells in numeric)
    settled = not unusual and any(not all(map(other.matches, cells)) for cells in numeric)
    return [usual] if settled else [usual, other]


def choose(
    tallies: Mapping[Notation, list[Tally]],
    layout: Layout,
    earlier: CsvOptions,
    example: Callable[[int], str],
) -> Notation:
    """`example` describes a cell with a mark in the column at a position."""
    usual, *others = tallies
    if not others:
        return usual
    other = others[0]
    separator = layout.dialect.separator
    votes = {usual: 0, other: 0}
    open_columns = []
    for position, pair in enumerate(zip(tallies[usual], tallies[other], strict=True)):
        tally = max(pair, key=lambda tally: tally.numbers)
        if tally.numbers * 2 <= tally.filled:
            continue
        if pair[0].numbers == pair[1].numbers:
            open_columns += [position] if tally.marks & {".", ","} else []
        # Points alone, as in 192.168.100.200, do not speak for a decimal comma in a file of the usual kind.
        elif tally is pair[0] or separator == ";" or "," in tally.marks:
            votes[usual if tally is pair[0] else other] += 1
    shown = [notation for notation, count in votes.items() if count]
    if len(shown) == 1:
        return shown[0]
    if not shown and earlier.decimal and earlier.separator == separator:
        held = usual if usual.decimal == earlier.decimal else other
        grouped = any(_OTHER[held.decimal] in tallies[held][position].marks for position in open_columns)
        if not grouped or earlier.thousands == _OTHER[held.decimal]:
            return held
    elif separator != ";":
        open_columns = [position for position in open_columns if "," in tallies[usual][position].marks]
    if open_columns:
        raise SourceError(
            f"{example(open_columns[0])} has either a decimal mark or a thousands mark. "
            'Set `source.csv.decimal` to "," or ".", whichever the file uses.'
        )
    return max(votes, key=votes.__getitem__)


def thousands_mark(notation: Notation, tallies: list[Tally]) -> str | None:
    """The one thousands mark in these columns, as a recipe spells it."""
    marks = {mark for tally in tallies for mark in tally.marks} - {notation.decimal}
    spelt = {mark if mark in ".," else " " if mark.isspace() else "'" for mark in marks}
    return spelt.pop() if len(spelt) == 1 else None
