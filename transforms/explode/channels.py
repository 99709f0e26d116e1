"""Decides which axis of a feature, if any, statistics and `normalise` treat channel by channel."""

from collections.abc import Mapping
from dataclasses import replace

from shardwright.errors import UsageError
from shardwright.example.schema import MOST_CHANNELS, Shape
from transforms.explode.feature_type import FeatureType
from transforms.explode.padding import TileAxes
from transforms.explode.programs import operands_of, steps_of
from transforms.read.samples import FeatureSource, Selection, sample_field
from transforms.recipe.model import Recipe
from transforms.sources.api import Field

_MOST_UNNAMED = 4  # A last axis up to this length is taken for channels, as in RGBA or x, y, z.
_MOST_DECLARED = 1024  # Each has its statistics in every manifest.


def with_known_channels(
    name: str,
    own: FeatureType,
    tiled: TileAxes | None,
    selection: Selection,
    fields: Mapping[str, Field],
    recipe: Recipe,
) -> FeatureType:
    """Add what the recipe, the source or the tiles say of a feature's channels."""
    spec = (recipe.features or {}).get(name)
    if spec and spec.channels is not None:
        return _as_declared(name, own, spec.channels)
    if not own.shape:
        return own
    if source := selection.features.get(name):
        field = fields[source.field]
        shape, axis = sample_field(source, field, recipe).shape, _named_axis(source, field, recipe)
        is_picture = field.meaning.colours is not None
    else:
        shape, axis = _derived_axis(name, selection, fields, recipe)
        is_picture = False
    is_named = axis is not None and source is not None
    if axis is None and tiled and recipe.tiles:
        axis = tiled.whole_axis(len(recipe.tiles.tiles))
    read = TileAxes(tuple(length or 0 for length in shape), {})
    if axis is not None and (axis := read.moved(axis, own.shape)) is not None:
        count = own.shape[axis] if is_named and (own.shape[axis] or 0) <= _MOST_DECLARED else None
        return replace(own, channel_axis=axis, channel_count=count)
    ends_in_space = is_picture or (tiled and len(own.shape) - 1 in tiled.reshaped(own.shape).axes)
    return replace(own, channel_count=1) if ends_in_space else own


def with_settled_channels(own: FeatureType) -> FeatureType:
    """Go by the shape in all files where nothing else is known, and leave out what is a Feature's default."""
    shape, axis, count = own.shape, own.channel_axis, own.channel_count
    if not shape:
        return own
    is_rows = len(shape) == 1 or shape[:-1] == (None,)
    if axis is None and not is_rows and (shape[-1] or 0) > _MOST_UNNAMED:
        count = 1
    length = shape[-1 if axis is None else axis]
    is_default = length is None or count == (length if length <= MOST_CHANNELS else 1)
    return replace(
        own,
        channel_axis=None if axis == len(shape) - 1 else axis,
        channel_count=None if is_default else count,
    )


def _as_declared(name: str, own: FeatureType, axis: int | str) -> FeatureType:
    if isinstance(axis, str):
        return replace(own, channel_count=1 if own.shape else None)
    rank = len(own.shape)
    if not (-rank <= axis < rank and 0 < (own.shape[axis] or 0) <= _MOST_DECLARED):
        raise UsageError(
            f"features.{name}.channels is {axis}, and a sample of '{name}' is {own}. Name an axis, counting "
            f"from 0, that has a fixed length of at most {_MOST_DECLARED}, or write `none`."
        )
    return replace(own, channel_axis=axis % rank, channel_count=own.shape[axis])


def _named_axis(source: FeatureSource, field: Field, recipe: Recipe) -> int | None:
    """Return the axis of a sample that the source knows for its colours, bands or levels."""
    lost = len(field.shape) - len(sample_field(source, field, recipe).shape)
    axes = enumerate(field.meaning.axes)
    named = [number - lost for number, axis in axes if axis.is_channels and number not in source.axes]
    return named[-1] if named else None


def _derived_axis(
    name: str, selection: Selection, fields: Mapping[str, Field], recipe: Recipe
) -> tuple[Shape, int | None]:
    """Return a result's shape, and its axis that is as long as a `stack` or an operand's channels."""
    assert selection.derivation is not None
    program, shape = selection.derivation.program, selection.derivation.results[name].shape
    # Each known length, with its position counted from the end.
    known = [(len(step.operands), -1) for step in steps_of(program, name) if step.operation == "stack"][::-1]
    for read, _ in operands_of(program, name):
        source = selection.operands[read]
        if (axis := _named_axis(source, fields[source.field], recipe)) is not None:
            lengths = selection.derivation.operands[read].type.shape
            known.append((lengths[axis] or 0, axis - len(lengths)))
    for length, position in known:
        if shape.count(length) == 1:
            return shape, shape.index(length)
        if shape[position:][:1] == (length,):
            return shape, max(0, len(shape) + position)
    return shape, None
