"""What a reader asked for: some features of each record, and perhaps weights worked out from its label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.decode import example_decoder
from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import class_values, class_weights, inside_extent, training_split

WEIGHT_KEY = "sample_weight"


def weights_of(snapshot: Snapshot) -> dict[ClassLabel, float]:
    """The weight of each class of any split, in sorted order."""
    label = snapshot.label
    if label is None:
        return {}
    split = training_split(label, snapshot.splits)
    trained = class_weights(snapshot.class_counts(split), label) if split else {}
    classes = {name for split in snapshot.splits for name in snapshot.class_counts(split)}
    return {name: trained.get(name, 1.0) for name in sorted(classes)}


@dataclass(frozen=True)
class Selection:
    names: list[str]  # The features to hand out.
    parsed: list[Feature]  # Those, and what the weights are made from.
    label: Label | None = None  # Only if weights are wanted.
    class_weights: dict[ClassLabel, float] = field(default_factory=dict)
    weight_key: str | None = None  # None with a label: (x, y, weight) in place of a dict.

    @classmethod
    def of(cls, snapshot: Snapshot, features: Sequence[str] | None, weights: bool | str) -> Self:
        names = _checked_names(snapshot, features)
        if not weights:
            return cls(names, [feature for feature in snapshot.features if feature.name in names])
        key = weights if isinstance(weights, str) else WEIGHT_KEY
        if key in names and key != _label_of(snapshot).stored_as:
            raise UsageError(f"'{key}' is a feature. Give the weights another key, as in weights='w'.")
        return cls._weighted(snapshot, names, key)

    @classmethod
    def supervised(cls, snapshot: Snapshot, features: Sequence[str] | None) -> Self:
        label = _label_of(snapshot)
        names = [
            name
            for name in _checked_names(snapshot, features)
            if name not in (label.feature, label.stored_as)
        ]
        if not names:
            raise UsageError(f"supervised=True needs a feature besides the label '{label.feature}'.")
        return cls._weighted(snapshot, names, None)

    @classmethod
    def _weighted(cls, snapshot: Snapshot, names: list[str], key: str | None) -> Self:
        label = _label_of(snapshot)
        needed = {*names, label.feature, label.stored_as}
        parsed = [feature for feature in snapshot.features if feature.name in needed]
        if label.extent_key:
            parsed.append(Feature(label.extent_key, "int64", (None,), "list"))
        return cls(names, parsed, label, weights_of(snapshot), key)

    def decoder(self) -> Callable[[bytes], dict[str, Any]]:
        decode = example_decoder(self.parsed)
        key = self.weight_key
        if key is None:
            return decode
        weigh = self._weigher()

        def decode_and_weigh(record: bytes) -> dict[str, Any]:
            values = decode(record)
            return {**{name: values[name] for name in self.names if name in values}, key: weigh(values)}

        return decode_and_weigh

    def _weigher(self) -> Callable[[dict[str, Any]], Any]:
        label = self.label
        assert label is not None
        if stored_as := label.stored_as:
            return lambda values: values[stored_as]

        def weight_of(name: Any) -> float:
            name = name.decode() if isinstance(name, bytes) else name
            return self.class_weights.get(name, 1.0)

        def weigh(values: dict[str, Any]) -> Any:
            value = values[label.feature]
            if isinstance(value, str | bytes):
                return np.float32(weight_of(value))
            classes = np.asarray(class_values(value, label))
            if classes.dtype.kind in "mM":
                classes = classes.view(np.int64)
            if classes.size == 1:
                weights = np.full(classes.shape, weight_of(classes.item()), np.float32)
            else:
                distinct = np.unique(classes)
                table = np.array([weight_of(name) for name in distinct.tolist()], np.float32)
                weights = table[distinct.searchsorted(classes)]
            if label.extent_key:
                weights *= inside_extent(weights.shape, values[label.extent_key])
            return weights[()]

        return weigh


def _checked_names(snapshot: Snapshot, features: Sequence[str] | None) -> list[str]:
    known = dict.fromkeys(feature.name for feature in snapshot.features)
    if features is None:
        return list(known)
    names = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    if not names:
        raise UsageError("`features` is empty. Name some, or leave it out to read all.")
    for name in names:
        if name not in known:
            raise UsageError(
                f"{snapshot.folder.root}: there is no feature '{name}'.{did_you_mean(str(name), known)} "
                f"The features are {listed(known)}."
            )
    return names


def _label_of(snapshot: Snapshot) -> Label:
    if snapshot.label is None:
        raise UsageError(f"{snapshot.folder.root}: the dataset has no label. Convert it with --label.")
    return snapshot.label
