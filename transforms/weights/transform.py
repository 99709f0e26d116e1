"""The PTransforms of the weights step."""

from collections.abc import Iterable

import apache_beam as beam

from transforms.core.context import Job
from transforms.core.errors import mark_user_errors
from transforms.core.stage import Apply, Step
from transforms.weights.count import CountedRange, assign_splits
from transforms.weights.counters import ClassCounters, ClassCounts, add_class_counts


class AssignSplits(Step):
    """Assigns each sample to a split, and counts each range's samples, bytes and classes.

    It takes the output of ExplodeSamples. Pass the result on to CountClasses, PlanShards or LoadSamples.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.

    Example:
        counted = ranges | AssignSplits("recipe.yaml")
    """

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        job = self._job
        if not (job.recipe.splits and job.recipe.splits.stratify):
            return ranges | "Assign" >> Apply(assign_splits, CountedRange, job)
        from transforms.weights.stratify import Strata, assign_strata, find_strata, share_out

        strata = beam.pvalue.AsIter(ranges | "FindStrata" >> Apply(find_strata, Strata, job))
        shared = ranges.pipeline | beam.Impulse() | "ShareOut" >> Apply(share_out, Strata, job, strata)
        return shared | beam.Reshuffle() | "Assign" >> Apply(assign_strata, CountedRange, job)


class CountClasses(Step):
    """Sums the class counts of AssignSplits into one element: `{split: {class: count}}`.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.

    Example:
        counts = counted | CountClasses("recipe.yaml")
    """

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        combine = beam.CombineGlobally(_CountClassesFn(self._job))
        # The default for no ranges costs a cluster two stages, and the job's own plan never looks at it.
        return ranges | (combine.without_defaults() if self._job.collects_bad_files else combine)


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
        return ClassCounts.of(counts)
