"""Class counts as they are summed: exactly, so that the order of the workers changes nothing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardwright.errors import SourceError
from shardwright.example.schema import ClassLabel
from transforms import limits

NOT_CLASSES = "These are not classes: count them by weights.bins, or make it the `target`."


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
