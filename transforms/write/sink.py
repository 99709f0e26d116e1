"""The sink under WriteShards, which takes tasks in place of records."""

from collections.abc import Iterable

from apache_beam.io import iobase
from apache_beam.metrics import Metrics

from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import mark_user_errors
from transforms.core.results import Written, leave_for_launcher
from transforms.write.run_task import TaskResult, merged_statistics, write_task
from transforms.write.shuffle import Gather, gather
from transforms.write.tasks import SourceTask


class PlanSink(iobase.Sink):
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

    def write(self, task: SourceTask | Gather) -> None:
        with mark_user_errors(self._job):
            result = gather(task, self._job) if isinstance(task, Gather) else write_task(task, self._job)
        self._results.append(result)
        # For a cluster's own pages. Retries count again, so the manifest takes nothing from these.
        Metrics.counter("shardwright", "shards").inc(len(result.shards))
        Metrics.counter("shardwright", "samples").inc(sum(shard.records for shard in result.shards))
        Metrics.counter("shardwright", "bytes").inc(sum(shard.bytes for shard in result.shards))

    def close(self) -> list[TaskResult]:
        return self._results
