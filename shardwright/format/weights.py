"""Classes from label values, and weights from class counts."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from shardwright.example.schema import ClassLabel, Label, Shape


def class_weights(counts: Mapping[ClassLabel, int], label: Label) -> dict[ClassLabel, float]:
    """The weight of each class that was counted. Any other class weighs 1."""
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
    """The split that weights come from: the one named, or else `train` or `training` in any letter case."""
    names = sorted(splits, reverse=True)  # "train" before "TRAIN"
    if label and label.split is not None:
        return label.split if label.split in names else None
    return next((name for usual in ("train", "training") for name in names if name.lower() == usual), None)


def class_values(values: np.ndarray, label: Label) -> np.ndarray:
    """The class of each sample or element, from label values that end in the feature's last axis."""
    if label.one_hot:
        return np.asarray(values.argmax(axis=-1))
    return values if label.column is None else values[..., label.column]


def weight_shape(label_shape: Shape, label: Label) -> Shape:
    return label_shape[:-1] if label.one_hot or label.column is not None else label_shape


def inside_extent(shape: tuple[int, ...], extent: Iterable[int]) -> np.ndarray:
    """A mask of a padded tile that is False on the padding."""
    mask = np.zeros(shape, bool)
    mask[tuple(slice(length) for length in extent)] = True
    return mask
