"""Applies netCDF's scale, offset and fill value, with the dtypes and the rounding that xarray has."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import NUMBER_DTYPES
from transforms.sources.base import Box, Field, Source
from transforms.sources.conventions.derived import Found, Part, part, setting

PACKING = ("_Unsigned", "_FillValue", "missing_value", "scale_factor", "add_offset")


@dataclass(frozen=True)
class Unpacked:
    field: Field
    packed: Part
    held_as: np.dtype  # What the stored bits are, after `_Unsigned`.
    fills: tuple[Any, ...]
    scale: Any
    offset: Any

    def read(self, stored: Source, box: Box) -> Column:
        column = self.packed.read(stored, box)
        packed = column.values.view(self.held_as)
        values = packed.astype(self.field.dtype)
        with np.errstate(all="ignore"):
            for fill in self.fills:
                # xarray compares after the cast, which may round. NumPy 1 would round a single value too.
                values[packed == np.atleast_1d(fill)] = np.nan
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return replace(column, values=values)


def find(source: Source, found: Found) -> None:
    owners = (name.rpartition("@") for name in source.fields)
    for name in dict.fromkeys(owner for owner, _, attribute in owners if attribute in PACKING):
        field = source.fields.get(name)
        if field and not field.problem and field.dtype in NUMBER_DTYPES:
            found.derived[name] = _unpacked(
                part(source, name), *(setting(source, f"{name}@{a}") for a in PACKING)
            )


def _unpacked(
    packed: Part, unsigned: Any, fill: Any, missing: Any, scale: Any, offset: Any
) -> Unpacked | Part:
    stored = held_as = np.dtype(packed.field.dtype)
    if any(isinstance(value, str) for value in (fill, missing, scale, offset)) or any(
        value is not None and len(value) != 1 for value in (scale, offset)
    ):
        problem = "its scale, offset or fill value is not a number. Correct it, or leave out `source.decode`."
        return Part(packed.name, replace(packed.field, problem=problem))
    if (stored.kind, str(unsigned)) in (("i", "true"), ("u", "false")):
        held_as = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}")
        fill = None if fill is None else fill.astype(stored).view(held_as)
    fills = tuple(v for values in (fill, missing) if values is not None for v in values if not np.isnan(v))
    scale, offset = (None if value is None else value[0] for value in (scale, offset))
    dtype = _dtype(held_as, bool(fills), scale, offset)
    nbytes = math.prod(length or 1 for length in packed.field.shape) * dtype.itemsize
    return Unpacked(
        replace(packed.field, dtype=dtype.name, nbytes=nbytes), packed, held_as, fills, scale, offset
    )


def _dtype(held_as: np.dtype, is_masked: bool, scale: Any, offset: Any) -> np.dtype:
    if offset is not None:
        is_wide_integer = held_as.kind in "iu" and held_as.itemsize == 4
        is_single = scale is not None and scale.dtype == offset.dtype == np.float32 and not is_wide_integer
        return np.dtype("float32" if is_single else "float64")
    if scale is not None:  # With an integer scale xarray keeps integers, which overflow and hold no NaN.
        return np.dtype(scale.dtype if scale.dtype.kind == "f" else "float64")
    if is_masked and held_as.kind in "biu":
        return np.dtype("float32" if held_as.itemsize <= 2 else "float64")
    return held_as
