"""The Beam pipeline that rewrites shards: one function, applied to a list of tasks on any runner."""

import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from beam_jobs.job.rewrite.copier import Copier
from beam_jobs.runners import Runner
from beam_jobs.runners.failures import mark
from shardwright.errors import ShardwrightError
from shardwright.format.folder import Staging
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.core.errors import error_text

if TYPE_CHECKING:
    import apache_beam as beam

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Rewriter:
    copier: Copier
    runner: Runner
    scratch: str  # A folder that the workers and the launcher all see. Results come back through it.

    @classmethod
    def of(cls, dataset: Snapshot, runner: Runner, staging: Staging | None, scratch: str) -> Self:
        return cls(Copier.of(dataset, staging, runner.parallelism if runner.is_local else 1), runner, scratch)

    def map(self, work: Callable[[Copier, _Task], _Result], tasks: Sequence[_Task]) -> list[_Result]:
        """Run `work(copier, task)` on the workers, maybe twice. Return the results in the tasks' order."""
        if not tasks:
            return []
        folder = storage.join(self.scratch, uuid.uuid4().hex)
        storage.write_bytes(probe := storage.join(folder, "probe"), b"", durable=False)
        paths = [storage.join(folder, str(number)) for number in range(len(tasks))]

        def build(pipeline: "beam.Pipeline") -> None:
            import apache_beam as beam  # Only now, since the runner decides how Beam is imported.

            # Pickled here, so that Beam need not find a coder for them.
            pickled = beam.Create([pickle.dumps(each) for each in zip(paths, tasks, strict=True)])
            _ = pipeline | "Tasks" >> pickled | "RewriteShards" >> beam.Map(_run, partial(work, self.copier))

        self.runner.run(build, shared_paths=[probe], most_workers=len(tasks))
        return storage.map_requests(folder, lambda path: pickle.loads(storage.read_bytes(path)), paths)


def _run(pickled: bytes, work: Callable[[Any], Any]) -> None:
    path, task = pickle.loads(pickled)
    try:
        storage.write_bytes(path, pickle.dumps(work(task)), durable=False)
    except (ShardwrightError, OSError) as error:
        raise RuntimeError(mark(error_text(error))) from error
