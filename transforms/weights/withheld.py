"""Notices a split whose labels are all one placeholder, as in the test files of a public benchmark."""

import json

from shardwright.errors import UsageError, listed
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.weights import summed, training_splits
from transforms.core.context import Job
from transforms.weights.counters import ClassCounts

_PLACEHOLDERS = ("?", "-", "-1", "na", "n/a", "nan", "none", "null", "unknown", "unlabeled", "unlabelled")
_LARGEST_UNSIGNED = (255, 65535)  # What -1 becomes in a mask.
_TOO_RARE_FOR_CHANCE = 1e-6


def check_withheld_labels(counts: ClassCounts, label: Label | None, job: Job) -> None:
    """Refuse to count a placeholder such as -1 as a class, where it is all that a split has."""
    splits = job.recipe.splits
    if label is None or label.classes or label.bins or (splits and splits.fractions):
        return
    before = job.existing.class_counts if job.existing else {}
    training = training_splits(label, {*before, *counts})
    trained = summed({"before": summed(before, training), "now": summed(counts, training)}, ("before", "now"))
    for split, classes in counts.items():
        if split in training or len(classes) != 1:
            continue
        ((name, count),) = classes.items()
        share = trained.get(name, 0) / max(1, sum(trained.values()))
        if _is_placeholder(name) and share**count < _TOO_RARE_FOR_CHANCE:
            everything = {name, *summed(before, before), *summed(counts, counts)}
            raise UsageError(
                f"every '{label.feature}' in the split {split} is {name!r}, unlike in "
                f"{listed(training) or 'a training split'}. If that stands for no label, write "
                f"`weights: {{label: {label.feature}, ignore: {json.dumps([*label.ignore, name])}}}`. "
                f"If it is a class, write `weights: {{label: {label.feature}, classes: "
                f"{json.dumps(sorted(everything), ensure_ascii=False)}}}`."
            )


def _is_placeholder(name: ClassLabel) -> bool:
    return name.lower() in _PLACEHOLDERS if isinstance(name, str) else name < 0 or name in _LARGEST_UNSIGNED
