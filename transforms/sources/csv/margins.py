"""Judges the rows at the edges of a table: totals below it, and the lines that a recipe skips."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile
from transforms.recipe.csv import CsvOptions
from transforms.sources.csv.header import is_value
from transforms.sources.csv.layout import Layout
from transforms.sources.csv.rows import Rows
from transforms.sources.csv.table import Table

_EDGE_BYTES = 64 << 10
_TAIL_ROWS = 20
_TOTAL = re.compile(
    r"(grand |sub)?totals?|totale|totaal|summe|gesamt|gesamtsumme|итого|合计|合計|average|mittelwert"
)
# These words are also names of people and genes, so the row's numbers must bear them out.
_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    word: function
    for words, function in {
        "sum all overall": np.sum,
        "mean avg": np.mean,
        "median": np.median,
        "sd std stdev stddev": lambda values: np.std(values, ddof=1),
        "min minimum": np.min,
        "max maximum": np.max,
        "count": len,
    }.items()
    for word in words.split()
}
_ROUNDING = 0.02
_VOID = ("", "NA", "N/A", "NaN", "nan")


def refuse_totals(table: Table, file: RangedFile) -> None:
    """Stop if the table ends in rows that sum up the others."""
    if count := _summary_rows(table, file):
        raise SourceError(
            f"line {table.line_of(file, table.blocks[-1].row - count)} looks like a row of totals. Set "
            f"`source.csv.skip_footer` to {count} to leave {'it' if count == 1 else 'all from there'} out, "
            "or to 0 if it is a sample."
        )


def skipped_lines(table: Table, file: RangedFile, layout: Layout, options: CsvOptions) -> dict[str, str]:
    """Say, for each key that skips lines, whether the line next to the data reads as a sample.

    One recipe serves all files, so they must agree in this. Else some of them would lose a row.
    """
    found = {}
    keys = ("skip_after_header", "header", "skip_lines")
    if (key := next((key for key in keys if getattr(options, key)), None)) and layout.sample:
        found[key] = _verdict(_is_like(row_above(file, layout), layout.sample))
    if options.skip_footer and (tail := table.last_rows(file, _TAIL_ROWS)):
        rows = Rows(bytes(file.read_at(table.blocks[-1].offset, _EDGE_BYTES)), layout.dialect)
        below = rows.cells(0) if len(rows) else []
        is_sample = _is_like(below, tail) and not _summary_rows(table, file, below)
        found["skip_footer"] = "only some totals" if _summary_rows(table, file) else _verdict(is_sample)
    return found


def row_above(file: RangedFile, layout: Layout) -> list[str]:
    """Return the cells of the last line before the data."""
    start = max(0, layout.start - _EDGE_BYTES)
    lines = bytes(file.read_at(start, layout.start - start)).rstrip(b"\r\n").splitlines()
    rows = Rows(lines[-1] if lines else b"", layout.dialect)
    return rows.cells(0) if len(rows) else []


def _verdict(is_sample: bool) -> str:
    return "a line like its samples" if is_sample else "a line that is no sample"


def _is_like(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row has the width of the others, and numbers where they have."""
    if len(cells) != len(rows[0]):
        return False
    typed = [cells[column] for column in _numeric_columns(rows[:_TAIL_ROWS])]
    return not typed or (any(map(is_value, typed)) and all(is_value(c) or c in _VOID for c in typed))


def _numeric_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    filled = ([cell for cell in column if cell not in _VOID] for column in zip(*rows, strict=False))
    return [position for position, cells in enumerate(filled) if 2 * sum(map(is_value, cells)) > len(cells)]


def _summary_rows(table: Table, file: RangedFile, further: list[str] | None = None) -> int:
    """Count the last rows that sum up those above them. `further` is a row that follows the table."""
    rows = table.last_rows(file, _TAIL_ROWS) + ([further] if further else [])
    if len(rows) < 2 or len(rows[-1]) < 2:
        return 0
    labels = [next(filter(None, row), "").lower().rstrip(":.") for row in rows]
    count = 0
    while count + 1 < len(rows) and _is_new_label(labels[-count - 1], labels[: -count - 1]):
        count += 1
    body = table.blocks[-1].row + bool(further) - max(count, 1)
    if not count:
        return int(_holds_sums(table, file, rows, body))
    for label, row in zip(labels[-count:], rows[-count:], strict=True):
        if _TOTAL.fullmatch(label):
            return count
        stated = _numbers(row, table)
        agree = [
            len(values) > 1 and np.isclose(stated[column], _STATISTICS[label](values), _ROUNDING, _unit(cell))
            for column, cell in enumerate(row)
            if column in stated and (values := _column(table, file, column, body)) is not None
        ]
        if 2 * sum(agree) > len(agree):
            return count
    return 0


def _is_new_label(label: str, above: Collection[str]) -> bool:
    return (label in _STATISTICS or _TOTAL.fullmatch(label) is not None) and label not in above


def _holds_sums(table: Table, file: RangedFile, rows: list[list[str]], body: int) -> bool:
    """Tell whether the last row holds the sum of each column, in more places than chance explains."""
    stated = _numbers(rows[-1], table, beyond=rows[-2])
    if body < 3 or body * len(stated) < 5:
        return False
    above = [_numbers(row, table) for row in rows[:-1]]
    for column, total in stated.items():  # The whole file is read only if its end allows for a total.
        values = [row[column] for row in above if column in row]
        if not total or (min(values, default=0) >= 0 and sum(values) > total * (1 + 1e-6)):
            return False
    columns = (_column(table, file, column, body) for column in stated)
    return all(
        values is not None and np.count_nonzero(values) > 2 and np.isclose(values.sum(), total, 1e-6, 0)
        for values, total in zip(columns, stated.values(), strict=True)
    )


def _numbers(cells: Sequence[str], table: Table, beyond: Sequence[str] | None = None) -> dict[int, float]:
    """Parse a row's numbers. With `beyond`, give none unless each exceeds that row's, as a sum would."""
    numbers = {}
    for column, cell in enumerate(cells):
        if (number := _number(cell, table)) is None:
            continue
        if beyond is not None and number <= abs(_number(beyond[column], table) or 0):
            return {}
        numbers[column] = number
    return numbers


def _number(cell: str, table: Table) -> float | None:
    decimal = table.notation.decimal
    try:
        return float(cell.replace("," if decimal == "." else ".", "").replace(decimal, "."))
    except ValueError:
        return None


def _unit(cell: str) -> float:
    """Return how far rounding to the digits that are shown may have moved a number."""
    return 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", cell))


def _column(table: Table, file: RangedFile, position: int, rows: int) -> np.ndarray | None:
    name = list(table.positions)[position]
    try:
        column = table.read(file, {name: "float64"}, 0, rows)[name]
    except SourceError:  # It holds text.
        return None
    values: np.ndarray = column.values[column.presence]
    return values
