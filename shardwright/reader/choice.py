"""Checks a reader's arguments against the dataset, and chooses what it hands out."""

from collections.abc import Mapping, Sequence

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.schema import Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import label_features
from shardwright.reader.labels import Weigher
from shardwright.reader.projection import Projection
from shardwright.reader.shards import ShardReader
from shardwright.reader.windows import Window

WEIGHT_KEY = "sample_weight"


def as_dicts(
    snapshot: Snapshot,
    splits: Sequence[str],
    features: Sequence[str] | None,
    weights: bool | str,
    windows: Mapping[str, Window],
) -> Projection:
    """Choose the keys of dicts: features, windows, and perhaps the weights."""
    names = [f.name for f in snapshot.features] if features is None else _checked(snapshot, features, windows)
    names += list(windows)
    stored = _stored(snapshot, names, windows)
    if not weights:
        return Projection(stored, names, [], dict(windows))
    key, label = weights if isinstance(weights, str) else WEIGHT_KEY, label_of(snapshot)
    if key in names and key != label.stored_as:
        raise UsageError(f"'{key}' is a feature. Give the weights another key, as in weights='w'.")
    check_present(snapshot, splits, label.feature, "weights")
    weigher = Weigher(label, snapshot.class_weights())
    return Projection(
        stored, names, [], dict(windows), weigher, label_features(snapshot.features, label), key
    )


def as_pairs(
    snapshot: Snapshot,
    splits: Sequence[str],
    features: Sequence[str] | None,
    class_index: bool,
    windows: Mapping[str, Window],
) -> Projection:
    """Choose x and y. A target's windows that reach the present or the future take its place in y."""
    label = snapshot.label
    answers = snapshot.targets or [label_of(snapshot, ", or for a regression name a `target`").feature]
    if class_index and (label is None or label.multilabel or label.feature not in answers):
        raise UsageError(
            f"class_index=True needs a label with one class for each value, "
            f"and y is {listed(map(repr, answers))}."
        )
    for name in dict.fromkeys([*([label.feature] if label else []), *answers]):
        check_present(snapshot, splits, name, "supervised")
    targets = []
    for name in answers:
        targets += [key for key, w in windows.items() if w.feature == name and w.offsets.max() >= 0] or [name]
    no_input = {*answers, *targets, *((label.feature, label.stored_as) if label else ())}
    # The row's own features are from the time of its offset 0. If y covers that, they would give it away.
    is_forecast = any(key in windows and windows[key].offsets.min() <= 0 for key in targets)
    default = [] if is_forecast and not snapshot.head.recipe.get("inputs") else snapshot.inputs
    names = default if features is None else _checked(snapshot, features, windows)
    names = [name for name in (*names, *windows) if name not in no_input]
    if not names:
        fix = " Give a window of earlier rows, or name the row's own in `features`." if is_forecast else ""
        raise UsageError(f"supervised=True needs a feature besides {listed(map(repr, answers))}.{fix}")
    stored = _stored(snapshot, [*names, *targets], windows)
    if label is None:
        return Projection(stored, names, targets, dict(windows))
    by_number = label.feature in answers and (class_index or stored[label.feature].is_text)
    weigher, needed = Weigher(label, snapshot.class_weights()), label_features(snapshot.features, label)
    return Projection(stored, names, targets, dict(windows), weigher, needed, None, by_number)


def label_of(snapshot: Snapshot, other_fix: str = "") -> Label:
    if snapshot.label is None:
        raise UsageError(
            f"{snapshot.folder.root}: the dataset has no label. Convert it with --label{other_fix}."
        )
    return snapshot.label


def check_present(snapshot: Snapshot, splits: Sequence[str], name: str, argument: str) -> None:
    """Refuse a split whose files lack the label or target, such as a competition's test file."""
    optional = [feature for feature in snapshot.features if feature.name == name and feature.optional]
    is_label = snapshot.label is not None and name == snapshot.label.feature
    for split in splits if optional else ():
        if is_label:
            lacks = any(split not in commit.class_counts for _, commit in snapshot.shards[split])
        else:
            blocks = ShardReader(snapshot).columns([split], optional)
            lacks = bool(snapshot.shards[split]) and not any(b.columns[name].presence.any() for b in blocks)
        if lacks:
            raise UsageError(
                f"{snapshot.folder.root}: the split '{split}' lacks the {'label' if is_label else 'target'} "
                f"'{name}'. Read it without `{argument}`."
            )


def feature_named(snapshot: Snapshot, name: str) -> Feature:
    for feature in snapshot.features:
        if feature.name == name:
            return feature
    known = [feature.name for feature in snapshot.features]
    raise UsageError(
        f"{snapshot.folder.root}: there is no feature '{name}'.{did_you_mean(str(name), known)} "
        f"The features are {listed(known)}."
    )


def _checked(snapshot: Snapshot, features: Sequence[str], windows: Mapping[str, Window]) -> list[str]:
    names = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    if not names and not windows:
        raise UsageError("`features` is empty. Name some, or leave it out to read all.")
    return [name for name in names if name not in windows]


def _stored(snapshot: Snapshot, keys: Sequence[str], windows: Mapping[str, Window]) -> dict[str, Feature]:
    known = {feature.name: feature for feature in snapshot.features}
    if taken := known.keys() & windows.keys():
        raise UsageError(f"'{min(taken)}' is a feature. Give the window another name.")
    names = [windows[key].feature if key in windows else key for key in keys]
    return {name: known.get(name) or feature_named(snapshot, name) for name in names}
