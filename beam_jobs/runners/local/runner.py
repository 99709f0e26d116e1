"""Runs Beam's in-process engine on every core, with no download and no network."""

import copy
import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from beam_jobs.runners.base import Build, Runner
from beam_jobs.runners.local.own_process import can_fork, prepare_for_local_job
from beam_jobs.runners.local.pools import Processes, Threads
from shardwright.errors import UsageError
from transforms.core.parallel import usable_cores

_CLUSTER_FLAGS = {
    "flink_master": "FlinkRunner",
    "spark_master_url": "SparkRunner",
    "job_endpoint": "PortableRunner",
}


class LocalRunner(Runner):
    is_local = True

    def __init__(self, beam_args: Sequence[str], given: Mapping[str, Any], workers: int | None) -> None:
        for flag, runner in _CLUSTER_FLAGS.items():
            if flag in given and "runner" not in given:
                raise UsageError(f"--{flag} needs --runner={runner}; without it the job would run here.")
        if given.get("direct_num_workers", 0) < 0:
            raise UsageError("--direct_num_workers cannot be negative.")
        self._beam_args = list(beam_args)
        self._mode = given.get("direct_running_mode")
        self._workers = given.get("direct_num_workers", workers) or usable_cores()
        self._busy_workers = self._workers
        self._forks: Processes | None = None

    @property
    def parallelism(self) -> int:
        return int(self._workers)

    @contextmanager
    def with_forked_workers(self, most_workers: int) -> Iterator["LocalRunner"]:
        """Give a runner for one job in processes. They are forks, where that is safe, and so import nothing.

        Only for jobs without a user's code, whose libraries may not survive a fork.
        """
        if not can_fork() or not self._uses_processes(gil_bound=True):
            yield self
            return
        prepare_for_local_job()
        importlib.import_module("transforms.write.transform")
        runner = self._limited_to(most_workers)
        with closing(Processes(runner._busy_workers, self._beam_args, fork=True)) as runner._forks:
            yield runner

    def _uses_processes(self, gil_bound: bool) -> bool:
        # Work for a single worker gets a process too, so that a crash in it spares the caller.
        return self._mode == "multi_processing" or (not self._mode and gil_bound and self._workers > 1)

    def _limited_to(self, most_workers: int | None) -> "LocalRunner":
        limited = copy.copy(self)
        if most_workers is not None:
            limited._busy_workers = max(1, min(self._workers, most_workers))
        return limited

    def _run(self, build: Build, gil_bound: bool, shared_paths: Sequence[str]) -> None:
        workers = self._busy_workers
        # Processes are started first, so that they import Beam while this one does.
        pool = self._forks or (
            Processes(workers, self._beam_args) if self._uses_processes(gil_bound) else Threads()
        )
        with closing(pool):
            prepare_for_local_job()
            from beam_jobs.runners.beam_internals import LocalEngine, start_pipeline

            # The engine's own modes for threads and processes listen on every network interface.
            fixed = ["--runner=DirectRunner", "--direct_num_workers=1", "--direct_running_mode=in_memory"]
            start_pipeline(build, LocalEngine(pool, workers), [*self._beam_args, *fixed])
