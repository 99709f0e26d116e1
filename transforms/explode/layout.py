"""Laying samples over one file's arrays: their types, their grid and their size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from transforms.core.files import InputFile
from transforms.core.pickling import Shared
from transforms.explode.feature_type import FeatureType
from transforms.explode.grid import Grid
from transforms.explode.one_hot import Evidence, evidence_of
from transforms.read.features import Selection, item_bytes, sample_shape
from transforms.read.notes import Notes
from transforms.read.open_file import SourceRef
from transforms.recipe.model import Recipe
from transforms.sources.base import Field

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


def feature_types(
    selection: Selection, fields: Mapping[str, Field], recipe: Recipe
) -> dict[str, FeatureType]:
    types = {}
    for name, source in selection.features.items():
        field = fields[source.field]
        if (
            recipe.tiles
            and not source.per_file
            and (field.dtype in TEXT_DTYPES or field.optional or None in field.shape)
        ):
            raise SourceError(
                f"'{source.field}' holds text, gaps or ragged rows, so it cannot be cut into tiles."
            )
        types[name] = FeatureType.of(name, field, sample_shape(source, field, recipe), recipe)
    return types


def layout_of(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> SampleLayout:
    types = feature_types(selection, fields, recipe)
    grid = Grid.of(selection.lengths, recipe.tiles)
    sizes = {}
    for source in selection.features.values():
        field = fields[source.field]
        shape = sample_shape(source, field, recipe)
        if None in shape or field.dtype in TEXT_DTYPES:
            sizes[source] = field.nbytes // (1 if source.per_file else max(1, grid.count))
        else:
            sizes[source] = math.prod(length or 0 for length in shape) * item_bytes(field.dtype)
    sample_bytes = sum(sizes.values()) + _BYTES_AROUND_A_FEATURE * len(sizes)
    largest = max(sizes, key=lambda source: (not source.per_file, sizes[source]))
    grid = grid.in_blocks(sample_bytes, fields[largest.field].chunks)
    return SampleLayout(
        selection, {name: fields[name] for name in selection.field_names}, types, grid, sample_bytes
    )


def one_hot_evidence(source: SourceRef, layout: SampleLayout, recipe: Recipe) -> Evidence | None:
    name = layout.selection.label
    if name is None:
        return None
    return evidence_of(source, layout.selection.features[name], layout.types[name].shape, layout.grid, recipe)


def note_dropped_edges(notes: Notes, grid: Grid, file: InputFile) -> None:
    if grid.tile and grid.dropped:
        notes.counters[_DROPPED] += grid.dropped
        if not grid.count:
            notes.warn(
                "it is smaller than a tile, so it gives no sample. `edge: pad` would keep it.", file.path
            )
