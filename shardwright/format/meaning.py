"""What an array's values mean, beyond their dtype and shape, as far as the source format says."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xxhash

from shardwright.example.schema import Missing as Missing

MOST_CONTEXT = 256  # Entries that are kept for one feature.

_SHOWN_LABELS = 3
_UNIT_FACTOR = re.compile(r"\s*([/.*]?)\s*([^\W\d]+)(?:(?:\^|\*\*)?(-?\d))?")
_UNIT_NAMES = {
    name: symbol
    for symbol, names in {
        "m": "meter metre",
        "s": "second sec",
        "K": "kelvin degk",
        "degC": "celsius degree_celsius degrees_celsius deg_c degree_c degrees_c",
        "Pa": "pascal",
        "kg": "kilogram",
    }.items()
    for name in names.split()
}
_STEP_TOLERANCE, _ORIGIN_TOLERANCE = 1e-4, 1e-2


@dataclass(frozen=True, slots=True)
class Labels:
    """The labels along one axis, such as gene names or latitudes, summarised to fit a manifest."""

    digest: str  # Of the labels in their order.
    sorted_digest: str  # Equal for the same labels in any order.
    first: tuple[str, ...]  # For messages.
    order: Literal["names", "ascending", "descending", "unordered"]  # All but "names" are coordinates.

    @classmethod
    def of(cls, labels: Sequence[Any] | np.ndarray) -> Self:
        values = np.asarray(labels).ravel()
        if values.dtype.kind not in "iuf":
            names = [
                each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values
            ]
            digests = (xxhash.xxh3_64_hexdigest("\0".join(each).encode()) for each in (names, sorted(names)))
            return cls(next(digests), next(digests), tuple(names[:_SHOWN_LABELS]), "names")
        numbers = values.astype("<f8")
        steps = np.diff(numbers)
        return cls(
            xxhash.xxh3_64_hexdigest(numbers.tobytes()),
            xxhash.xxh3_64_hexdigest(np.sort(numbers).tobytes()),
            tuple(map(str, values[:_SHOWN_LABELS])),
            "ascending" if (steps > 0).all() else "descending" if (steps < 0).all() else "unordered",
        )


@dataclass(frozen=True, slots=True)
class Axis:
    name: str | None = None
    labels: Labels | None = None
    is_channels: bool = (
        False  # Colours, bands or levels: kinds of value, and not a direction in space or time.
    )


@dataclass(frozen=True, slots=True)
class Placement:
    """Where an array lies in space."""

    affine: tuple[tuple[float, ...], ...]  # From indices on the spatial axes, and a 1, to world coordinates.
    system: str | None = None  # The coordinate reference system, if the file names one.


@dataclass(frozen=True, slots=True)
class Meaning:
    """What a format knows of an array. Each part is left out where it knows nothing."""

    axes: tuple[Axis, ...] = ()  # One for each axis of the array, or none at all.
    units: str | None = None
    missing: Missing | None = None
    placement: Placement | None = None
    colours: str | None = None  # Of an image's pixels, such as "RGB" or "CMYK".
    # How the values are derived from those in the file, such as "unpacked" or "palette colours".
    decoding: str | None = None
    palette: tuple[tuple[str, int], ...] = ()  # For a palette's indices: each colour in use, and its index.
    # Other things on which the values' meaning depends, by name, such as a scale that is not applied.
    context: tuple[tuple[str, str], ...] = ()


NO_MEANING = Meaning()


def conflict(ours: Meaning, theirs: Meaning, other: str, *, partners: bool = False) -> str | None:
    """Say why an array does not go with another, or return None if nothing that both know differs.

    The result completes a sentence about our array, such as "has the units 'K', and b.nc has 'degC'".

    Args:
        ours: The meaning of the array that the sentence is about.
        theirs: The meaning of the other array.
        other: What to call the other array.
        partners: False for one feature in two files. Their units, colours and axes must agree, but they may
            lie in different places. True for two arrays of one sample, such as a scan and its mask. Those
            must lie in the same place, but may measure different things.
    """
    if partners:
        return _placement_conflict(ours, theirs, other) or _shared_axes_conflict(ours, theirs, other)
    if ours.units and theirs.units and _factors(ours.units) != _factors(theirs.units):
        return f"has the units {ours.units!r}, and {other} has {theirs.units!r}"
    if ours.colours and theirs.colours and ours.colours.removesuffix("A") != theirs.colours.removesuffix("A"):
        return f"has the colours {ours.colours}, and {other} has {theirs.colours}"
    if differing := other_context(ours, theirs):
        key, own, their = differing
        return f"has {own} for {key}, and {other} has {their}"
    indices = dict(theirs.palette)
    for colour, index in ours.palette:
        if indices.get(colour, index) != index:
            return f"has the index {index} for the colour {colour}, and {other} has {indices[colour]}"
    if len(ours.axes) != len(theirs.axes):
        return None
    names = [{a.name, b.name} for a, b in zip(ours.axes, theirs.axes, strict=True)]
    if _is_reordered(ours.axes, theirs.axes) or {"z", "time"} in names:
        return f"has the axes {_show_axes(ours.axes)}, and {other} has {_show_axes(theirs.axes)}"
    found = (
        _labels_conflict(a, b, a.name or number, other, same_places=a.is_channels or b.is_channels)
        for number, (a, b) in enumerate(zip(ours.axes, theirs.axes, strict=True))
    )
    return next(filter(None, found), None)


def other_context(ours: Meaning, theirs: Meaning) -> tuple[str, str, str] | None:
    """Return the first name in both contexts whose values differ, with our value and theirs."""
    known = dict(theirs.context) if ours.context else {}
    for key, own in ours.context if known else ():
        if known.get(key, own) != own:
            return key, own, known[key]
        key_digest, digest = _digests(key, own)
        if known.get(key_digest, digest) != digest:
            return key, own, "something else"
    return None


def for_manifest(meaning: Meaning) -> Meaning:
    """Digest the context that quotes samples' values or class names, which `delete` could not take out."""
    context = (
        _digests(key, value)
        if key.startswith("the number ") or value.startswith("the labels ")
        else (key, value)
        for key, value in meaning.context
    )
    return replace(meaning, context=tuple(dict.fromkeys(context)))


def _digests(key: str, value: str) -> tuple[str, str]:
    return xxhash.xxh3_64_hexdigest(ascii(key).encode()), xxhash.xxh3_64_hexdigest(
        ascii((key, value)).encode()
    )


def _factors(units: str) -> Mapping[str, int]:
    """Give each unit in a product its exponent, so that `m s-1` equals `m/s`. Other text stays whole."""
    if " since " in units or _UNIT_FACTOR.sub("", units).strip():
        return {" ".join(units.split()): 1}
    factors: Counter[str] = Counter()
    for operator, name, exponent in _UNIT_FACTOR.findall(units):
        symbol = _UNIT_NAMES.get(name.lower()) or _UNIT_NAMES.get(name.lower().removesuffix("s"), name)
        factors[symbol] += int(exponent or 1) * (-1 if operator == "/" else 1)
    return dict(factors)


def merged(ours: Meaning, theirs: Meaning) -> Meaning:
    """Return all that is known of one feature from two files that are in no `conflict`."""
    axes = ours.axes or theirs.axes
    if len(ours.axes) == len(theirs.axes):
        axes = tuple(
            Axis(a.name or b.name, a.labels or b.labels, a.is_channels or b.is_channels)
            for a, b in zip(ours.axes, theirs.axes, strict=True)
        )
    missing = ours.missing.merged(theirs.missing) if ours.missing and theirs.missing else None
    return replace(
        ours,
        axes=axes,
        units=ours.units or theirs.units,
        missing=missing or ours.missing or theirs.missing,
        colours=ours.colours or theirs.colours,
        palette=tuple(sorted({*ours.palette, *theirs.palette})),
        context=tuple(dict.fromkeys([*ours.context, *theirs.context]))[:MOST_CONTEXT],
    )


def _is_reordered(ours: Sequence[Axis], theirs: Sequence[Axis]) -> bool:
    """Return True if an axis that both have, by its name or as their channels, is at different positions."""

    def positions(axes: Sequence[Axis]) -> dict[str | bool, list[int]]:
        found: dict[str | bool, list[int]] = {}
        for number, axis in enumerate(axes):
            for key in (axis.name, axis.is_channels):
                if key:
                    found.setdefault(key, []).append(number)
        return found

    here, there = positions(ours), positions(theirs)
    return any(set(here[key]).isdisjoint(there[key]) for key in here.keys() & there.keys())


def _labels_conflict(
    ours: Axis, theirs: Axis, name: str | int, other: str, *, same_places: bool
) -> str | None:
    """Compare the labels of one axis. Coordinates need only run the same way, unless `same_places`."""
    a, b = ours.labels, theirs.labels
    if a is None or b is None:
        return None
    if {a.order, b.order} == {"ascending", "descending"} and 1 not in (len(a.first), len(b.first)):
        return f"has the axis {name!r} {a.order}, and {other} has it {b.order}"
    is_permuted = a.sorted_digest == b.sorted_digest
    if a.digest == b.digest or not (is_permuted or same_places or "names" in (a.order, b.order)):
        return None
    return (
        f"has {'the same labels in another order' if is_permuted else 'other labels'} on the axis {name!r} "
        f"({', '.join(a.first)}, ...) than {other} ({', '.join(b.first)}, ...)"
    )


def _shared_axes_conflict(ours: Meaning, theirs: Meaning, other: str) -> str | None:
    """Compare the axes of space and time that two partners both name."""
    here, there = ({a.name: a for a in each.axes if a.name and not a.is_channels} for each in (ours, theirs))
    shared = [name for name in here if name in there]
    if shared != [name for name in there if name in here]:
        return f"has the axes {_show_axes(ours.axes)}, and {other} has {_show_axes(theirs.axes)}"
    found = (_labels_conflict(here[name], there[name], name, other, same_places=True) for name in shared)
    return next(filter(None, found), None)


def _placement_conflict(ours: Meaning, theirs: Meaning, other: str) -> str | None:
    a, b = ours.placement, theirs.placement
    if a is None or b is None:
        return None
    if a.system and b.system and a.system != b.system:
        return f"has the coordinate system {a.system}, and {other} has {b.system}"
    here, there = np.array(a.affine), np.array(b.affine)
    if here.shape != there.shape:
        return None
    # Tools round an affine differently, so allow a small fraction of one element's size.
    steps = here[: here.shape[1] - 1, :-1]
    slack = np.full(here.shape[1], _STEP_TOLERANCE * np.abs(steps).max())
    slack[-1] = _ORIGIN_TOLERANCE * np.abs(steps).max()
    if (np.abs(here - there) <= slack).all():
        return None
    return f"lies in space by the affine {here.tolist()}, and {other} by {there.tolist()}"


def _show_axes(axes: Sequence[Axis]) -> str:
    return f"({', '.join(axis.name or ('channels' if axis.is_channels else '?') for axis in axes)})"
