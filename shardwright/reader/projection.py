"""Works out what to decode for a reader: some features of each record, and perhaps its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.decode import example_decoder
from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import label_features, sample_weights

WEIGHT_KEY = "sample_weight"


@dataclass(frozen=True)
class Projection:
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
        own = (label.feature, label.stored_as)
        names = [name for name in _checked_names(snapshot, features) if name not in own]
        if not names:
            raise UsageError(f"supervised=True needs a feature besides the label '{label.feature}'.")
        return cls._weighted(snapshot, names, None)

    @classmethod
    def _weighted(cls, snapshot: Snapshot, names: list[str], key: str | None) -> Self:
        label = _label_of(snapshot)
        parsed = label_features(snapshot.features, label, names)
        return cls(names, parsed, label, snapshot.class_weights(), key)

    def decoder(self) -> Callable[[bytes], dict[str, Any]]:
        decode, label, key = example_decoder(self.parsed), self.label, self.weight_key
        if label is None or key is None:
            return decode

        def decode_and_weigh(record: bytes) -> dict[str, Any]:
            values = decode(record)
            weights = sample_weights(values, label, self.class_weights)
            return {**{name: values[name] for name in self.names if name in values}, key: weights}

        return decode_and_weigh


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
