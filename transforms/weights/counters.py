"""Sums class counts exactly, so that the order of the workers changes nothing, and judges the sums."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardwright.errors import ShardwrightError, SourceError, UsageError, listed
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.weights import summed, training_splits
from transforms import limits
from transforms.core.context import Job

NOT_CLASSES = "These are not classes: count them by weights.bins, or make it the `target`."
_PLACEHOLDERS = ("?", "-", "-1", "na", "n/a", "nan", "none", "null", "unknown", "unlabeled", "unlabelled")
_LARGEST_UNSIGNED = (255, 65535)  # What -1 becomes in a mask.
_TOO_RARE_FOR_CHANCE = 1e-6


@dataclass
class ClassCounter:
    counts: Counter[ClassLabel] = field(default_factory=Counter)
    totals: Counter[ClassLabel] = field(default_factory=Counter)  # See `class_weights`. Sums are Fractions.
    outside: int = 0  # Values in no bin.

    def add(self, other: "ClassCounter") -> None:
        self.counts.update(other.counts)
        self.totals.update(other.totals)
        self.outside += other.outside


ClassCounters = dict[str, ClassCounter]  # By split.


class ClassCounts(dict[str, dict[ClassLabel, int]]):
    """What CountClasses gives: each split's classes with their counts."""

    totals: Mapping[str, Mapping[ClassLabel, float]] = {}
    outside = 0

    @classmethod
    def of(cls, counters: ClassCounters) -> "ClassCounts":
        splits = sorted(counters.items())
        result = cls((split, dict(sorted(counter.counts.items()))) for split, counter in splits)
        result.totals = {
            split: {name: float(total) for name, total in sorted(counter.totals.items())}
            for split, counter in splits
            if counter.totals
        }
        result.outside = sum(counter.outside for _, counter in splits)
        return result


def add_class_counts(total: ClassCounters, more: ClassCounters, label: str) -> None:
    for split, counter in more.items():
        total.setdefault(split, ClassCounter()).add(counter)
        if len(total[split].counts) > limits.CLASSES:
            raise SourceError(
                f"the label '{label}' has more than {limits.CLASSES} distinct values. {NOT_CLASSES}"
            )


def check_class_counts(counts: ClassCounts, label: Label | None, job: Job) -> None:
    """Refuse counts from which no right weights follow."""
    splits = job.recipe.splits
    if label and label.times:
        _check_totals(counts, label, job)
    if label and not (label.classes or label.bins or (splits and splits.fractions)):
        _check_placeholders(counts, label, job)


def _check_totals(counts: ClassCounts, label: Label, job: Job) -> None:
    """Refuse event weights that leave a class of the training split with nothing to weigh it by."""
    before = job.existing.class_totals if job.existing else {}
    training = training_splits(label, {*before, *counts})
    totals = summed(before, training)
    for name, added in summed(counts.totals, training).items():
        if not 0 < (total := totals.get(name, 0) + added) < math.inf:
            raise ShardwrightError(
                f"in {listed(training)}, the weights '{label.times}' of the class {name!r} sum to {total:g}, "
                "and a class's total must be positive. Check that column, or put the class in weights.ignore."
            )


def _check_placeholders(counts: ClassCounts, label: Label, job: Job) -> None:
    """Refuse to count a placeholder such as -1 as a class, where it is all that a test split has."""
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
