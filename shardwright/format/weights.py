"""Turns labels into classes, and classes into weights, for the job, the reader and the tools."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardwright.example.decode import as_array
from shardwright.example.schema import NO_BIN, NO_DATA, ClassLabel, Feature, Label, Shape

Weights = Mapping[ClassLabel, float]

TRAINING_NAMES = ("train", "training")  # In any case, and in order of preference.


def class_weights(
    counts: Mapping[ClassLabel, int], label: Label, totals: Weights | None = None
) -> dict[ClassLabel, float]:
    """Return the weight of each class that was counted.

    `totals` has each class's sum of the `times` column or, for a multi-hot label, its number of samples.
    """
    totals = totals or {}
    if label.multilabel:
        return {name: (totals[name] - n) / n if (n := counts.get(name)) else 1.0 for name in sorted(totals)}
    if label.scheme == "custom":
        return dict(label.custom)
    seen = {name: totals[name] if label.times else count for name, count in counts.items() if count}
    total = math.fsum(seen.values())
    median = statistics.median(seen.values()) if seen and label.scheme == "median_frequency" else 0
    formula = {
        "count": float,
        "inverse": lambda n: 1 / n,
        "inverse_sqrt": lambda n: 1 / math.sqrt(n),
        "balanced": lambda n: total / (len(seen) * n),
        "effective": lambda n: (1 - label.beta) / (1 - label.beta**n),
        "power": lambda n: (n / total) ** label.exponent,
        "median_frequency": lambda n: median / n,
    }[label.scheme]
    return {name: formula(seen[name]) for name in sorted(seen)}


def all_class_weights(
    label: Label, counts: Mapping[str, Mapping[ClassLabel, int]], totals: Mapping[str, Weights]
) -> dict[ClassLabel, float]:
    """Weigh every class, in the order of their numbers, from the counts and totals of each split."""
    training = training_splits(label, counts)
    trained = class_weights(summed(counts, training), label, summed(totals, training))
    found = {name for by_split in (counts, totals) for classes in by_split.values() for name in classes}
    names = label.classes or (range(len(label.bins) - 1) if label.bins else sorted(found))
    return {name: trained.get(name, 1.0) for name in names}


def summed(by_split: Mapping[str, Mapping[ClassLabel, Any]], splits: Iterable[str]) -> dict[ClassLabel, Any]:
    """Add up the counts or totals of some splits."""
    total: dict[ClassLabel, Any] = {}
    for split in splits:
        for name, value in by_split.get(split, {}).items():
            total[name] = total.get(name, 0) + value
    return total


def training_split(label: Label | None, splits: Iterable[str]) -> str | None:
    """Find the split that weights come from: the one named, or else `train` or `training` in any case."""
    names = sorted(splits, reverse=True)  # "train" before "TRAIN"
    if label and label.split is not None:
        return label.split if label.split in names else None
    return next((name for usual in TRAINING_NAMES for name in names if name.lower() == usual), None)


def training_splits(label: Label | None, splits: Iterable[str]) -> list[str]:
    """Find the training split, or the folds that it was cut into."""
    names = list(splits)
    if split := training_split(label, names):
        return [split]
    return [] if label and label.split else [name for name in names if re.fullmatch(r"fold\d+", name)]


def label_features(features: Iterable[Feature], label: Label, others: Iterable[str] = ()) -> list[Feature]:
    """List the features to decode for a sample's classes and weights, with any `others` by name."""
    needed = {*others, label.feature, label.stored_as, label.times}
    extent = [Feature(label.extent_key, "int64", (None,), "list")] if label.extent_key else []
    return [feature for feature in features if feature.name in needed] + extent


def class_values(values: Any, label: Label) -> np.ndarray:
    """Return the class of each sample or element, from label values that end in the feature's last axis."""
    if label.one_hot:
        return np.asarray(values.argmax(axis=-1))
    values = as_array(values if label.column is None else values[..., label.column])
    no_data = label.missing.mask(values) if label.missing else np.False_
    if not label.bins:
        return (
            np.where(no_data, NO_DATA, np.where(no_data, 0, values).astype(np.int64))
            if no_data.any()
            else values
        )
    edges = np.array(label.bins)
    wide = values.astype(np.promote_types(values.dtype, edges.dtype))  # NumPy 1 would round the edges.
    inside = (wide >= edges[0]) & (wide <= edges[-1]) & ~np.isin(values, label.ignore) & ~no_data
    return np.where(inside, edges[1:-1].searchsorted(values, "right"), NO_BIN)


def counted_classes(sample: Mapping[str, Any], label: Label) -> np.ndarray:
    """Return a decoded sample's classes as a flat array, without padding and ignored values."""
    if label.multilabel:
        return np.flatnonzero(sample[label.feature])
    classes = class_values(sample[label.feature], label)
    if label.extent_key:
        classes = classes[tuple(map(slice, sample[label.extent_key]))]
    elif label.stored_as and classes.ndim:
        classes = classes.reshape(-1)[np.ravel(sample[label.stored_as]) != 0]  # Padding weighs 0.
    classes = classes.reshape(-1)
    if not label.uncounted:
        return classes
    if classes.dtype == object:
        return classes[np.array([_as_name(name) not in label.uncounted for name in classes], bool)]
    return classes[~np.isin(classes, label.uncounted)]


def multi_hot_weights(vectors: np.ndarray, weights: Weights) -> Any:
    """Weigh each vector by the mean over its positions: their own weights where positive, and else 1."""
    table = np.array([weights.get(position, 1.0) for position in range(vectors.shape[-1])])
    return np.where(vectors != 0, table, 1.0).mean(axis=-1).astype(np.float32)


def weight_of(name: ClassLabel | bytes, weights: Weights, label: Label) -> float:
    """Look up a class's weight. One that is ignored weighs 0, and one that the training split lacks 1."""
    name = _as_name(name)
    return 0.0 if name in label.uncounted else weights.get(name, 1.0)


def weight_shape(label_shape: Shape, label: Label) -> Shape:
    return label_shape[:-1] if label.one_hot or label.multilabel or label.column is not None else label_shape


def _as_name(name: ClassLabel | bytes) -> ClassLabel:
    return name.decode() if isinstance(name, bytes) else name
