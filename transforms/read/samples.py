"""How a field is cut into samples, and what one sample of it looks like."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardwright.example.schema import TEXT_DTYPES, Shape
from transforms.recipe.model import Recipe
from transforms.sources.api import Field


@dataclass(frozen=True)
class FeatureSource:
    """The field that a value is read from."""

    field: str
    axes: tuple[int, ...]  # Those that samples lie along. With none, every sample gets the whole field.
    per_window: bool = False  # It is the `within` column, of which a window gets its one value.

    @classmethod
    def of(cls, name: str, field: Field, recipe: Recipe, within: str | None = None) -> Self:
        """Cut a field as the recipe says. One that lacks the axes for that is taken whole."""
        if name == within:
            return cls(name, (0,), per_window=True)
        if recipe.tiles:
            return cls(name, recipe.tiles.axes_of(len(field.shape)))
        return cls(name, (0,) if recipe.explode == "rows" and field.shape else ())

    @property
    def per_file(self) -> bool:
        return not self.axes

    def lengths(self, field: Field) -> Shape:
        return tuple(field.shape[axis] for axis in self.axes)

    def tile_axes(self, recipe: Recipe) -> tuple[int, ...]:
        """Return the axes of a sample that are those of a tile."""
        return self.axes if recipe.tiles and not self.per_window else ()


def sample_field(source: FeatureSource, field: Field, recipe: Recipe) -> Field:
    """Describe one sample of a field, as it is read."""
    if source.per_file:
        return field
    if not (recipe.tiles and source.tile_axes(recipe)):
        return replace(field, shape=field.shape[1:])
    sizes = dict(zip(source.axes, recipe.tiles.sizes, strict=True))
    tile = replace(field, shape=tuple(sizes.get(axis, length) for axis, length in enumerate(field.shape)))
    if not field.optional:
        return tile
    candidates = tuple(dtype for dtype in field.candidate_dtypes if dtype == dtype_with_gaps(dtype))
    dtype = candidates[0] if candidates else dtype_with_gaps(field.dtype)
    return replace(tile, dtype=dtype, candidate_dtypes=candidates, optional=False)


def dtype_with_gaps(dtype: str) -> str:
    """Return the dtype of a tile that has missing cells. They become NaN, NaT or empty text."""
    return dtype if dtype in TEXT_DTYPES or np.dtype(dtype).kind in "fcmM" else "float64"


def item_bytes(dtype: str) -> int:
    return 1 if dtype in TEXT_DTYPES else np.dtype(dtype).itemsize
