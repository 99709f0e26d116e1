"""Weighs the signs that a first row is not what its cells' types suggest: names, or else a sample."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_ADDRESS = re.compile(r"\w++://|[\w.+-]++@\w|\.{0,2}/\w")
_DIGEST = re.compile(r"[0-9a-fA-F-]{16,}")
_SENTENCE_WORDS = 6
_FAR = 5  # In widths of the range that the values below span.


def looks_like_its_column(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a cell has the telling form of most cells below it, as `a.jpg` has above `b.jpg`."""
    form = _form(cell)
    return form is not None and sum(_form(other) == form for other in below) * 2 > len(below)


def stands_out(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a word is unlike those below it, which are a few classes or share a form."""
    if cell in below or not below:
        return False
    if len(set(below)) * 2 <= len(below):
        return True
    form, count = Counter(map(_form, below)).most_common(1)[0]
    return form is not None and count == len(below) and _form(cell) != form


def numbers_look_like_names(cells: Sequence[str], below: Sequence[Sequence[str]], is_labelled: bool) -> bool:
    """Tell whether values, such as wavelengths or dates, may name the columns of the rows `below`.

    `is_labelled` says that a word beside them stands out from its column.
    """
    numbers, rows = _numbers(cells), [found for row in below if (found := _numbers(row))]
    if not rows:
        return False
    if not numbers:  # Dates or times, above plain numbers.
        return len(rows) == len(below) and not any(_numbers([cell]) for cell in cells)
    if not _is_scale(numbers):
        return False
    if len(numbers) > 5 and not any(map(_is_scale, rows)):
        return True
    values = list(itertools.chain.from_iterable(rows))
    low, high = min(values), max(values)
    reach = _FAR * (high - low or max(abs(high), 1))
    is_far = not any(low - reach <= number <= high + reach for number in numbers)
    return (is_far and (is_labelled or len(numbers) > 1)) or (is_labelled and len(numbers) > 1)


def is_named_in(names: Collection[str], cells: Sequence[str]) -> bool:
    """Tell whether one of the cells is among the names, as a recipe may spell them."""
    return not {name.strip().casefold() for name in names}.isdisjoint(cell.casefold() for cell in cells)


def _form(cell: str) -> str | None:
    """Return what a value shares with others of its kind, if names of columns seldom have it."""
    if extension := _EXTENSION.search(cell):
        return extension[0].lower()
    if _ADDRESS.match(cell):
        return "an address"
    if _DIGEST.fullmatch(cell):
        return f"a digest of {len(cell)}"
    if cell.count(" ") >= _SENTENCE_WORDS - 1 and not cell.endswith(("?", ":", ")", "]")):
        return "a sentence"
    numbered, count = re.subn(r"\d+", "0", cell)
    return numbered if count else None


def _numbers(cells: Sequence[str]) -> list[float]:
    try:
        return [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return []


def _is_scale(numbers: list[float]) -> bool:
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)
