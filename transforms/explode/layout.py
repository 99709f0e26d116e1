"""Laying samples over one file's arrays: their types, their grid and their size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from shardwright.format.meaning import Meaning
from transforms.core.files import InputFile
from transforms.core.pickling import Shared
from transforms.explode.channels import with_known_channels
from transforms.explode.feature_type import FeatureType
from transforms.explode.grid import Grid
from transforms.explode.meanings import shared_meanings
from transforms.explode.nodata import NoData
from transforms.explode.padding import TileAxes
from transforms.explode.windows import WindowGrid
from transforms.read.features import sample_fields
from transforms.read.open_file import Notes, SourceRef
from transforms.read.samples import FeatureSource, Selection, item_bytes, sample_field
from transforms.recipe.model import Recipe
from transforms.sources.api import Field

_DROPPED = "elements dropped at the edge of the tiles"
_BYTES_AROUND_A_FEATURE = 16


@dataclass(frozen=True)
class SampleLayout(Shared):
    """Where the samples of a Selection lie, which is all that is needed to read them."""

    selection: Selection
    fields: dict[str, Field]
    types: dict[str, FeatureType]
    grid: Grid
    sample_bytes: int  # On average.
    tiled: dict[str, TileAxes]  # The features that have axes of the tiles.
    meanings: dict[str, Meaning]  # What other files must agree with.
    nodata: NoData


def feature_types(
    selection: Selection, fields: Mapping[str, Field], recipe: Recipe
) -> dict[str, FeatureType]:
    for source in selection.sources:
        if source.tile_axes(recipe) and None in fields[source.field].shape:
            raise SourceError(
                f"the rows of '{source.field}' differ in length, so it cannot be cut into tiles. "
                "Leave it out, or take rows and fix their length with `pad` in an expression."
            )
    samples = sample_fields(selection, fields, recipe)
    types = {name: FeatureType.of(name, sample, recipe) for name, sample in samples.items()}
    within = [name for name, source in selection.features.items() if source.per_window]
    for name in types.keys() & {*selection.placeholders, *within, *selection.non_inputs}:
        types[name] = replace(types[name], is_input=False)
    tiled = _tiled(selection, fields, recipe)
    return {
        name: with_known_channels(name, own, tiled.get(name), selection, fields, recipe)
        for name, own in types.items()
    }


def layout_of(selection: Selection, source: SourceRef, recipe: Recipe) -> SampleLayout:
    """Lay out a file's samples. Only windows `within` a column depend on more than the file's fields."""
    fields = source.chosen.fields
    types = feature_types(selection, fields, recipe)
    if selection.within and recipe.tiles:
        with source.open() as opened:
            name = selection.within.field
            grid: Grid = WindowGrid.within(opened, name, fields[name], recipe.tiles)
    else:
        grid = Grid.of(selection.lengths, recipe.tiles)
    read = [*selection.features.values(), *selection.operands.values()]
    sizes = {each: _sample_bytes(each, fields[each.field], grid, recipe) for each in read}
    results = selection.derivation.results.values() if selection.derivation else ()
    # A ragged or text result is taken to be no larger than what it is made from.
    sample_bytes = sum(sizes.values()) + sum(_fixed_bytes(result) for result in results)
    sample_bytes += _BYTES_AROUND_A_FEATURE * (len(sizes) + len(results))
    largest = max(sizes, key=lambda each: (not each.per_file, sizes[each]), default=None)
    chunks = fields[largest.field].chunks if largest else ()
    if largest and largest.axes:
        chunks = tuple(chunks[axis] for axis in largest.axes if chunks[axis:])
    return SampleLayout(
        selection,
        {name: fields[name] for name in selection.field_names},
        types,
        grid.in_blocks(sample_bytes, chunks),
        sample_bytes,
        _tiled(selection, fields, recipe),
        shared_meanings(selection, fields, recipe),
        NoData.of(selection, fields, recipe),
    )


def note_edges(notes: Notes, layout: SampleLayout, file: InputFile) -> None:
    """Note what the edge of the tiles drops."""
    grid = layout.grid
    if grid.tile and grid.dropped:
        notes.counters[_DROPPED] += grid.dropped
        if not grid.count:
            notes.warn(
                "it is smaller than a tile, so it gives no sample. `edge: pad` would keep it.", file.path
            )


def _sample_bytes(source: FeatureSource, field: Field, grid: Grid, recipe: Recipe) -> int:
    sample = sample_field(source, field, recipe)
    if None not in sample.shape and sample.dtype not in TEXT_DTYPES:
        return _fixed_bytes(sample)
    if source.per_file:
        return field.nbytes
    return field.nbytes * math.prod(grid.tile or ()) // max(1, math.prod(grid.lengths))


def _fixed_bytes(sample: Field) -> int:
    return math.prod(length or 0 for length in sample.shape) * item_bytes(sample.dtype)


def _tiled(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> dict[str, TileAxes]:
    if not recipe.tiles:
        return {}
    axes = {
        name: {axis: number for number, axis in enumerate(source.tile_axes(recipe))}
        for name, source in selection.features.items()
    } | (selection.derivation.tile_axes if selection.derivation else {})
    return {
        name: TileAxes(tuple(length or 0 for length in sample.shape), axes[name])
        for name, sample in sample_fields(selection, fields, recipe).items()
        if axes[name]
    }
