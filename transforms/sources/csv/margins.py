"""Judges the rows at the edges of a table: totals below it, and the lines that a recipe skips."""

import contextlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile
from transforms.recipe.csv import CsvOptions
from transforms.sources.csv.header import is_value, typed_columns
from transforms.sources.csv.layout import Layout
from transforms.sources.csv.rows import Rows
from transforms.sources.csv.table import Table

_EDGE_BYTES = 64 << 10
_TAIL_ROWS = 20
_TOTAL = re.compile(
    r"(grand |sub)?totals?|totale|totaal|summe|gesamt|gesamtsumme|итого|合计|合計|average|mittelwert"
)
# These words are also names of people and genes, so the row's numbers must bear them out.
_STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    **dict.fromkeys(("sum", "all", "overall"), np.sum),
    **dict.fromkeys(("mean", "avg"), np.mean),
    **dict.fromkeys(("sd", "std", "stdev", "stddev"), lambda values: np.std(values, ddof=1)),
    **dict.fromkeys(("min", "minimum"), np.min),
    **dict.fromkeys(("max", "maximum"), np.max),
    "median": np.median,
    "count": len,
}
_VERDICTS = ("a line that is no sample", "a line like its samples")
_ROUNDING = 0.02
_VOID = ("", "NA", "N/A", "NaN", "nan")


def refuse_totals(table: Table, file: RangedFile) -> None:
    """Stop if the table ends in rows that sum up the others."""
    if count := _summary_rows(table, file):
        raise SourceError(
            f"line {table.line_of(file, table.blocks[-1].row - count)} looks like a row of totals. Set "
            f"`source.csv.skip_footer: {count}` to leave {'it' if count == 1 else 'all from there'} out, "
            "or `source.csv.skip_footer: 0` if it is a sample."
        )


def skipped_lines(table: Table, file: RangedFile, layout: Layout, options: CsvOptions) -> dict[str, str]:
    """Say, for each key that skips lines, whether the line next to the data reads as a sample.

    One recipe serves all files, so they must agree in this. Else some of them would lose a row.
    """
    found = {}
    keys = ("skip_after_header", "header", "skip_lines")
    if (key := next((key for key in keys if getattr(options, key)), None)) and layout.sample:
        found[key] = _VERDICTS[_is_like(row_above(file, layout), layout.sample[:_TAIL_ROWS])]
    if options.skip_footer and (tail := table.last_rows(file, _TAIL_ROWS)):
        below = _first_row(file.read_at(table.blocks[-1].offset, _EDGE_BYTES), layout)
        is_sample = _is_like(below, tail) and not _summary_rows(table, file, below)
        found["skip_footer"] = "only some totals" if _summary_rows(table, file) else _VERDICTS[is_sample]
    return found


def row_above(file: RangedFile, layout: Layout) -> list[str]:
    """Return the cells of the last line before the data."""
    start = max(0, layout.start - _EDGE_BYTES)
    lines = file.read_at(start, layout.start - start).rstrip(b"\r\n").splitlines()
    return _first_row(lines[-1], layout) if lines else []


def _first_row(data: bytearray, layout: Layout) -> list[str]:
    rows = Rows(bytes(data), layout.dialect)
    return rows.cells(0) if len(rows) else []


def _is_like(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row has the width of the others, and numbers where they have."""
    if len(cells) != len(rows[0]):
        return False
    typed = [cells[column] for column in typed_columns(rows, _VOID)]
    filled = [cell for cell in typed if cell not in _VOID]
    return not typed or (bool(filled) and all(map(is_value, filled)))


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

    def values_in(column: int) -> np.ndarray:
        name = list(table.positions)[column]
        try:
            cells = table.read(file, {name: "float64"}, 0, body)[name]
        except SourceError:  # It holds text.
            return np.empty(0)
        return np.asarray(cells.values[cells.presence])

    def states(label: str, row: list[str]) -> bool:
        agree = [
            np.isclose(number, _STATISTICS[label](values), _ROUNDING, _unit(row[column]))
            for column, number in _numbers(row, table).items()
            if len(values := values_in(column)) > 1
        ]
        return 2 * agree.count(np.True_) > len(agree)

    if not count:
        return int(_holds_sums([_numbers(row, table) for row in rows], body, values_in))
    last = zip(labels[-count:], rows[-count:], strict=True)
    return count * any(label not in _STATISTICS or states(label, row) for label, row in last)


def _is_new_label(label: str, above: Collection[str]) -> bool:
    return (label in _STATISTICS or _TOTAL.fullmatch(label) is not None) and label not in above


def _holds_sums(tail: list[dict[int, float]], body: int, values_in: Callable[[int], np.ndarray]) -> bool:
    """Tell whether the last row holds the sum of each column, in more places than chance explains."""
    *above, totals = tail
    if body < 3 or body * len(totals) < 5:
        return False
    for column, total in totals.items():  # The whole file is read only if its end allows for a total.
        values = [row[column] for row in above if column in row]
        is_exceeded = min(values, default=0) >= 0 and sum(values) > total * (1 + 1e-6)
        if is_exceeded or total <= abs(above[-1].get(column, 0)):
            return False
    return all(
        np.count_nonzero(column) > 2 and np.isclose(column.sum(), total, 1e-6, 0)
        for column, total in zip(map(values_in, totals), totals.values(), strict=True)
    )


def _numbers(cells: Sequence[str], table: Table) -> dict[int, float]:
    """Parse the cells of a row that are numbers, by their positions."""
    decimal, numbers = table.notation.decimal, {}
    for column, cell in enumerate(cells):
        with contextlib.suppress(ValueError):
            numbers[column] = float(cell.replace("," if decimal == "." else ".", "").replace(decimal, "."))
    return numbers


def _unit(cell: str) -> float:
    """Return how far rounding to the digits that are shown may have moved a number."""
    return 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", cell))
