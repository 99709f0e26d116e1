"""Turns the numbers that a FITS file stores into the values that astropy gives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.format.meaning import Meaning, Missing
from transforms.sources.api import Field
from transforms.sources.conventions.netcdf import Unpacking

Convert = Callable[[np.ndarray], np.ndarray]


def scaled(field: Field, units: Any, scale: Any, zero: Any, null: Any, floats: str) -> tuple[Field, Convert]:
    """Describe a field as it is read, and return the function for its stored numbers.

    Args:
        field: As it is stored.
        units: BUNIT or TUNIT. Like the next three, it is None if the header lacks it.
        scale: BSCALE or TSCAL.
        zero: BZERO or TZERO.
        null: BLANK or TNULL. It becomes NaN in scaled values, and else is the field's missing value.
        floats: The dtype of scaled values.
    """
    stored = np.dtype(field.dtype)
    nulls = (int(null),) if isinstance(null, int | np.integer) and stored.kind in "iu" else ()
    meaning = Meaning(units=" ".join(str(units or "").split()) or None)
    if scale is None and zero is None:
        return replace(field, meaning=replace(meaning, missing=Missing(nulls) if nulls else None)), np.asarray
    # FITS has no unsigned integers but bytes, and shifts the other kind by half its range.
    other = np.dtype(f"u{stored.itemsize}" if stored.kind == "i" else "int8")
    if scale in (None, 1) and stored.kind in "iu" and zero == np.iinfo(other).min - np.iinfo(stored).min:
        unpack = Unpacking(other, other, offset=other.type(int(zero)))
        meaning = replace(meaning, missing=Missing((nulls[0] + int(zero),)) if nulls else None)
    else:
        unpack = Unpacking(stored, stored if stored.kind == "c" else np.dtype(floats), nulls, scale, zero)
    nbytes = field.nbytes * unpack.dtype.itemsize // stored.itemsize
    field = replace(field, dtype=unpack.dtype.name, nbytes=nbytes, meaning=meaning)
    return field, lambda values: unpack(values.astype(stored))


def effective(scale: Any, zero: Any, decode: bool) -> tuple[Any, Any]:
    """Return a scale and a zero, each as None if it changes no value or is not to be applied."""
    if not decode:
        return None, None
    return None if scale in (1, "") else scale, None if zero in (0, "") else zero
