"""Submits a pipeline to any runner but DirectRunner, waits for it, and cancels it if we are stopped."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from beam_jobs.runners.base import Build, Runner
from beam_jobs.runners.children import bypass_proxy_for_loopback
from beam_jobs.runners.cluster.expectations import expectation_flags, worker_without_kernel
from beam_jobs.runners.failures import JobError
from shardwright.errors import UsageError

# For a cluster that does not tell its size. Too many pieces cost little; too few leave workers idle.
ASSUMED_WORKERS = 16
_SECONDS_BETWEEN_POLLS = 1


class RemoteRunner(Runner):
    """Leaves a runner such as Dataflow to Beam, and adds our checks on the workers."""

    def __init__(self, beam_args: Sequence[str], given: Mapping[str, Any], workers: int | None) -> None:
        self._beam_args, self._given = list(beam_args), given
        self._workers = given.get("parallelism", workers)
        if self._workers is not None and self._workers < 1:
            raise UsageError("--parallelism must be at least 1.")

    @property
    def parallelism(self) -> int:
        return int(self._workers or ASSUMED_WORKERS)

    def _run(self, build: Build, gil_bound: bool, shared_paths: Sequence[str]) -> None:
        self._run_on_cluster(build, shared_paths)
        if worker := worker_without_kernel(shared_paths):
            self._note_missing_kernel(worker)

    def _run_on_cluster(self, build: Build, shared_paths: Sequence[str]) -> None:
        self._submit(build, [*expectation_flags(shared_paths), *self._beam_args])

    @bypass_proxy_for_loopback()
    def _submit(
        self, build: Build, flags: Sequence[str], client: Any = None, poll: Callable[[], None] = lambda: None
    ) -> None:
        """Run the job, with `client` as Beam's runner. `poll` is called now and then, and may raise."""
        from beam_jobs.runners.beam_internals import start_pipeline

        result = start_pipeline(build, client, flags)
        try:
            _wait(result, poll)
        except BaseException:
            with suppress(Exception):  # It may have ended already.
                result.cancel()
            raise


def _wait(result: Any, poll: Callable[[], None]) -> None:
    failures: list[str] = []

    def wait() -> None:
        try:
            if (state := result.wait_until_finish()) != "DONE":
                failures.append(f"it ended in the state {state}")
        except Exception as failure:
            failures.append(re.sub(r"^Pipeline \S+ failed in state FAILED: ", "", str(failure)))

    waiting = threading.Thread(target=wait, daemon=True)
    waiting.start()
    while waiting.is_alive():
        poll()
        waiting.join(_SECONDS_BETWEEN_POLLS)
    if failures:
        raise JobError(failures[0])
