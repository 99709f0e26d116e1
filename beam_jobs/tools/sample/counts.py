"""Counts the classes of chosen records, with the totals that their weights come from."""

from collections import Counter, defaultdict

from beam_jobs.tools.inputs.classes import add_classes, classes_of, in_class_order
from shardwright.errors import UsageError
from shardwright.example.decode import example_decoder
from shardwright.example.schema import ClassLabel
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import label_features, summed, training_splits


class ClassTally:
    def __init__(self, source: Snapshot) -> None:
        assert source.label is not None
        self._label, self._splits = source.label, source.splits
        self._decode = example_decoder(label_features(source.features, source.label))
        # A split that lacks the label gets no entry.
        self._counts: defaultdict[str, Counter[ClassLabel]] = defaultdict(Counter)
        self._totals: defaultdict[str, dict[ClassLabel, float]] = defaultdict(dict)

    def add(self, split: str, record: bytes) -> None:
        label, sample = self._label, self._decode(record)
        if label.feature not in sample:
            return
        counts: Counter[ClassLabel] = Counter()
        add_classes(counts, classes_of(sample, label))
        self._counts[split].update(counts)
        amounts: dict[ClassLabel, float] = {}
        if label.multilabel:
            amounts = dict.fromkeys(range(len(sample[label.feature])), 1.0)
        elif label.times:
            amounts = {name: count * float(sample[label.times]) for name, count in counts.items()}
        for name, amount in amounts.items():
            self._totals[split][name] = self._totals[split].get(name, 0) + amount

    def counts(self) -> dict[str, list[tuple[ClassLabel, int]]]:
        return {split: in_class_order(counts) for split, counts in self._counts.items()}

    def totals(self) -> dict[str, list[tuple[ClassLabel, float]]]:
        """Return the totals, unless negative event weights leave a class with nothing to weigh it by."""
        for name, total in summed(self._totals, training_splits(self._label, self._splits)).items():
            if total <= 0:
                raise UsageError(
                    f"in this sample, the weights '{self._label.times}' of the class {name!r} sum to "
                    f"{total:g}, and a class's total must be positive. Take more records, or another --seed."
                )
        return {split: sorted(totals.items()) for split, totals in self._totals.items()}
