"""Guessing whether a label's last axis is one-hot, from the first samples of each file."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.example.columns import Column
from transforms.explode.file_reader import FileReader, FileSamples, as_operands, operand_request
from transforms.recipe.model import Recipe

_SAMPLES_TO_JUDGE, _TILES_TO_JUDGE = 4096, 1


@dataclass(frozen=True)
class Evidence:
    """Counts of vectors along the last axis. Those with a NaN are missing labels, and say nothing."""

    one_hot: int
    odd: int
    binary: bool  # Every value is 0 or 1.
    more_axes: bool
    is_tiled: bool  # The last axis is one of space, so it holds no classes.
    first_axis_is_one_hot: bool  # As in a mask with a plane for each class.


def evidence_of(samples: FileSamples, recipe: Recipe) -> Evidence | None:
    """Count the one-hot vectors among a file's first labels, if they could be."""
    layout, weights = samples.layout, recipe.weights
    name = layout.selection.label
    if weights is None or name not in layout.types or not (shape := layout.types[name].shape):
        return None
    is_settled = (
        weights.one_hot is not None or weights.column is not None or weights.multilabel or weights.bins
    )
    tiled = layout.tiled[name].reshaped(shape).axes if name in layout.tiled else {}
    width, is_tiled = shape[-1] or 0, len(shape) - 1 in tiled
    has_planes = len(shape) > 2 and None not in shape and 0 not in tiled and shape[0] != 1
    if is_settled or (is_tiled and not has_planes) or width < 2 or not layout.grid.count:
        return None
    column = _first_labels(samples, name)
    if (
        column is None
        or column.is_text
        or column.values.dtype.kind not in "biuf"
        or not column.presence.any()
    ):
        return None
    values = column.pick(np.flatnonzero(column.presence)).values
    if len(values) % width:
        return None
    vectors = values.reshape(-1, width)
    if vectors.dtype.kind == "f":
        vectors = vectors[~np.isnan(vectors).any(axis=1)]
    odd = int(not_one_hot(vectors).sum())
    binary = bool(((vectors == 0) | (vectors == 1)).all())
    by_plane = binary and has_planes and (values.reshape(-1, *shape).sum(axis=1) == 1).all()
    evidence = Evidence(len(vectors) - odd, odd, binary, len(shape) > 1, is_tiled, bool(by_plane))
    return evidence if len(vectors) else None


def _first_labels(samples: FileSamples, name: str) -> Column | None:
    """Read or compute the label of a file's first samples. None if `where` drops them all."""
    layout, selection = samples.layout, samples.layout.selection
    most = _TILES_TO_JUDGE if layout.grid.tile else _SAMPLES_TO_JUDGE
    count = min(most, layout.grid.count, layout.grid.block_end(0))
    with contextlib.closing(FileReader(samples)) as reader:
        if source := selection.features.get(name):
            request = source, layout.fields[source.field].dtype
            return (
                None
                if layout.fields[source.field].candidate_dtypes
                else reader.read([request], 0, count)[request]
            )
        assert selection.derivation is not None
        program = selection.derivation.program
        requests = {read: operand_request(layout, *read) for read in program.reads([name])}
        found = reader.read(list(dict.fromkeys(requests.values())), 0, count)
        kept, results = program.evaluate(
            as_operands(requests, found, reader.locate), count, reader.locate, [name]
        )
        return results[name] if len(kept) else None


def is_one_hot(files: Sequence[Evidence]) -> bool:
    """Judge the evidence. Nearly all is enough, so that the odd row is reported; a mask needs all."""
    one_hot, odd = sum(file.one_hot for file in files), sum(file.odd for file in files)
    if any(file.more_axes for file in files):
        return not odd and not any(file.is_tiled for file in files)
    few_rows = one_hot > 3 * odd and odd <= max(1, (one_hot + odd) // 10)
    return few_rows or 2 * sum(not file.odd for file in files) > len(files)


def not_one_hot(rows: np.ndarray) -> np.ndarray:
    """Mark the vectors along the last axis that are not one 1 among zeros."""
    return np.asarray(((rows == 1).sum(axis=-1) != 1) | ((rows != 0).sum(axis=-1) != 1))
