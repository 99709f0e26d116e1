"""Gives the statistics of splits: those that the job recorded, or else measured by reading.

`Preparer` turns them, with a reader's arguments, into a `Preparation`.
"""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.columns import Column
from shardwright.example.decode import example_decoder
from shardwright.example.schema import Feature
from shardwright.format import statistics
from shardwright.format.manifest import FeatureStatistics
from shardwright.format.snapshot import Snapshot
from shardwright.format.statistics import Statistics
from shardwright.format.weights import inside_extent, training_splits
from shardwright.reader.preparation import ImageSize, Preparation, Scale, checked_size, image_features
from shardwright.reader.shards import ShardReader


def measure(
    reader: ShardReader, splits: Sequence[str], features: Sequence[Feature], preparation: Preparation
) -> dict[str, Statistics]:
    """Measure the features over all the splits together. Images to be decoded are measured as pixels."""
    recorded = [statistics.recorded(reader.snapshot, split) for split in splits]
    measured = {
        f.name: functools.reduce(statistics.merge, (split[f.name] for split in recorded if split))
        for f in features
        if all(recorded) and f.name not in preparation.images
    }
    if others := [feature for feature in features if feature.name not in measured]:
        measured |= _measure_by_reading(reader, splits, others, preparation)
    return {feature.name: statistics.summarise(measured[feature.name]) for feature in features}


def _measure_by_reading(
    reader: ShardReader, splits: Sequence[str], features: Sequence[Feature], preparation: Preparation
) -> dict[str, FeatureStatistics]:
    label, padded = reader.snapshot.label, _padded_axes(reader.snapshot)
    tiled = {feature.name: feature for feature in features if feature.name in padded}
    key, label_axes = (
        (label.extent_key, padded[label.feature]) if label and label.feature in padded else (None, [])
    )
    if tiled and not key:
        logging.getLogger("shardwright").warning(
            "the statistics of %s include the padding of tiles, which the records do not mark. "
            "To leave it out, convert with `output: {statistics: true}`.",
            listed(tiled),
        )
    decode = example_decoder([*features, *([Feature(key, "int64", (None,), "list", True)] if key else [])])
    at_edges: dict[str, FeatureStatistics] = {}

    def without_padded() -> Iterator[dict[str, Any]]:
        for sample in reader.decoded(splits, lambda record: preparation.apply(decode(record))):
            extent = sample.pop(key or "", None)
            for name in tiled.keys() & sample.keys() if extent is not None else ():
                shape, lengths = sample[name].shape, np.array(sample[name].shape)
                lengths[padded[name]] = np.take(extent, label_axes)
                if tuple(lengths) != shape:
                    column, padding = Column.stack([sample.pop(name)]), ~inside_extent(shape, lengths)[None]
                    # Taken out of the sample, it is counted as missing there.
                    edge = replace(statistics.measure(tiled[name], column, padding), missing=-1)
                    at_edges[name] = statistics.merge(at_edges[name], edge) if name in at_edges else edge
            yield sample

    total = statistics.measure_samples(list(map(preparation.applied_to, features)), without_padded())
    return total | {name: statistics.merge(total[name], measured) for name, measured in at_edges.items()}


def _padded_axes(snapshot: Snapshot) -> dict[str, list[int]]:
    """Find the features that are padded tiles, by their shapes, and the axes along which each was cut."""
    explode = snapshot.head.recipe.get("explode")
    if not isinstance(explode, dict) or explode.get("edge") != "pad":
        return {}
    tiles = explode["tiles"]
    lengths = [length for length in tiles if length]
    found = {}
    for feature in snapshot.features:
        keeps_axes = len(feature.shape) >= len(tiles)
        axes = [axis for axis, length in enumerate(tiles if keeps_axes else lengths) if length]
        if not feature.is_text and [feature.shape[a] for a in axes if a < len(feature.shape)] == lengths:
            found[feature.name] = axes
    return found


class Preparer:
    """Checks `decode_images` and `normalise`. It measures a feature once, however many splits are read."""

    def __init__(self, reader: ShardReader) -> None:
        self._reader = reader
        self._root = reader.snapshot.folder.root
        self._scales: dict[Feature, Scale] = {}

    def prepare(
        self, features: Sequence[Feature], decode_images: ImageSize, normalise: Sequence[str]
    ) -> Preparation:
        size = checked_size(decode_images or False)
        files = image_features(self._reader) if decode_images else []
        if size and not files:
            raise UsageError(f"{self._root}: decode_images resizes image files, and no feature holds any.")
        preparation = Preparation(tuple(f.name for f in features if f.name in files), size)
        stored = {feature.name: feature for feature in features}
        decoded = {}
        for name in _names(normalise):
            if name not in stored:
                raise UsageError(
                    f"{self._root}: cannot normalise '{name}'.{did_you_mean(str(name), stored)} "
                    f"The features being read are {listed(stored)}."
                )
            decoded[name] = _checked_real(preparation.applied_to(stored[name]))
        if new := [stored[name] for name, feature in decoded.items() if feature not in self._scales]:
            for name, measured in measure(self._reader, self._training(), new, preparation).items():
                if not measured.count:
                    raise UsageError(
                        f"cannot normalise '{name}': the training split has no finite value of it."
                    )
                self._scales[decoded[name]] = Scale.of(decoded[name], measured)
        return replace(preparation, scales={name: self._scales[feature] for name, feature in decoded.items()})

    def _training(self) -> list[str]:
        snapshot = self._reader.snapshot
        splits = training_splits(snapshot.label, snapshot.splits)
        if not splits and len(snapshot.splits) != 1:
            raise UsageError(
                f"{self._root}: `normalise` takes its statistics from the split 'train', "
                f"and the splits are {listed(snapshot.splits)}."
            )
        return splits or snapshot.splits


def _names(normalise: Sequence[str]) -> Sequence[str]:
    if normalise is True:
        raise UsageError("normalise takes the names of features, as in normalise=['x'].")
    return [normalise] if isinstance(normalise, str) else normalise or ()


def _checked_real(feature: Feature) -> Feature:
    if not feature.dtype.startswith(("bool", "int", "uint", "float")):
        hint = " For image files, give decode_images too." if feature.dtype == "bytes" else ""
        raise UsageError(f"cannot normalise '{feature.name}', which holds {feature.dtype}.{hint}")
    return feature
