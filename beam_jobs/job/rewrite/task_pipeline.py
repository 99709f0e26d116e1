"""The Beam pipeline of the commands that rewrite shards: one function, applied to tasks on any runner."""

import contextlib
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from beam_jobs.runners import Runner
from beam_jobs.runners.failures import log_folder, mark
from shardwright.errors import ShardwrightError
from shardwright.format.folder import Folder
from shardwright.io import storage
from transforms.core.errors import error_text

if TYPE_CHECKING:
    import apache_beam as beam

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    """A runner, and a scratch folder that its workers and the launcher all see."""

    runner: Runner
    scratch: str

    def map(self, work: Callable[[_Task], _Result], tasks: Sequence[_Task]) -> list[_Result]:
        """Run one pipeline, and return the results in the order of the tasks. A task may be run twice."""
        if not tasks:
            return []
        folder = storage.join(self.scratch, uuid.uuid4().hex)
        storage.write_bytes(probe := storage.join(folder, "probe"), b"", durable=False)
        named = [(storage.join(folder, str(number)), task) for number, task in enumerate(tasks)]
        self.runner.run(
            partial(_build, work=work, tasks=named), shared_paths=[probe], most_workers=len(tasks)
        )
        return storage.map_requests(folder, lambda task: pickle.loads(storage.read_bytes(task[0])), named)


@contextlib.contextmanager
def logging_to(folder: Folder) -> Iterator[None]:
    """Keep the details of a pipeline's failure with the dataset, where they outlive a container."""
    token = log_folder.set(folder.logs)
    try:
        yield
    finally:
        log_folder.reset(token)


def _build(pipeline: "beam.Pipeline", work: Callable[[Any], Any], tasks: list[tuple[str, Any]]) -> None:
    import apache_beam as beam  # Only now, since the runner decides how Beam is imported.

    # Pickled here, so that Beam need not find a coder for them.
    pickled = [pickle.dumps(task) for task in tasks]
    _ = pipeline | "Tasks" >> beam.Create(pickled) | "RewriteShards" >> beam.Map(_run_task, work)


def _run_task(pickled: bytes, work: Callable[[Any], Any]) -> None:
    path, task = pickle.loads(pickled)
    try:
        storage.write_bytes(path, pickle.dumps(work(task)), durable=False)
    except (ShardwrightError, OSError) as error:
        raise RuntimeError(mark(error_text(error))) from error
