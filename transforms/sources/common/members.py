"""Turns NumPy arrays and their records' members into fields and columns, and names a table's columns."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column, binary_array, dtype_name
from shardwright.example.schema import NUMBER_DTYPES, Shape
from transforms import limits
from transforms.sources.api import Field, Slices
from transforms.sources.common.slices import bytes_of

MemberPath = tuple[str, ...]

_SHOWN_CODES = 8


def members_of(
    dtype: np.dtype, shape: tuple[int, ...], path: MemberPath = ()
) -> Iterator[tuple[MemberPath, np.dtype, tuple[int, ...]]]:
    """Yield the path, dtype and whole shape of each plain array in an array. A plain one has the path ()."""
    if len(path) > limits.NESTING:
        raise SourceError(f"its records are nested more than {limits.NESTING} deep. Store them flatter.")
    while dtype.subdtype:
        dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.names is None:
        yield path, dtype, shape
    for name in dtype.names or ():
        yield from members_of(dtype[name], shape, (*path, name))


def member(array: np.ndarray, path: MemberPath) -> np.ndarray:
    for name in path:
        array = array[name]
    return array


def field_of(dtype: np.dtype, shape: tuple[int, ...]) -> Field:
    """Return the field for a plain array."""
    name = "bytes" if dtype.kind == "V" else dtype_name(dtype)
    if dtype.kind not in "SUTVMm" and name not in NUMBER_DTYPES:
        return unreadable(f"it holds {name}, which TensorFlow has no type for. Save it as float64.", shape)
    return Field(name, shape, math.prod(shape) * dtype.itemsize)


def codes_as_units(names: Mapping[int, Any]) -> str:
    """Describe what integer codes stand for, so that files which number their classes otherwise differ."""
    table = [f"{code}={names[code]}" for code in sorted(names)]
    if len(table) > _SHOWN_CODES:
        table[_SHOWN_CODES:] = [f"... ({xxhash.xxh3_64_hexdigest(repr(table).encode())})"]
    return f"codes {', '.join(table)}"


def unreadable(problem: str, shape: Shape = ()) -> Field:
    return Field("bytes", shape, 0, problem=problem)


def sliced_column(name: str, array: np.ndarray, slices: Slices) -> Column:
    """Convert `array`, which was read with these slices, to what `ArraySource.read` returns."""
    rows = array if slices else array[np.newaxis]
    if rows.dtype.kind == "V":
        data = bytes_of(np.ascontiguousarray(rows))
        values = binary_array(data, np.arange(rows.size + 1) * rows.itemsize)
        return Column.uniform(values, len(rows), rows.shape[1:])
    try:
        return Column.of(rows)
    except (UnicodeError, SystemError, pa.ArrowInvalid) as error:  # SystemError: a code point past Unicode.
        raise SourceError(f"'{name}' holds text that is not valid Unicode. Save it as bytes.") from error


def unique_names(titles: Sequence[str]) -> list[str]:
    """Name each column: a second `x` is `x.1`, as in pandas, and an untitled third column `column_3`."""
    taken = set(titles)
    seen = set()
    repeats: Counter[str] = Counter()
    names = []
    for position, title in enumerate(titles, 1):
        name = base = title or f"column_{position}"
        if not title or title in seen:
            while name in taken:
                repeats[base] += 1
                name = f"{base}.{repeats[base]}"
        seen.add(title)
        taken.add(name)
        names.append(name)
    return names
