"""Defines what every runner does: run a pipeline, and turn its failure into a short error."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from beam_jobs.runners.failures import chain_of, to_user_error
from shardwright import kernel
from transforms.user_code.functions import one_job

if TYPE_CHECKING:
    import apache_beam as beam

Build = Callable[["beam.Pipeline"], None]


class Runner(ABC):
    """Runs pipelines here or on a cluster. Choosing one starts nothing."""

    is_local = False
    _has_named_kernel = False

    @property
    @abstractmethod
    def parallelism(self) -> int:
        """Say how many workers the job should be cut for."""

    def run(
        self,
        build: Build,
        *,
        gil_bound: bool = False,
        shared_paths: Sequence[str] = (),
        most_workers: int | None = None,
    ) -> None:
        """Build one pipeline and run it to its end.

        `gil_bound` says that threads would not speed the work up. `shared_paths` are files or URLs
        that exist, and that every worker of a cluster must be able to see. Workers may leave notes
        beside the first, so it belongs in scratch. `most_workers` is how many workers the job can keep busy.
        """
        if not kernel.native:
            self._note_missing_kernel("this machine")
        try:
            with one_job():
                self._limited_to(most_workers)._run(build, gil_bound, shared_paths)
        except Exception as failure:
            # A lone worker runs on the main thread, where Beam wraps Ctrl-C like any error of a step.
            for link in chain_of(failure):
                if isinstance(link, KeyboardInterrupt):
                    raise link from None
            error = to_user_error(failure)
            if error is failure:
                raise
            raise error from failure

    def _note_missing_kernel(self, place: str) -> None:
        """Say once that the job runs without the kernel. It is no warning, since the dataset is the same."""
        if not self._has_named_kernel:
            self._has_named_kernel = True
            logging.getLogger("shardwright").info(
                "%s lacks the native kernel, so slower code writes the same bytes. "
                "To build it, install a C compiler and Python's headers, and then Shardwright again.",
                place,
            )

    def _limited_to(self, most_workers: int | None) -> "Runner":
        """Return a runner that starts no more workers than that. A cluster's are there already."""
        return self

    @abstractmethod
    def _run(self, build: Build, gil_bound: bool, shared_paths: Sequence[str]) -> None: ...
