"""Which fields make a file's features, how each is cut into samples, and what one sample looks like."""

import dataclasses
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from shardwright.example.schema import TEXT_DTYPES, Shape
from transforms.core.pickling import Shared
from transforms.recipe.model import Recipe
from transforms.sources.api import Field

if TYPE_CHECKING:
    from transforms.expressions import Program, ValueType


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


class Operand(NamedTuple):
    """A field as expressions see it."""

    type: "ValueType"
    candidate_dtypes: tuple[str, ...]
    variable_shape: bool
    tile_axes: tuple[int, ...]


@dataclass(frozen=True)
class Derivation(Shared):
    """The recipe's expressions, bound to fields of certain types."""

    operands: dict[str, Operand]  # Those that are read.
    results: dict[str, Field]  # One sample of each.
    tile_axes: dict[str, dict[int, int]]  # For each result: which of its axes is which axis of the tiles.
    program: "Program" = dataclasses.field(repr=False, compare=False)


@dataclass(frozen=True)
class Selection:
    """Arrays that share their sample axes. A file with a split layout has one Selection for each split."""

    split: str | None
    features: dict[str, FeatureSource]  # Those that are read as they are.
    label: str | None
    # What decides a sample's split: the name of a feature or a define, or a field that is not stored.
    key: str | FeatureSource | None
    lengths: tuple[int, ...]  # Of the sample axes: one for rows, several for tiles, none for whole files.
    placeholders: frozenset[str] = frozenset()  # The features whose values come from the file's path.
    non_inputs: frozenset[str] = frozenset()  # What the label or target is made from, and the split key.
    derivation: Derivation | None = None
    operands: dict[str, FeatureSource] = dataclasses.field(default_factory=dict)  # Of the derivation.
    derived: tuple[str, ...] = ()  # The features that it computes.
    within: FeatureSource | None = None
    absent: tuple[str, ...] = ()  # The label and the like, where this split has none.
    has_blank_label: bool = False  # The label is absent since its column is wholly empty.

    @property
    def sources(self) -> list[FeatureSource]:
        sources = [*self.features.values(), *self.operands.values(), self.key, self.within]
        return [source for source in sources if isinstance(source, FeatureSource)]

    @property
    def field_names(self) -> list[str]:
        return [source.field for source in self.sources]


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
