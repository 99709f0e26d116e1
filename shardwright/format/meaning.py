"""What an array's values mean, beyond their dtype and shape, as far as the source format says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import xxhash

_SHOWN_LABELS = 3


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
class Missing:
    """The stored values that stand for "no data". NaN always does, and is not listed."""

    values: tuple[int | float, ...] = ()
    valid_min: int | float | None = None
    valid_max: int | float | None = None

    def mask(self, array: np.ndarray) -> np.ndarray:
        """Return True where the array has no data."""
        mask = np.isnan(array) if array.dtype.kind == "f" else np.zeros(array.shape, bool)
        for value in self.values:
            mask |= array == value
        if self.valid_min is not None:
            mask |= array < self.valid_min
        if self.valid_max is not None:
            mask |= array > self.valid_max
        return mask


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


NO_MEANING = Meaning()
