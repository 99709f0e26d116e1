"""The PTransforms of the weights step."""

from collections.abc import Iterable

import apache_beam as beam

from transforms.core.context import Job
from transforms.core.errors import mark_user_errors
from transforms.core.stage import Apply, Step
from transforms.weights.count import ClassCounts, CountedRange, assign_splits
from transforms.weights.labels import ClassCounters, add_class_counts


class AssignSplits(Step):
    """Assigns each range's samples to splits, and gives the range with what each split gets of it."""

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        return ranges | "Assign" >> Apply(assign_splits, CountedRange, self._job)


class CountClasses(Step):
    """Sums the ranges' classes. Gives one element: for each split, a dict from class to its exact count."""

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        return ranges | beam.CombineGlobally(_CountClassesFn(self._job))


class _CountClassesFn(beam.CombineFn):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def create_accumulator(self) -> ClassCounters:
        return {}

    def add_input(self, counts: ClassCounters, counted: CountedRange) -> ClassCounters:
        return self.merge_accumulators([counts, counted.counts.classes])

    def merge_accumulators(self, accumulators: Iterable[ClassCounters]) -> ClassCounters:
        total, *others = accumulators
        weights = self._job.recipe.weights
        with mark_user_errors(self._job):
            for counts in others:
                add_class_counts(total, counts, weights.label if weights else "")
        return total

    def extract_output(self, counts: ClassCounters) -> ClassCounts:
        return {split: dict(sorted(counts[split].items())) for split in sorted(counts)}
