"""What a reader asked for: some features of each record, and perhaps weights worked out from its label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardwright.decode import example_decoder
from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.schema import ClassLabel, Feature, Label
from shardwright.snapshot import Snapshot
from shardwright.weights import class_values, class_weights, inside_extent, training_split

WEIGHT_KEY = "sample_weight"


def weights_of(snapshot: Snapshot) -> dict[ClassLabel, float]:
    """The weight of each class of any split, in sorted order."""
    label = snapshot.head.label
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
    label: Label | None
    weight_key: str | None
    class_weights: dict[ClassLabel, float]

    @classmethod
    def of(cls, snapshot: Snapshot, features: Sequence[str] | None, weights: bool | str) -> Self:
        root, label = snapshot.folder.root, snapshot.head.label
        known = {feature.name: feature for feature in snapshot.features}
        names = list(known if features is None else [features] if isinstance(features, str) else features)
        for name in names:
            if name not in known:
                raise UsageError(
                    f"{root}: there is no feature '{name}'.{did_you_mean(str(name), known)} "
                    f"The features are {listed(known)}."
                )
        if known and not names:
            raise UsageError("`features` is empty. Name some, or leave it out to read all.")
        parsed = {name: known[name] for name in names}
        if not weights:
            return cls(names, list(parsed.values()), label, None, {})
        if label is None:
            raise UsageError(f"{root}: the dataset has no label, so no weights. Convert it with --label.")
        key = weights if isinstance(weights, str) else WEIGHT_KEY
        if key in names and key != label.stored_as:
            raise UsageError(f"{root}: '{key}' is a feature. Give the weights another key: weights='name'.")
        if source := known.get(label.stored_as or label.feature):
            parsed[source.name] = source
        if label.extent_key:
            parsed[label.extent_key] = Feature(label.extent_key, "int64", (None,), "list")
        return cls(names, list(parsed.values()), label, key, weights_of(snapshot))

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
            return self.class_weights.get(name.decode() if isinstance(name, bytes) else name, 1.0)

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
