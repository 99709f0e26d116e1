"""The Beam pipeline of a conversion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from beam_jobs.progress import watching
from beam_jobs.runners import Runner
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.files import InputFile
from transforms.core.results import Plan, SourceSummary, Written, collect, collect_bad_files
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


def build_pipeline(pipeline: "beam.Pipeline", job: Job, output: str) -> None:
    """Apply the whole job. Without staging, as in a dry run, it ends with the plan."""
    # Only now, since the runner decides how Beam is imported.
    from transforms import AssignSplits, CountClasses, ExplodeSamples, PlanShards, ReadSources, WriteShards

    samples = pipeline | ReadSources(job) | ExplodeSamples(job) | AssignSplits(job)
    class_counts = samples | CountClasses(job)
    plans = samples | PlanShards(job, class_counts)
    if job.staging:
        _ = plans | WriteShards(job, output)


def run_pipeline(
    runner: Runner, job: Job, files: Sequence[InputFile], output: str
) -> Outcome | list[BadFile]:
    """Stage the shards of these files, or return the files that are bad. Commits nothing."""
    build = partial(build_pipeline, job=replace(job, files=files, file_count=len(files)), output=output)
    assert job.scratch is not None
    probe = storage.join(job.scratch, "probe")
    storage.write_bytes(probe, b"", durable=False)
    sources = [file.path for file in files[:: len(files) // _PROBED_SOURCES + 1] if file.stamp.size]
    with watching(job, len(files)):
        runner.run(build, gil_bound=_gains_by_processes(job, files), shared_paths=[probe, *sources])
    if bad_files := collect_bad_files(job.scratch):
        return bad_files
    written = collect(job.scratch, Written) if job.staging else Written()
    return Outcome(collect(job.scratch, SourceSummary), collect(job.scratch, Plan), written)


def _gains_by_processes(job: Job, files: Sequence[InputFile]) -> bool:
    """Tell whether the work holds the GIL, as opening files, unpickling and a user's Python do."""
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
