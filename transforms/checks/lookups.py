"""Reads the small arrays that say what a file's samples mean, such as the names of its classes or columns.

They are not stored, but files can only be joined if they agree in them.
"""

import contextlib
import math
import re
from collections.abc import Collection, Mapping

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from shardwright.format.meaning import Labels
from transforms.sources.api import ArraySource, Field

LOOKUP_NAME = re.compile(
    r"(^|[\W_])(class|classes|categories|vocab|vocabulary|palette|colou?rmap|columns)$"
    r"|(class|label|target|feature|column|channel|category)[_ ]?(names?|map)$",
    re.IGNORECASE,
)
_BANDS = re.compile(r"wave(len|num)|freq|(^|[\W_])(bands?|channels?|levels?|wl|mz|ppm)$", re.IGNORECASE)
_COORDINATE = re.compile(r"coord|grid|(^|[\W_])(lat|lon|latitude|longitude|depth|x|y|z)s?$", re.IGNORECASE)
_MOST_VALUES = 1 << 20
_SURELY_SORTED = 8  # Fewer values may run one way by chance.


def candidates(fields: Mapping[str, Field], left_out: Collection[str]) -> list[str]:
    """List the vectors that may be lookups: those left out, and attributes that are named like one."""
    return [
        name
        for name, field in fields.items()
        if name in left_out or (field.hidden and "@" in name and LOOKUP_NAME.search(name))
        if not field.problem and [1 < (n or 0) <= _MOST_VALUES for n in field.shape if n != 1] == [True]
    ]


def lookups_in(
    source: ArraySource, names: Collection[str], used: Mapping[str, Field]
) -> tuple[tuple[str, str], ...]:
    """Describe each of these arrays that names classes, or labels an axis of the `used` arrays."""
    lengths = {length for field in used.values() for length in field.shape[1:]}
    found = []
    for name in names:
        field = source.fields[name]
        count = math.prod(filter(None, field.shape))
        if LOOKUP_NAME.search(name) or count in lengths:
            with contextlib.suppress(SourceError):  # It is not converted, so it may be damaged.
                found += [(name, text)] if (text := _described(source, name, field)) else []
    return tuple(found)


def _described(source: ArraySource, name: str, field: Field) -> str | None:
    """Summarise labels. Of coordinates only the direction counts, since files may cover other places."""
    values = source.read({name: field.dtype}, (slice(0, field.shape[0]),))[name].values
    if field.dtype in TEXT_DTYPES:
        labels = Labels.of(np.array(values.to_pylist(), object))
    elif values.dtype.kind in "iuf":
        labels = Labels.of(values.astype(np.float32))
    else:
        return None
    is_sorted = labels.order in ("ascending", "descending")
    if labels.order == "names" or LOOKUP_NAME.search(name) or (is_sorted and _BANDS.search(name)):
        return f"the labels {', '.join(each[:40] for each in labels.first)}, ... ({labels.digest[:8]})"
    if is_sorted and (len(values) >= _SURELY_SORTED or _COORDINATE.search(name)):
        return f"{labels.order} values"
    return None
