"""Guessing whether a label's last axis is one-hot, from the first samples of each file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.example.schema import NUMBER_DTYPES, Shape
from transforms.explode.grid import Grid
from transforms.read.open_file import SourceRef
from transforms.read.samples import FeatureSource
from transforms.recipe.model import Recipe
from transforms.sources.common.whole import as_one_sample

_SAMPLES_TO_JUDGE = 4096


@dataclass(frozen=True)
class Evidence:
    """Counts of vectors along the last axis. Those with a NaN are missing labels, and say nothing."""

    one_hot: int
    odd: int
    binary: bool  # Every value is 0 or 1.
    more_axes: bool


def evidence_of(
    source: SourceRef, label: FeatureSource, shape: Shape, grid: Grid, recipe: Recipe
) -> Evidence | None:
    """Count the one-hot vectors among a file's first labels, each of this `shape`, if they could be."""
    weights, field = recipe.weights, source.chosen.fields[label.field]
    width = (shape and shape[-1]) or 0
    is_tiled_axis = len(field.shape) - 1 in label.tile_axes(recipe)
    if (
        weights is None
        or weights.one_hot is not None
        or weights.column is not None
        or weights.multilabel
        or weights.bins
    ):
        return None
    if (
        width < 2
        or is_tiled_axis
        or not grid.count
        or field.candidate_dtypes
        or field.dtype not in NUMBER_DTYPES
    ):
        return None
    with source.open() as opened:
        if label.per_file:
            column = as_one_sample(opened, label.field, field, field.dtype)
        else:
            box = grid.box_of(
                label.axes, field.shape, 0, 1 if grid.tile else min(_SAMPLES_TO_JUDGE, grid.block_end(0))
            )
            column = opened.read({label.field: field.dtype}, box)[label.field]
    values = column.pick(np.flatnonzero(column.presence)).values
    if len(values) % width:
        return None
    vectors = values.reshape(-1, width)
    if vectors.dtype.kind == "f":
        vectors = vectors[~np.isnan(vectors).any(axis=1)]
    odd = int(not_one_hot(vectors).sum())
    binary = bool(((vectors == 0) | (vectors == 1)).all())
    return Evidence(len(vectors) - odd, odd, binary, len(shape) > 1) if len(vectors) else None


def is_one_hot(files: Sequence[Evidence]) -> bool:
    """Judge the evidence. Nearly all is enough, so that the odd row is reported; a mask needs all."""
    one_hot, odd = sum(file.one_hot for file in files), sum(file.odd for file in files)
    if any(file.more_axes for file in files):
        return not odd
    few_rows = one_hot > 3 * odd and odd <= max(1, (one_hot + odd) // 10)
    return few_rows or 2 * sum(not file.odd for file in files) > len(files)


def not_one_hot(rows: np.ndarray) -> np.ndarray:
    """Mark the vectors along the last axis that are not one 1 among zeros."""
    return np.asarray(((rows == 1).sum(axis=-1) != 1) | ((rows != 0).sum(axis=-1) != 1))
