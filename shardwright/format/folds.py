"""Presents one round of cross-validation as a dataset of its own, with `train` and `validation`."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from shardwright.errors import UsageError
from shardwright.format.manifest import Commit
from shardwright.format.snapshot import Snapshot


def fold_of(snapshot: Snapshot, number: int) -> Snapshot:
    """Rename one fold to `validation`, and join the others as `train`. No file is touched."""
    root, folds = snapshot.folder.root, snapshot.head.recipe.get("splits", {}).get("folds")
    if not folds or snapshot.fold is not None:
        raise UsageError(f"{root}: this dataset has no folds. Convert it with `splits: {{folds: 5}}`.")
    if number not in range(folds):
        raise UsageError(f"{root}: there are the folds 0 to {folds - 1}, and no fold {number!r}.")
    if "validation" in snapshot.splits:
        raise UsageError(f"{root}: it has a split `validation` beside its folds. Read the folds by name.")
    names = {f"fold{fold}": "validation" if fold == number else "train" for fold in range(folds)}
    return Snapshot(snapshot.folder, [_renamed(commit, names) for commit in snapshot.commits], number)


def _renamed(commit: Commit, names: Mapping[str, str]) -> Commit:
    from shardwright.format.statistics import merge

    def joined(by_split: Mapping[str, Any], add: Callable[[Any, Any], Any]) -> dict[str, dict[Any, Any]]:
        result: dict[str, dict[Any, Any]] = {}
        for split, values in by_split.items():
            total = result.setdefault(names.get(split, split), {})
            for key, value in dict(values).items():
                total[key] = add(total[key], value) if key in total else value
        return result

    def summed(by_split: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
        return {split: list(total.items()) for split, total in joined(by_split, operator.add).items()}

    return replace(
        commit,
        splits=["train", "validation", *(split for split in commit.splits if split not in names)],
        shards=[replace(shard, split=names.get(shard.split, shard.split)) for shard in commit.shards],
        class_counts=summed(commit.class_counts),
        class_totals=summed(commit.class_totals),
        statistics=commit.statistics and joined(commit.statistics, merge),
    )
