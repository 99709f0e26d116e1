"""The PTransforms of the write step."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

import apache_beam as beam
from apache_beam.io import iobase

from shardwright.format.folder import Staging
from shardwright.io import storage
from transforms.core.context import Job, RecipeLike
from transforms.core.errors import mark_user_errors
from transforms.core.results import Written, count, leave_for_launcher
from transforms.core.stage import Apply, Step
from transforms.write.plan import plan_shards
from transforms.write.run_task import merged_statistics, write_task
from transforms.write.tasks import SourceTask, Task

if TYPE_CHECKING:
    from transforms.write.shuffle import Gather


class PlanShards(beam.PTransform):
    """Decides which samples go into which shard, and gives the plans for WriteShards.

    It takes the output of AssignSplits.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.
        counts: The output of CountClasses, from which stored weights are computed.

    Example:
        plans = counted | PlanShards("recipe.yaml", counts)
    """

    def __init__(self, recipe: RecipeLike | Job, counts: beam.PCollection) -> None:
        super().__init__()
        job = Job.of(recipe)
        self._job = replace(job.for_workers(), replaceable=job.replaceable)
        self._counts = beam.pvalue.AsSingleton(counts)

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        once = ranges.pipeline | beam.Impulse()
        return once | "Plan" >> Apply(plan_shards, Task, self._job, self._counts, beam.pvalue.AsIter(ranges))


class WriteShards(beam.io.WriteToTFRecord):
    """Loads, encodes and writes the shards that PlanShards planned, and gives their paths.

    In a pipeline of your own it writes plain TFRecord files. Only `convert` adds the manifest.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.
        output: The folder or URL for the shards.

    Example:
        paths = plans | WriteShards("recipe.yaml", "out")
    """

    def __init__(self, recipe: RecipeLike | Job, output: str | PathLike[str]) -> None:
        output = storage.absolute(output)
        super().__init__(output)
        job = Job.of(recipe).for_workers()
        commits_later = job.staging is not None
        if not commits_later:
            staging = Staging(storage.join(output, f".staging-{uuid.uuid4().hex}"))
            job = replace(job, staging=staging, scratch=staging.scratch("0"))
        self._job = job
        self._sink = _PlanSink(job, output, commits_later)  # WriteToTFRecord takes no argument for one.

    def expand(self, plans: beam.PCollection) -> beam.PCollection:
        if self._job.may_scatter:
            plans = plans | "Shuffle" >> _ScatterSamples(self._job)
        return super().expand(plans | beam.Reshuffle())


class _ScatterSamples(Step):
    """Carries out the Scatter tasks. Gives the others, each Gather with the spills that it joins."""

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        from transforms.write.shuffle import Scatter, Scattered, scatter, with_spills

        scatters = tasks | beam.Filter(lambda task: isinstance(task, Scatter)) | beam.Reshuffle()
        scattered = beam.pvalue.AsList(scatters | "Scatter" >> Apply(scatter, Scattered, self._job))
        once = tasks.pipeline | beam.Impulse()
        return once | "Gathers" >> Apply(with_spills, Task, self._job, beam.pvalue.AsIter(tasks), scattered)


class _PlanSink(iobase.Sink):
    """The sink under WriteShards, which takes tasks in place of records."""

    def __init__(self, job: Job, output: str, commits_later: bool) -> None:
        self._job = job
        self._output = output
        self._commits_later = commits_later

    def initialize_write(self) -> None:
        return None

    def open_writer(self, init_result: None, uid: str) -> "_PlanWriter":
        return _PlanWriter(self._job)

    def pre_finalize(self, init_result: None, writer_results: object) -> None:
        return None

    def finalize_write(
        self,
        init_result: None,
        writer_results: Iterable[list[tuple[int, Written]]],
        pre_finalize_result: object,
    ) -> list[str]:
        # By number, since a runner may have carried a task out twice.
        by_number = {number: result for bundle in writer_results for number, result in bundle}
        results = [by_number[number] for number in sorted(by_number)]
        written = Written(
            shards=[shard for result in results for shard in result.shards],
            statistics=merged_statistics(result.statistics for result in results),
            resumed=sum(result.resumed for result in results),
            largest_count=max((result.largest_count for result in results), default=0),
        )
        with mark_user_errors(self._job):
            if self._commits_later:
                leave_for_launcher(self._job, written)
            else:
                self._move_into_place(written)
        return [storage.join(self._output, shard.name) for shard in written.shards]

    def _move_into_place(self, written: Written) -> None:
        staging = self._job.staging
        assert staging is not None
        for shard in written.shards:
            target = storage.join(self._output, shard.name)
            if storage.exists(staging.shard(shard.id)) or not storage.exists(target):  # Else this is a retry.
                storage.move(staging.shard(shard.id), target)
        storage.remove_tree(staging.path)


class _PlanWriter(iobase.Writer):
    def __init__(self, job: Job) -> None:
        self._job = job
        self._results: list[tuple[int, Written]] = []

    def write(self, task: "SourceTask | Gather") -> None:
        with mark_user_errors(self._job):
            result = write_task(task, self._job) if isinstance(task, SourceTask) else task.write(self._job)
        self._results.append((task.number, result))
        count("shards", len(result.shards))
        count("samples", sum(shard.records for shard in result.shards))
        count("bytes", sum(shard.bytes for shard in result.shards))

    def close(self) -> list[tuple[int, Written]]:
        return self._results
