"""Finds the feature that is likely the label, and what its first values say about it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shardwright.example.schema import TEXT_DTYPES
from transforms.read.name_patterns import LABEL_NAMES, MASK_NAMES
from transforms.sources.base import Source

_BYTES_LOOKED_AT = 1 << 20
# Unless each has several samples.
_MOST_CLASSES = 1000
_MOST_FLOAT_CLASSES = 20  # More are likelier to be prices or counts.


class LabelValues(NamedTuple):
    are_classes: bool
    are_numbers: bool
    are_sorted: bool
    have_gaps: bool


def likely_label(features: Iterable[str], *, may_be_mask: bool) -> str | None:
    """Pick a feature by its name, or else by the end of it, as in image/class/label and image_class."""
    spelt = {name.lower().replace(" ", "_"): name for name in features}
    words = [word for word in LABEL_NAMES + MASK_NAMES * may_be_mask if word != "y" or "z" not in spelt]
    endings = [*(f"/{word}" for word in words), "_label", "_labels", "_class"]
    named = (spelt[word] for word in words if word in spelt)
    return next(named, None) or next((spelt[n] for end in endings for n in spelt if n.endswith(end)), None)


def label_values(source: Source, name: str) -> LabelValues:
    field = source.fields[name]
    dtype = (*field.candidate_dtypes, field.dtype)[0]
    rows = (field.shape[0] or 0) if field.shape else 1
    rows = min(rows, max(1, rows * _BYTES_LOOKED_AT // max(1, field.nbytes)))
    is_number = dtype.startswith(("int", "uint", "float", "bool"))
    if not rows or None in field.shape or not (is_number or dtype in TEXT_DTYPES):
        return LabelValues(not rows, False, False, field.optional)
    column = source.read({name: dtype}, (slice(0, rows),) if field.shape else ())[name]
    values = np.ravel(column.values if is_number else column.values.to_pylist())
    is_nan = values != values
    values = values[~is_nan]
    classes, changes = len(np.unique(values)), int(np.count_nonzero(values[1:] != values[:-1]))
    is_whole = not dtype.startswith("float") or bool(np.all(values == np.round(values)))
    most = _MOST_FLOAT_CLASSES if dtype.startswith("float") else _MOST_CLASSES
    are_classes = is_whole and classes <= max(most, len(values) // 4)
    are_sorted = len(values) <= rows and changes < 2 * classes and len(values) >= 3 * changes
    return LabelValues(are_classes, is_number, are_sorted, field.optional or bool(is_nan.any()))
