"""WriteShards: Beam's WriteToTFRecord, with a sink that takes shard plans in place of records."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike

import apache_beam as beam
from apache_beam.io import iobase
from apache_beam.metrics import Metrics

from shardwright.format.folder import Staging
from shardwright.io import storage
from transforms.core.context import Job, RecipeLike
from transforms.core.errors import mark_user_errors
from transforms.core.results import Written, leave_for_launcher
from transforms.core.stage import Spread
from transforms.write.run_task import TaskResult, merged_statistics, write_task
from transforms.write.shuffle import Gather, Scatter, Scattered, gather, scatter, with_runs
from transforms.write.tasks import Task


class WriteShards(beam.io.WriteToTFRecord):
    """Loads, encodes and writes the shards that PlanShards planned. Gives their paths.

    In a pipeline of your own it writes plain TFRecord files. `convert` adds the manifest.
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
        self._plan_sink = _PlanSink(job, output, commits_later)

    def expand(self, plans: beam.PCollection) -> beam.PCollection:
        if self._job.recipe.output.shuffle:
            plans = plans | "Shuffle" >> _Scatter(self._job)
        return plans | Spread() | iobase.Write(self._plan_sink)


class _Scatter(beam.PTransform):
    """Carries out the Scatter plans. Gives their results, and the Gather plans with their runs."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, plans: beam.PCollection) -> beam.PCollection:
        scatters = plans | beam.Filter(lambda plan: isinstance(plan, Scatter)) | Spread()
        scattered = beam.pvalue.AsList(scatters | "Scatter" >> beam.Map(_scatter, self._job))
        once = plans.pipeline | beam.Impulse()
        return once | "Gathers" >> beam.FlatMap(_gathers, beam.pvalue.AsIter(plans), scattered)


def _scatter(work: Scatter, job: Job) -> Scattered:
    with mark_user_errors(job):
        return scatter(work, job)


def _gathers(_: bytes, plans: Iterable[Scatter | Gather], scattered: list[Scattered]) -> Iterator[object]:
    yield from with_runs((plan for plan in plans if isinstance(plan, Gather)), scattered)
    yield from (part.result for part in scattered)


class _PlanSink(iobase.Sink):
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
        self, init_result: None, writer_results: Iterable[list[TaskResult]], pre_finalize_result: object
    ) -> list[str]:
        # By number, since a runner may have carried a task out twice.
        by_number = {result.number: result for bundle in writer_results for result in bundle}
        results = [by_number[number] for number in sorted(by_number)]
        written = Written(
            shards=[shard for result in results for shard in result.shards],
            bad_files=[bad_file for result in results for bad_file in result.bad_files],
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
        self._results: list[TaskResult] = []

    def write(self, work: Task | Gather | TaskResult) -> None:
        with mark_user_errors(self._job):
            if isinstance(work, Task):
                work = write_task(work, self._job)
            elif isinstance(work, Gather):
                work = gather(work, self._job)
        self._results.append(work)
        # For a cluster's own pages. Retries count again, so the manifest takes nothing from these.
        Metrics.counter("shardwright", "shards").inc(len(work.shards))
        Metrics.counter("shardwright", "samples").inc(sum(shard.records for shard in work.shards))
        Metrics.counter("shardwright", "bytes").inc(sum(shard.bytes for shard in work.shards))

    def close(self) -> list[TaskResult]:
        return self._results
