"""The Beam pipeline of a conversion."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from beam_jobs.progress import watching
from beam_jobs.runners import Runner
from beam_jobs.runners.local.runner import LocalRunner
from shardwright.errors import ShardwrightError
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.files import InputFile
from transforms.core.results import (
    Groups,
    Plan,
    SourceSummary,
    Written,
    collect,
    collect_bad_files,
    collect_sources,
    has_result,
)
from transforms.read.column_ranges import with_column_ranges
from transforms.sources.registry import format_by_name, formats
from transforms.user_code.functions import UserFunction, as_user_function

if TYPE_CHECKING:
    import apache_beam as beam

# Below these, starting worker processes costs more than the GIL does.
_BYTES_WORTH_PROCESSES, _FILES_WORTH_PROCESSES = 256 << 20, 500
_BYTES_FOR_A_WORKER = 64 << 10  # Few, since a small file may expand a thousandfold.
_MOST_FILES_IN_A_FORK = 100_000  # A fork keeps the launcher's listing alive, at 500 bytes a file.
_PROBED_SOURCES = 3


@dataclass(frozen=True)
class Outcome:
    """What the stages of a finished pipeline left in scratch for the launcher."""

    source_summary: SourceSummary
    plan: Plan
    written: Written
    groups: Groups = field(default_factory=Groups)


def build_pipeline(pipeline: "beam.Pipeline", job: Job, output: str) -> None:
    """Apply the job's PTransforms to a pipeline. A dry run has no staging folder, and writes no shards."""
    # Only now, since the runner decides how Beam is imported.
    from transforms import AssignSplits, CountClasses, ExplodeSamples, PlanShards, ReadSources, WriteShards

    samples = pipeline | ReadSources(job) | ExplodeSamples(job) | AssignSplits(job)
    class_counts = samples | CountClasses(job)
    plans = samples | PlanShards(job, class_counts)
    if job.staging:
        _ = plans | WriteShards(job, output)


def run_pipeline(
    runner: Runner, job: Job, files: Sequence[InputFile], output: str
) -> tuple[Outcome | None, list[BadFile]]:
    """Write the shards of these files to staging, and return the outcome and the bad files. Commits nothing.

    The outcome is None if a file turned out bad after it was opened. It has then entered the schema or the
    counts, so the caller must run the pipeline again without it.
    """
    whole_job = with_column_ranges(replace(job, files=files, file_count=len(files)))
    build = partial(build_pipeline, job=whole_job, output=output)
    assert job.scratch is not None
    probe = storage.join(job.scratch, "probe")
    storage.write_bytes(probe, b"", durable=False)
    probed = [file.location for file in files[:: len(files) // _PROBED_SOURCES + 1] if file.stamp.size]
    gil_bound = _gains_by_processes(job, files)
    most_workers = max(2, len(files) + sum(file.stamp.size for file in files) // _BYTES_FOR_A_WORKER)
    forking: AbstractContextManager[Runner] = nullcontext(runner)
    if gil_bound and isinstance(runner, LocalRunner) and _suits_forks(job, files):
        forking = runner.with_forked_workers(most_workers)
    with forking as ready, watching(job, len(files)):  # In this order, since watching starts a thread.
        ready.run(build, gil_bound=gil_bound, shared_paths=[probe, *probed], most_workers=most_workers)
    bad_files = collect_bad_files(job.scratch)
    bad = {bad_file.number for bad_file in bad_files}
    good = len(files) - len(job.set_aside) - len(bad)
    if bad and not has_result(job.scratch, SourceSummary):
        return None, bad_files
    summary = collect(job.scratch, SourceSummary)
    if bad and summary.files + len(summary.copies) != good:
        return None, bad_files
    sources = collect_sources(job.scratch)
    if bad_paths := {files[number].path for number in bad}:
        sources = [source for source in sources if source.path not in bad_paths]
    if len(sources) != good:
        raise ShardwrightError(f"the workers read {len(sources)} of {good} files. Run again.")
    originals = {files[number].path: original for number, original in summary.copies.items()}
    copied = [replace(s, copy_of=originals[s.path]) for s in sources if originals and s.path in originals]
    sources = [source for source in sources if source.path not in originals] if originals else sources
    return _outcome(job, replace(summary, sources=sources, copied=copied)), bad_files


def _outcome(job: Job, summary: SourceSummary) -> Outcome:
    assert job.scratch is not None
    splits = job.recipe.splits
    return Outcome(
        summary,
        collect(job.scratch, Plan),
        collect(job.scratch, Written) if job.staging else Written(),
        collect(job.scratch, Groups) if splits and splits.stratify and splits.by_column else Groups(),
    )


def _user_code(job: Job) -> list[UserFunction]:
    source = job.recipe.source
    return [as_user_function(function) for function in (source.loader, *source.handlers.values()) if function]


def _suits_forks(job: Job, files: Sequence[InputFile]) -> bool:
    """Return True if workers may be forked. A user's loader may use libraries that a fork breaks."""
    return len(files) <= _MOST_FILES_IN_A_FORK and all(f.is_built_in for f in _user_code(job))


def _gains_by_processes(job: Job, files: Sequence[InputFile]) -> bool:
    """Return True if the work holds the GIL, as many files, some formats and a user's code do."""
    source = job.recipe.source
    if user_code := _user_code(job):
        return all(function.is_picklable for function in user_code)
    if len(files) > _FILES_WORTH_PROCESSES:
        return True
    slow = {name for name, format in formats().items() if format.holds_gil}
    sizes = (file.stamp.size for file in files if (source.format or format_by_name(file.key)) in slow)
    return sum(sizes) > _BYTES_WORTH_PROCESSES
