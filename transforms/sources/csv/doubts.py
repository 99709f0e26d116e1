"""Weighs the signs that a first row is not what its cells' types suggest: names, or else a sample."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_ADDRESS = re.compile(r"\w++://|[\w.+-]++@\w|\.{0,2}/\w")
_DIGEST = re.compile(r"[0-9a-fA-F-]{16,}")
_USUAL_NAME = re.compile(
    r"_|name|text|label|class|categor|type|kind|title|file|path|image|question|answer|prompt|response|input|"
    r"output|source|target|sentence|descr|caption|comment|content|city|country|smiles|sequence|species|"
    r"\b(id|key|value|word|tag|url|code|group|split|src|tgt|en|user|item|from)\b",
    re.IGNORECASE,
)
_SCALE_NAME = re.compile(
    r"wave|freq|lambda|energy|shift|\b([nuµ]m|cm|k?ev|[kmg]?hz|ppm|m/z)\b", re.IGNORECASE
)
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


def are_scales(heads: Sequence[Sequence[str]], below: Sequence[Sequence[str]], is_expected: bool) -> bool:
    """Tell whether each of `heads` runs one way, and is plainly no sample like the rows `below`.

    Where such a line `is_expected`, as behind a unit, less evidence is enough.
    """
    scales, rows = list(map(_numbers, heads)), [found for row in below if (found := _numbers(row))]
    if len(rows) < (1 if is_expected else 3 if len(scales[0]) > 2 else 8) or not all(
        len(each) > 1 and _is_scale(each) for each in scales
    ):
        return False
    if is_expected and len(scales[0]) > 5 and not any(map(_is_scale, rows)):
        return True
    values = list(itertools.chain.from_iterable(rows))
    low, high = min(values), max(values)
    reach = (1 if is_expected else _FAR) * (high - low or max(abs(high), 1))
    # The steps of a scale are alike, which those between a total's columns seldom are.
    return all(
        (is_expected or _is_even(scale))
        and not any(low - reach <= number <= high + reach for number in scale)
        for scale in scales
    )


def names_a_scale(cell: str) -> bool:
    """Tell whether a word has a unit or names a quantity, as `Sample/nm` and `wavelength` do."""
    return _SCALE_NAME.search(cell) is not None


def is_usual_name(cell: str) -> bool:
    """Tell whether a word is one that people give to columns."""
    return len(cell) < 2 or _USUAL_NAME.search(cell) is not None


def is_phrase(cell: str) -> bool:
    """Tell whether a cell has more words than the name of a column is likely to."""
    return cell.count(" ") >= 3 and not cell.endswith(("?", ":", ")", "]"))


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


def _is_even(numbers: list[float]) -> bool:
    steps = [abs(after - before) for before, after in itertools.pairwise(numbers)]
    return max(steps) <= 2 * min(steps)
