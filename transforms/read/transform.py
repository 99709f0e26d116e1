"""The PTransforms up to the shard plans. Their elements are references: no sample's bytes are in them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam

from shardwright.example.schema import ClassLabel
from transforms.core.context import Job, RecipeLike
from transforms.core.errors import BadFile, mark_user_errors
from transforms.core.stage import Spread
from transforms.explode.ranges import SampleRange, explode
from transforms.read.list_files import InputFile, list_sources, numbered, with_distinct_keys
from transforms.read.open_file import SourceRef, describe
from transforms.recipe.user_functions import with_user_functions
from transforms.weights.count import tally
from transforms.weights.labels import check_class_count
from transforms.write.plan import ClassCounts, plan

_Counts = dict[str, Counter[ClassLabel]]


class ReadSources(beam.PTransform):
    """Lists the recipe's files and describes each. Gives one reference for each file."""

    def __init__(self, recipe: RecipeLike | Job) -> None:
        super().__init__()
        job = Job.of(recipe)
        if not job.files:
            listing = list_sources(job.recipe)
            listing.require_matches()
            files = numbered(with_distinct_keys(listing.files))
            job = replace(job, files=files, input_folders=listing.folders)
        self._files = job.files
        self._job = replace(job, recipe=with_user_functions(job.recipe)).for_workers(user_code=True)

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        files = pipeline | beam.Impulse() | "List" >> beam.FlatMap(_files, self._files)
        return files | Spread() | "Describe" >> beam.Map(_describe, self._job)


class _Stage(beam.PTransform):
    def __init__(self, recipe: RecipeLike | Job) -> None:
        super().__init__()
        self._job = Job.of(recipe).for_workers()


class ExplodeSamples(_Stage):
    """Settles one schema for all files, and gives ranges of their rows, tiles or whole arrays."""

    def expand(self, sources: beam.PCollection) -> beam.PCollection:
        once = sources.pipeline | beam.Impulse()
        ranges = once | "Explode" >> beam.FlatMap(_explode, beam.pvalue.AsIter(sources), self._job)
        return ranges | Spread()


class AssignSplits(_Stage):
    """Reads each range's keys and labels, and adds how many samples of each split and class it has."""

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        return ranges | "Tally" >> beam.Map(_tally, self._job)


class CountClasses(_Stage):
    """Gives one element: for each split, a dict from class to its exact count."""

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        return ranges | beam.CombineGlobally(_CountClassesFn(self._job))


class PlanShards(beam.PTransform):
    """Cuts the samples into named shards, and gives tasks for WriteShards. `counts` is from CountClasses."""

    def __init__(self, recipe: RecipeLike | Job, counts: beam.PCollection) -> None:
        super().__init__()
        job = Job.of(recipe)
        self._job = replace(job.for_workers(), replaceable=job.replaceable)
        self._counts = beam.pvalue.AsSingleton(counts)

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        once = ranges.pipeline | beam.Impulse()
        return once | "Plan" >> beam.FlatMap(_plan, self._counts, beam.pvalue.AsIter(ranges), self._job)


class _CountClassesFn(beam.CombineFn):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def create_accumulator(self) -> _Counts:
        return {}

    def add_input(self, counts: _Counts, samples: SampleRange | BadFile) -> _Counts:
        has_counts = isinstance(samples, SampleRange) and samples.tally
        return self.merge_accumulators([counts, samples.tally.classes]) if has_counts else counts  # type: ignore[union-attr]

    def merge_accumulators(self, accumulators: Iterable[_Counts]) -> _Counts:
        total, *others = accumulators
        weights = self._job.recipe.weights
        with mark_user_errors(self._job):
            for counts in others:
                for split, classes in counts.items():
                    total.setdefault(split, Counter()).update(classes)
                    check_class_count(total[split], weights.label if weights else "")
        return total

    def extract_output(self, counts: _Counts) -> ClassCounts:
        return {split: dict(sorted(counts[split].items())) for split in sorted(counts)}


def _files(_: bytes, files: Sequence[InputFile]) -> Iterator[InputFile]:
    yield from files


def _describe(file: InputFile, job: Job) -> SourceRef | BadFile:
    with mark_user_errors(job):
        return describe(file, job)


def _explode(_: bytes, sources: Iterable[SourceRef | BadFile], job: Job) -> Iterator[SampleRange | BadFile]:
    with mark_user_errors(job):
        yield from explode(sources, job)


def _tally(samples: SampleRange | BadFile, job: Job) -> SampleRange | BadFile:
    with mark_user_errors(job):
        return tally(samples, job)


def _plan(_: bytes, counts: ClassCounts, ranges: Iterable[SampleRange | BadFile], job: Job) -> Iterator[Any]:
    with mark_user_errors(job):
        yield from plan(counts, ranges, job)
