"""Finds the feature that is likely the label, and what its first values say about it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from shardwright.errors import listed
from shardwright.example.schema import TEXT_DTYPES
from transforms.checks.names import LABEL_COLUMNS, LABEL_NAMES, MASK_NAMES
from transforms.sources.api import ArraySource, Field

_BYTES_LOOKED_AT = 1 << 20
# Unless each has several samples.
_MOST_CLASSES = 1000
_MOST_FLOAT_CLASSES = 20  # More are likelier to be prices or counts.
_FEWEST_CAPTIONS = 8  # So many texts, of which no two are equal, are no classes.


class LabelValues(NamedTuple):
    are_classes: bool
    are_numbers: bool
    are_sorted: bool
    have_gaps: bool
    have_fractions: bool = False
    recur: bool = False  # There are several, and most come more than once.


class Guess(NamedTuple):
    label: str | None
    why: str = ""  # The evidence or, without a label, what is known.


def guess_label(
    source: ArraySource, names: Sequence[str], only_in_training: Sequence[str], *, may_be_mask: bool
) -> Guess:
    """Name the label only where the evidence points to one field."""
    if source.guesses.get("source.csv.header") is False:
        ends = {names[0]: names[1:], names[-1]: names[:-1]}
        found = [
            end
            for end, others in ends.items()
            if others and all(_dtype(source.fields[name]) == "float64" for name in others)
            if (values := label_values(source, end)).are_classes and values.recur
        ]
        return Guess(found[0], "it has few values, beside measurements") if len(found) == 1 else Guess(None)
    named = likely_label(names, may_be_mask=may_be_mask)
    if not only_in_training:
        return Guess(named, "by its name" if named else "")
    lone = only_in_training[0] if len(only_in_training) == 1 and not named else None
    if label := likely_label(only_in_training, may_be_mask=may_be_mask) or lone:
        return Guess(label, "another split lacks it")
    return Guess(None, f"Another split lacks {listed(only_in_training, 10)}.")


def likely_label(features: Iterable[str], *, may_be_mask: bool) -> str | None:
    """Pick a feature by its name, or else by the end of it, as in image/class/label and image_class."""
    spelt = {name.lower().replace(" ", "_"): name for name in features}
    words = [
        word
        for word in LABEL_NAMES + MASK_NAMES * may_be_mask + LABEL_COLUMNS
        if word != "y" or "z" not in spelt
    ]
    endings = [*(f"/{word}" for word in words), "_label", "_labels", "_class"]
    named = (spelt[word] for word in words if word in spelt)
    return next(named, None) or next((spelt[n] for end in endings for n in spelt if n.endswith(end)), None)


def label_values(source: ArraySource, name: str) -> LabelValues:
    field = source.fields[name]
    dtype = _dtype(field)
    rows = (field.shape[0] or 0) if field.shape else 1
    rows = min(rows, max(1, rows * _BYTES_LOOKED_AT // max(1, field.nbytes)))
    is_number = dtype.startswith(("int", "uint", "float", "bool"))
    if not rows or None in field.shape[2:] or not (is_number or dtype in TEXT_DTYPES):
        return LabelValues(not rows, False, False, field.optional)
    column = source.read({name: dtype}, (slice(0, rows),) if field.shape else ())[name]
    values = np.ravel(column.values if is_number else column.values.to_pylist())
    is_nan = values != values
    values = values[~is_nan]
    classes, changes = len(np.unique(values)), int(np.count_nonzero(values[1:] != values[:-1]))
    is_whole = not dtype.startswith("float") or bool(np.all(values == np.round(values)))
    most = _MOST_FLOAT_CLASSES if dtype.startswith("float") else _MOST_CLASSES
    are_captions = not is_number and classes == len(values) >= _FEWEST_CAPTIONS
    are_classes = is_whole and classes <= max(most, len(values) // 4) and not are_captions
    are_sorted = len(values) <= rows and changes < 2 * classes and len(values) >= 3 * changes
    have_gaps = field.optional or bool(is_nan.any())
    return LabelValues(
        are_classes, is_number, are_sorted, have_gaps, not is_whole, 2 <= classes <= len(values) // 2
    )


def _dtype(field: Field) -> str:
    return (*field.candidate_dtypes, field.dtype)[0]
