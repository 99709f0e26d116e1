"""Works out what to decode for a reader: some features of each record, and perhaps its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.decode import example_decoder
from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import label_features, sample_weights
from shardwright.reader.preparation import SEARCHED_RECORDS, Preparation
from shardwright.reader.shards import ShardReader

WEIGHT_KEY = "sample_weight"


@dataclass(frozen=True)
class Projection:
    names: list[str]  # The features to hand out.
    parsed: list[Feature]  # Those, and what the weights are made from.
    label: Label | None = None  # Only if weights are wanted.
    class_weights: dict[ClassLabel, float] = field(default_factory=dict)
    weight_key: str | None = None
    y: str | None = None  # The feature to predict, for tuples in place of dicts.
    class_index: bool = False
    preparation: Preparation = field(default_factory=Preparation)

    @classmethod
    def of(
        cls, snapshot: Snapshot, splits: Sequence[str], features: Sequence[str] | None, weights: bool | str
    ) -> Self:
        names = _checked_names(snapshot, features)
        if not weights:
            return cls(names, [feature for feature in snapshot.features if feature.name in names])
        key = weights if isinstance(weights, str) else WEIGHT_KEY
        if key in names and key != _label_of(snapshot).stored_as:
            raise UsageError(f"'{key}' is a feature. Give the weights another key, as in weights='w'.")
        label = _label_of(snapshot)
        _check_present(snapshot, splits, label.feature, "weights")
        return cls(
            names, label_features(snapshot.features, label, names), label, snapshot.class_weights(), key
        )

    @classmethod
    def supervised(
        cls, snapshot: Snapshot, splits: Sequence[str], features: Sequence[str] | None, class_index: bool
    ) -> Self:
        """Project to (x, y, weight), or to (x, y) for a target without a label."""
        target, label = snapshot.head.recipe.get("target"), snapshot.label
        y = target or _label_of(snapshot).feature
        if class_index and (label is None or label.multilabel or y != label.feature):
            raise UsageError(f"class_index=True needs a label with one class for each value, and y is '{y}'.")
        for name in dict.fromkeys([label.feature if label else y, y]):
            _check_present(snapshot, splits, name, "supervised")
        no_input = {y, *((label.feature, label.stored_as) if label else ())}
        names = default_inputs(snapshot) if features is None else _checked_names(snapshot, features)
        names = [name for name in names if name not in no_input]
        if not names:
            raise UsageError(f"supervised=True needs a feature besides the label '{y}'.")
        if label is None:
            return cls(names, [feature for feature in snapshot.features if feature.name in (y, *names)], y=y)
        parsed = label_features(snapshot.features, label, [*names, y])
        return cls(names, parsed, label, snapshot.class_weights(), None, y, class_index)

    def decoder(self) -> Callable[[bytes], dict[str, Any]]:
        decode, label, key = example_decoder(self.parsed), self.label, self.weight_key
        prepare = self.preparation.apply
        if label is None or key is None:
            is_plain = not (self.preparation.images or self.preparation.scales)
            return decode if is_plain else lambda record: prepare(decode(record))

        def decode_and_weigh(record: bytes) -> dict[str, Any]:
            values = decode(record)
            weights = sample_weights(values, label, self.class_weights)
            return prepare({name: values[name] for name in self.names if name in values}) | {key: weights}

        return decode_and_weigh


def default_inputs(snapshot: Snapshot) -> list[str]:
    """Name the features that make up x: not the answer, its weights, or where a sample is from."""
    label = snapshot.label
    others = {
        snapshot.head.recipe.get("target"),
        *((label.feature, label.stored_as, label.times) if label else ()),
    }
    return [feature.name for feature in snapshot.features if feature.is_input and feature.name not in others]


def _check_present(snapshot: Snapshot, splits: Sequence[str], name: str, argument: str) -> None:
    """Refuse a split whose files lack the label or target, such as a competition's test file."""
    optional = [feature for feature in snapshot.features if feature.name == name and feature.optional]
    is_label = snapshot.label is not None and name == snapshot.label.feature
    for split in splits if optional else ():
        if is_label:
            lacks = any(split not in commit.class_counts for _, commit in snapshot.shards[split])
        else:
            samples = ShardReader(snapshot).decoded([split], example_decoder(optional))
            lacks = bool(snapshot.shards[split]) and not any(islice(samples, SEARCHED_RECORDS))
        if lacks:
            raise UsageError(
                f"{snapshot.folder.root}: the split '{split}' lacks the {'label' if is_label else 'target'} "
                f"'{name}'. Read it without `{argument}`."
            )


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
