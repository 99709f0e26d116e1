"""Turns labels into classes, and classes into weights, for the job, the reader and the tools.

`reader.tf.samples` repeats `class_values` and `sample_weights` in graph operations.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardwright.example.decode import as_array
from shardwright.example.schema import ClassLabel, Feature, Label, Shape


def class_weights(counts: Mapping[ClassLabel, int], label: Label) -> dict[ClassLabel, float]:
    """Return the weight of each class that was counted."""
    seen = {name: count for name, count in counts.items() if count}
    total = sum(seen.values())
    formula = {
        "count": float,
        "inverse": lambda n: 1 / n,
        "inverse_sqrt": lambda n: 1 / math.sqrt(n),
        "balanced": lambda n: total / (len(seen) * n),
        "effective": lambda n: (1 - label.beta) / (1 - label.beta**n),
    }[label.scheme]
    return {name: formula(seen[name]) for name in sorted(seen)}


def training_split(label: Label | None, splits: Iterable[str]) -> str | None:
    """Find the split that weights come from: the one named, or else `train` or `training` in any case."""
    names = sorted(splits, reverse=True)  # "train" before "TRAIN"
    if label and label.split is not None:
        return label.split if label.split in names else None
    return next((name for usual in ("train", "training") for name in names if name.lower() == usual), None)


def label_features(features: Iterable[Feature], label: Label, others: Iterable[str] = ()) -> list[Feature]:
    """List the features to decode for a sample's classes and weights, with any `others` by name."""
    needed = {*others, label.feature, label.stored_as}
    extent = [Feature(label.extent_key, "int64", (None,), "list")] if label.extent_key else []
    return [feature for feature in features if feature.name in needed] + extent


def class_values(values: Any, label: Label) -> np.ndarray:
    """Return the class of each sample or element, from label values that end in the feature's last axis."""
    if label.one_hot:
        return np.asarray(values.argmax(axis=-1))
    return as_array(values if label.column is None else values[..., label.column])


def counted_classes(sample: Mapping[str, Any], label: Label) -> np.ndarray:
    """Return a decoded sample's classes as a flat array, without padding."""
    classes = class_values(sample[label.feature], label)
    if label.extent_key:
        return classes[inside_extent(classes.shape, sample[label.extent_key])]
    if label.stored_as:
        return classes.reshape(-1)[np.ravel(sample[label.stored_as]) != 0]  # Only padding weighs 0.
    return classes.reshape(-1)


def sample_weights(sample: Mapping[str, Any], label: Label, weights: Mapping[ClassLabel, float]) -> Any:
    """Return a decoded sample's float32 weight, or one for each element of its label. Padding weighs 0."""
    if label.stored_as:
        return sample[label.stored_as]
    if isinstance(value := sample[label.feature], str | bytes):
        return np.float32(weight_of(value, weights))
    classes = class_values(value, label)
    if classes.dtype.kind in "mM":
        classes = classes.view(np.int64)
    if classes.size == 1:
        found = np.full(classes.shape, weight_of(classes.item(), weights), np.float32)
    else:
        distinct = np.unique(classes)
        table = np.array([weight_of(name, weights) for name in distinct.tolist()], np.float32)
        found = table[distinct.searchsorted(classes)]
    if label.extent_key:
        found *= inside_extent(found.shape, sample[label.extent_key])
    return found[()]


def weight_of(name: ClassLabel | bytes, weights: Mapping[ClassLabel, float]) -> float:
    """Look up a class's weight. One that the training split lacks weighs 1."""
    return weights.get(name.decode() if isinstance(name, bytes) else name, 1.0)


def weight_shape(label_shape: Shape, label: Label) -> Shape:
    return label_shape[:-1] if label.one_hot or label.column is not None else label_shape


def inside_extent(shape: tuple[int, ...], extent: Iterable[int]) -> np.ndarray:
    """Return a mask of a padded tile that is False on the padding."""
    mask = np.zeros(shape, bool)
    mask[tuple(slice(length) for length in extent)] = True
    return mask
