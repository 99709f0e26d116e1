"""Applies netCDF's attributes to a variable: its packing, its missing values and its units.

Unpacked values have the dtypes and the rounding of xarray. Missing values are those that netCDF4-python
masks, except that bytes have no default fill value, as netCDF's own guide says.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES
from shardwright.format.meaning import Labels, Meaning, Missing
from transforms.sources.api import Field
from transforms.sources.conventions.times import Clock

Attributes = Mapping[str, Any]  # Text as str, and numbers as a flat array.

_FILLS, _SCALING = ("_FillValue", "missing_value"), ("scale_factor", "add_offset")
_UNITS = ("units", "unit", "Units", "UNITS", "Unit")
# No convention says how to apply these, so files must agree in them.
_OTHER_SCALING = tuple(
    spelt
    for name in ("Slope", "Intercept", "Scale", "Offset", "Gain", "ScaleFactor", "AddOffset", "RescaleSlope")
    for spelt in (name, name.lower(), name.upper())
)
ATTRIBUTES = (
    *(*_FILLS, *_SCALING, *_UNITS, *_OTHER_SCALING, "flag_values", "flag_masks", "flag_meanings"),
    *("_Unsigned", "valid_range", "valid_min", "valid_max", "calendar"),
)
NAMING_AUXILIARIES = ("bounds", "climatology", "coordinates", "grid_mapping")  # Attributes, in CF.
_CHANNELS = re.compile(
    r"(.*_)?n?(band|channel|chan|level|lev|plev|variable|feature|component|wavelength|colou?r|rgba?)s?"
    r"|isobaric.*",
    re.IGNORECASE,
)
MOST_LABELS = 1 << 20  # A longer coordinate is compared at so many evenly spaced places.
DEFAULT_FILLS = {
    "int8": -127,
    "uint8": 255,
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Unpacking:
    """Turns stored numbers into the values that they stand for."""

    held_as: np.dtype  # What the stored bits are, after `_Unsigned`.
    dtype: np.dtype
    fills: tuple[Any, ...] = ()  # They become NaN.
    scale: Any = None
    offset: Any = None

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        packed = stored.view(self.held_as)
        values = packed.astype(self.dtype)
        with np.errstate(all="ignore"):
            for fill in self.fills:
                # xarray compares after the cast, which may round. NumPy 1 would round a single value too.
                values[packed == np.atleast_1d(fill)] = np.nan
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values


@dataclass(frozen=True)
class _Datetimes:
    unpack: Any
    clock: Clock
    missing: Missing | None

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        return self.clock.datetimes(self.unpack(stored) if self.unpack else stored, self.missing)


def variable(
    field: Field, attributes: Attributes, decode: bool | None, has_default_fill: bool
) -> tuple[Field, Unpacking | None]:
    """Describe a variable as it is read, and return the function for its stored numbers, if they need one.

    `decode` is `source.decode`. With `has_default_fill`, netCDF's own fill value stands in for `_FillValue`.
    """
    if field.problem or field.dtype not in NUMBER_DTYPES:
        return field, None
    stored = np.dtype(field.dtype)
    sign = str(attributes.get("_Unsigned"))
    flips = (stored.kind, sign.lower()) in (("i", "true"), ("u", "false"))
    held_as = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}") if flips else stored
    scaled = is_packed(attributes)
    if decode is False:
        unpacking = Unpacking(stored, stored)
    elif not (decode or scaled):
        unpacking = Unpacking(held_as, held_as)
    elif any(isinstance(attributes.get(name), str) for name in (*_FILLS, *_SCALING)) or any(
        len(attributes[name]) != 1 for name in _SCALING if name in attributes
    ):
        problem = (
            "its scale, offset or fill value is not a number. Correct it, or set `source.decode: false`."
        )
        return replace(field, problem=problem), None
    else:
        unpacking = _unpacking(attributes, stored, held_as)
    decoding = None
    if decode is None and (scaled or flips):
        decoding = "unpacked" if scaled else "unsigned"
    elif decode and flips and not sign.islower():  # Earlier releases knew only "true" and "false".
        decoding = f"_Unsigned = {sign} says"
    meaning = replace(
        field.meaning,
        units=None if decode is False and scaled else units_of(attributes) or field.meaning.units,
        missing=_missing(attributes, stored, held_as, unpacking, has_default_fill and not flips),
        decoding=decoding,
        context=_context(attributes, stored),
    )
    nbytes = field.nbytes * unpacking.dtype.itemsize // stored.itemsize
    is_as_stored = unpacking.dtype == stored and not unpacking.fills
    return (
        replace(field, dtype=unpacking.dtype.name, nbytes=nbytes, meaning=meaning),
        None if is_as_stored and unpacking.scale is None and unpacking.offset is None else unpacking,
    )


def as_datetimes(
    field: Field, unpack: Any, attributes: Attributes
) -> tuple[Field, Callable[[np.ndarray], np.ndarray]] | None:
    """For a `variable` of times, return a hidden field of datetime64, and the function that makes those."""
    clock = Clock.of(str(attributes.get("units")), attributes.get("calendar"))
    is_real = field.dtype.startswith(("int", "uint", "float"))
    if not clock or clock.calendar or not field.meaning.units or field.problem or not is_real:
        return None
    nbytes = field.nbytes * 8 // np.dtype(field.dtype).itemsize
    times = replace(field, dtype="datetime64[us]", nbytes=nbytes, hidden=True, meaning=Meaning())
    return times, _Datetimes(unpack, clock, field.meaning.missing)


def is_channels(dimension: str) -> bool:
    """True if a dimension's name says that it counts kinds of value, such as bands or levels."""
    return bool(_CHANNELS.fullmatch(dimension))


def coordinates(values: np.ndarray, field: Field) -> Labels:
    """Summarise coordinates so that equal places and times compare equal, however they are stored."""
    if field.dtype in TEXT_DTYPES:
        return Labels.of(values)
    values, units = values.astype(values.dtype.newbyteorder("=")), field.meaning.units
    if values.dtype.kind == "M":
        first = tuple(map(str, np.datetime_as_string(values[:3], "auto")))
        return replace(Labels.of(values.astype(np.int64)), first=first)
    if values.dtype.kind == "f" and len(values) > 1:
        with np.errstate(all="ignore"):
            single = values.astype(np.float32)
            if np.abs(single - values).max() * 100 < np.abs(np.diff(values)).min():
                values = single
    labels = Labels.of(values)
    if units and " since " in units:  # Times of another calendar are equal only in equal units.
        digest, in_any_order = (
            xxhash.xxh3_64_hexdigest(f"{each} {units}".encode())
            for each in (labels.digest, labels.sorted_digest)
        )
        return replace(labels, digest=digest, sorted_digest=in_any_order)
    return labels


def is_packed(attributes: Attributes) -> bool:
    """True if there is a scale or an offset that changes values. GDAL gives every mask one that does not."""
    neutral = zip(_SCALING, (1, 0), strict=True)
    return not all(np.array_equal(attributes[name], [value]) for name, value in neutral if name in attributes)


def units_of(attributes: Attributes) -> str | None:
    """Return the units, with one spelling for equal units of time."""
    text = next((attributes[name] for name in _UNITS if isinstance(attributes.get(name), str)), "")
    clock = Clock.of(text, attributes.get("calendar"))
    return str(clock) if clock else " ".join(text.split()) or None


def _context(attributes: Attributes, stored: np.dtype) -> tuple[tuple[str, str], ...]:
    """List what files that have it must agree in: scales that are not applied, and CF's class codes."""
    numbers = {name: value.tolist() for name, value in attributes.items() if isinstance(value, np.ndarray)}
    scales = [name for name in _OTHER_SCALING if len(numbers.get(name, ())) == 1 and stored.kind in "iu"]
    codes, meanings = (
        numbers.get("flag_values") or numbers.get("flag_masks", ()),
        attributes.get("flag_meanings"),
    )
    classes = zip(codes, meanings.split() if isinstance(meanings, str) else (), strict=False)
    return (
        *((f"its attribute {name}", f"{numbers[name][0]:.6g}") for name in scales),
        *((f"the code {code:.17g}", name) for code, name in classes),
    )


def _unpacking(attributes: Attributes, stored: np.dtype, held_as: np.dtype) -> Unpacking:
    fill, missing = (attributes.get(name) for name in _FILLS)
    if fill is not None and held_as != stored:
        fill = fill.astype(stored).view(held_as)
    fills = tuple(v for values in (fill, missing) if values is not None for v in values if not np.isnan(v))
    scale, offset = (attributes[name][0] if name in attributes else None for name in _SCALING)
    return Unpacking(held_as, _dtype(held_as, bool(fills), scale, offset), fills, scale, offset)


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


def _missing(
    attributes: Attributes, stored: np.dtype, held_as: np.dtype, unpacking: Unpacking, has_default_fill: bool
) -> Missing | None:
    """Say which of the values that `unpacking` gives stand for no data."""
    if stored.kind not in "iuf":
        return None
    numbers = {name: value for name, value in attributes.items() if isinstance(value, np.ndarray)}
    if has_default_fill and stored.name in DEFAULT_FILLS:
        numbers.setdefault("_FillValue", np.array([DEFAULT_FILLS[stored.name]], stored))
    fills = [
        value
        for name in _FILLS
        for value in unpacking(_as_stored(numbers.get(name, np.empty(0)), stored, held_as)).tolist()
        if math.isfinite(value)
    ]
    if len(numbers.get("valid_range", ())) == 2:
        numbers["valid_min"], numbers["valid_max"] = np.split(numbers["valid_range"], 2)
    is_scaled = unpacking.scale is not None or unpacking.offset is not None
    bounds: list[Any] = [None, None]
    for side, name in enumerate(("valid_min", "valid_max")):
        if name not in numbers or unpacking.held_as != held_as:  # Signed, a range would be in two pieces.
            continue
        if is_packed(attributes) and numbers[name].dtype.kind == "f" and stored.kind != "f":
            bound = numbers[name][: int(is_scaled)]  # It is in the units of the unpacked values.
        else:
            bound = replace(unpacking, fills=())(_as_stored(numbers[name], stored, held_as))
            side = 1 - side if unpacking.scale is not None and unpacking.scale < 0 else side
        if len(bound) == 1 and np.isfinite(bound[0]):
            bounds[side] = bound.item()
    missing = Missing(tuple(dict.fromkeys(fills)), *bounds)
    return None if missing == Missing() else missing


def _as_stored(numbers: np.ndarray, stored: np.dtype, held_as: np.dtype) -> np.ndarray:
    """Cast an attribute to its variable's dtype. Numbers that an integer type cannot hold are dropped."""
    with np.errstate(all="ignore"):
        cast = numbers.astype(held_as if numbers.dtype.kind == "f" and (numbers >= 0).all() else stored)
    cast = cast.view(stored)
    return cast if stored.kind == "f" else cast[(cast == numbers) | (cast.view(held_as) == numbers)]
