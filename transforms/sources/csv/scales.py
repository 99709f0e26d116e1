"""Tells numbers that name columns, such as years or wavelengths, from those of a sample."""

import itertools
import re
from collections.abc import Sequence

Cells = Sequence[str]

_YEARS = range(1800, 2200)
_LONG = 6  # So many values do not run one way by chance.
_FAR = 5  # In widths of the range that the values below span.
_SCALE_NAME = re.compile(
    r"wave|freq|lambda|energy|shift|\b([nuµ]m|cm|k?ev|[kmg]?hz|ppm|m/z)\b", re.IGNORECASE
)


def are_names(cells: Cells, below: Sequence[Cells], *, is_indexed: bool) -> bool | None:
    """Tell whether values count the columns, or are years. None if they may, or may be a scale.

    `is_indexed` says that an unnamed column beside them counts the rows, as pandas writes it.
    """
    numbers, others = _numbers(cells), list(itertools.chain.from_iterable(below))
    if not numbers or not _ascends(numbers):
        return False
    if all(map(str.isdecimal, cells)):
        if numbers == list(range(len(numbers))):
            unlike = not any(cell.lstrip("-").isdecimal() for cell in others)
            if is_indexed or len(numbers) > 4 or (unlike and len(numbers) > 1):
                return True
            return None if unlike or len(numbers) > 1 else False
        if all(number in _YEARS for number in map(int, numbers)):
            if not any(len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS for cell in others):
                return True if len(numbers) > 1 else None
            return None if len(numbers) > 2 else False
    following = _numbers(below[0])
    return None if len(numbers) >= _LONG and not (following and _ascends(following)) else False


def may_be_names(cells: Cells, below: Sequence[Cells], *, is_labelled: bool) -> bool:
    """Tell whether a file's first values are a scale or dates, and unlike the rows `below`.

    `is_labelled` says that a word beside them stands out from its column.
    """
    numbers, rows = _numbers(cells), list(filter(None, map(_numbers, below)))
    if not numbers or not rows:  # Dates or times, above plain numbers.
        return len(rows) == len(below) and not any(_numbers([cell]) for cell in cells)
    signs = is_labelled + (len(numbers) > 1) + _lies_far(numbers, rows, _FAR)
    return _is_monotonic(numbers) and (signs > 1 or _alone_runs_one_way(numbers, rows))


def are_scales(title: str, heads: Sequence[Cells], below: Sequence[Cells]) -> bool:
    """Tell whether each of `heads` runs one way, and is plainly no sample like the rows `below`.

    Less evidence is enough behind a `title` with a unit or quantity, such as `Sample/nm`.
    """
    scales, rows = list(map(_numbers, heads)), list(filter(None, map(_numbers, below)))
    if not rows or not all(len(each) > 1 and _is_monotonic(each) for each in scales):
        return False
    if _SCALE_NAME.search(title):
        return _alone_runs_one_way(scales[0], rows) or all(_lies_far(each, rows, 1) for each in scales)
    # The steps of a scale are alike, which those between a total's columns seldom are.
    has_enough = len(rows) >= (3 if len(scales[0]) > 2 else 8)
    return has_enough and all(_is_even(each) and _lies_far(each, rows, _FAR) for each in scales)


def _numbers(cells: Cells) -> list[float]:
    try:
        return [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return []


def _ascends(numbers: list[float]) -> bool:
    return all(before < after for before, after in itertools.pairwise(numbers))


def _is_monotonic(numbers: list[float]) -> bool:
    return _ascends(numbers) or _ascends(numbers[::-1])


def _is_even(numbers: list[float]) -> bool:
    steps = [abs(after - before) for before, after in itertools.pairwise(numbers)]
    return max(steps) <= 2 * min(steps)


def _alone_runs_one_way(scale: list[float], rows: list[list[float]]) -> bool:
    return len(scale) >= _LONG and not any(map(_is_monotonic, rows))


def _lies_far(scale: list[float], rows: list[list[float]], widths: int) -> bool:
    low, high = min(map(min, rows)), max(map(max, rows))
    reach = widths * (high - low or max(abs(high), 1))
    return not any(low - reach <= number <= high + reach for number in scale)
