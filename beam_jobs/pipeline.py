"""The Beam pipeline of a conversion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from beam_jobs.progress import watching
from beam_jobs.runners import Runner
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.results import Plan, SourceSummary, Written, collect
from transforms.read.list_files import InputFile
from transforms.recipe.user_functions import as_user_function
from transforms.sources.formats import format_by_name

if TYPE_CHECKING:
    import apache_beam as beam

# Below these, starting worker processes costs more than the GIL does.
_BYTES_WORTH_PROCESSES, _FILES_WORTH_PROCESSES = 256 << 20, 500
_PROBED_SOURCES = 3


@dataclass(frozen=True)
class Outcome:
    source_summary: SourceSummary
    plan: Plan
    written: Written


def run_pipeline(
    runner: Runner, job: Job, files: Sequence[InputFile], output: str
) -> Outcome | list[BadFile]:
    """Stage the shards of these files, or only plan them if the job has no staging. Commits nothing."""

    def build(pipeline: "beam.Pipeline") -> None:
        # Only now, since the runner decides how Beam is imported.
        from transforms import (
            AssignSplits,
            CountClasses,
            ExplodeSamples,
            PlanShards,
            ReadSources,
            WriteShards,
        )

        samples = pipeline | ReadSources(replace(job, files=files)) | ExplodeSamples(job) | AssignSplits(job)
        plans = samples | PlanShards(job, counts=samples | CountClasses(job))
        if job.staging:
            _ = plans | WriteShards(job, output)

    assert job.scratch is not None
    probe = storage.join(job.scratch, "probe")
    storage.write_bytes(probe, b"", durable=False)
    sources = [file.path for file in files[:: len(files) // _PROBED_SOURCES + 1] if file.stamp.size]
    with watching(job, len(files)):
        runner.run(build, gil_bound=_gains_by_processes(job, files), shared_paths=[probe, *sources])
    plan = collect(job.scratch, Plan)
    if plan.bad_files:
        return plan.bad_files
    written = collect(job.scratch, Written) if job.staging else Written()
    return written.bad_files or Outcome(collect(job.scratch, SourceSummary), plan, written)


def _gains_by_processes(job: Job, files: Sequence[InputFile]) -> bool:
    """Opening a file, unpickling and a user's Python hold the GIL. All other work releases it."""
    source = job.recipe.source
    if not all(as_user_function(f).can_travel for f in (source.loader, *source.handlers.values()) if f):
        return False
    if len(files) > _FILES_WORTH_PROCESSES:
        return True
    in_python = [
        f
        for f in files
        if source.loader or source.handlers or (source.format or format_by_name(f.key)) == "pickle"
    ]
    return len(in_python) > 1 and sum(file.stamp.size for file in in_python) > _BYTES_WORTH_PROCESSES
