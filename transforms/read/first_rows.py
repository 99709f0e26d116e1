"""Digests the first rows of a source, to know them again in another format, or at the start of a longer file.

The digest has one part for the first 8 rows, one for the first 16, and so on. So of two sources with the same
start, the digest of the shorter is the start of the other's. Recordings with one warm-up also start alike, so
such sources are then read again, and their later rows decide.
"""

import contextlib
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.core.identity import FIRST_ROWS_MARK
from transforms.read.path_values import stored_fields
from transforms.read.samples import Selection
from transforms.sources.api import ArraySource, Field

_FIRST_FILES, _LAST_FILES = 256, 16  # Of one run. A further read of each would slow a run of many small ones.
_FEWEST_ROWS = 8
_USUAL_BYTES, _MOST_BYTES = 256 << 10, 4 << 20
_LARGEST_CHUNK = 16 << 20
_GROWTH = 1.1  # From one stretch of later rows to the next. Some seven cover any file's second half.
_SINGLE_PRECISION = 1e6  # Larger numbers, such as times, need all their digits to differ.


def is_compared(number: int, file_count: int) -> bool:
    """Tell whether a run digests this file. One that joins the others sorts before them, or after them."""
    return number < _FIRST_FILES or 0 < file_count - number <= _LAST_FILES


def first_rows_digest(
    source: ArraySource, selections: Sequence[Selection], fields: Mapping[str, Field]
) -> str | None:
    """Return the digest, or None if the rows are too few or too plain to tell one file from another."""
    own = stored_fields(fields)
    used = [each for selection in selections for each in selection.sources if each.field in own]
    if len(selections) != 1 or not used or any(each.axes != (0,) for each in used):
        return None
    total = selections[0].lengths[0]
    row_bytes = _row_bytes(own, total)
    rows = min(total, max(_FEWEST_ROWS, _USUAL_BYTES // row_bytes))
    chunk = max(field.chunks[0] if field.chunks else 1 for field in own.values())
    if rows < _FEWEST_ROWS or rows * row_bytes > _MOST_BYTES or chunk * row_bytes > _LARGEST_CHUNK:
        return None
    ends = [1 << power for power in range(_FEWEST_ROWS.bit_length() - 1, rows.bit_length())]
    with contextlib.suppress(SourceError):  # Whoever converts the rows reports what is wrong with them.
        return _digest(_read(source, own, 0, ends[-1]), ends)
    return None


def stretch_digests(source: ArraySource, fields: Mapping[str, Field], total: int) -> dict[int, int]:
    """Digest the start of ever longer stretches of a source's `total` rows. The keys are where those end."""
    own = stored_fields(fields)
    most = _USUAL_BYTES // _row_bytes(own, total) + 1
    bounds = (int(_GROWTH**power) for power in itertools.count())
    digests = {}
    for start, end in itertools.pairwise(dict.fromkeys(itertools.takewhile(lambda n: n <= total, bounds))):
        columns = _read(source, own, start, min(end, start + most))
        digests[end] = xxhash.xxh3_64_intdigest(b"".join(_comparable(each).tobytes() for each in columns))
    return digests


def go_on_alike(one: Mapping[int, int], other: Mapping[int, int]) -> bool:
    """Tell by their `stretch_digests` whether two sources agree in the second half of the shorter one.

    One stretch may differ, since a copy may have been corrected in one place.
    """
    ends = one.keys() & other.keys()
    half = max(ends, default=0) // 2
    return sum(one[end] != other[end] for end in ends if end > half) <= 1


def _row_bytes(fields: Mapping[str, Field], total: int) -> int:
    return sum(field.nbytes for field in fields.values()) // max(total, 1) + 1


def _read(source: ArraySource, fields: Mapping[str, Field], start: int, stop: int) -> list[Column]:
    read = source.read({name: field.dtype for name, field in fields.items()}, (slice(start, stop),))
    return [read[name] for name in sorted(read)]


def _digest(columns: list[Column], ends: list[int]) -> str | None:
    values = [_comparable(column) for column in columns]
    varying = [each for each in values if len(each) and (each != each[0]).any()]
    # A count of the rows beside zeros is how many unrelated recordings begin.
    if 2 * len(varying) <= len(values) or sum(map(len, varying)) < 2 * ends[-1]:
        return None
    parts = []
    for end in ends:
        state = xxhash.xxh3_64()
        for column, own in zip(columns, values, strict=True):
            state.update(own[: column.offsets[end]].tobytes())
        parts.append(state.hexdigest()[:8])
    return FIRST_ROWS_MARK + "".join(parts)


def _comparable(column: Column) -> np.ndarray:
    """Give each value 64 bits that do not depend on the dtype which its format chose."""
    if column.is_text:
        return np.array([xxhash.xxh3_64_intdigest(text or b"") for text in column.values.to_pylist()], "u8")
    values = column.values.real if column.values.dtype.kind == "c" else column.values
    with np.errstate(all="ignore"):
        numbers = np.nan_to_num(values.astype(np.float64))
        return np.where(np.abs(numbers) < _SINGLE_PRECISION, numbers.astype(np.float32), numbers).view("u8")
