"""Counts the classes and measures the features of stored records, as the conversion did."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import cast

import numpy as np

from shardwright.example.columns import Column, offsets_of
from shardwright.example.schema import Feature
from shardwright.format.manifest import FeatureStatistics
from shardwright.format.snapshot import Snapshot
from shardwright.format.statistics import measure
from shardwright.format.weights import label_features
from shardwright.reader.arrays import inside
from shardwright.reader.padding import TilePadding
from shardwright.tfrecord.decode import decode_records
from transforms.explode.block_reader import Block
from transforms.weights.counters import ClassCounter
from transforms.weights.labels import classes_of
from transforms.write.record_blocks import LENGTH, RecordBlock


def decoded(block: RecordBlock, features: Iterable[Feature]) -> dict[str, Column]:
    bounds = offsets_of(block.table[:, LENGTH])
    return decode_records([block.data], np.zeros_like(bounds[1:]), bounds[:-1], bounds[1:], list(features))


def count_classes(block: RecordBlock, dataset: Snapshot) -> ClassCounter:
    """Count a block's classes, without padding and without the samples that have no label."""
    if (label := dataset.label) is None:
        return ClassCounter()
    columns = decoded(block, label_features(dataset.features, label))
    if not len(labelled := np.flatnonzero(columns[label.feature].presence)):
        return ClassCounter()
    columns = {name: column.pick(labelled) for name, column in columns.items()}
    padding = None
    if label.extent_key:
        extents = columns[label.extent_key].dense()
        padding = ~inside(columns[label.feature].shapes[0, : extents.shape[1]].tolist(), extents)
    elif label.stored_as and not label.multilabel and TilePadding.of(dataset):
        padding = columns[label.stored_as].values == 0 if columns[label.stored_as].shapes.size else None
    classes = classes_of(cast(Block, SimpleNamespace(columns=columns, padding=padding, locate=str)), label)
    return classes.count(np.arange(len(labelled)))


def measure_features(
    block: RecordBlock, dataset: Snapshot, names: Iterable[str]
) -> dict[str, FeatureStatistics] | None:
    """Measure some features of a block. Return None if tiles may have padding that is not marked."""
    wanted, padding = set(names), TilePadding.of(dataset)
    features = [feature for feature in dataset.features if feature.name in wanted]
    columns = decoded(block, [*features, *([padding.extent] if padding and padding.extent else [])])
    if padding and any(padding.may_hide_in(name, columns[name]) for name in wanted):
        return None
    return {
        f.name: measure(
            f, columns[f.name], padding.mask(f.name, columns[f.name], columns) if padding else None
        )
        for f in features
    }
