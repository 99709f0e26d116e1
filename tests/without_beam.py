"""Runs the job's plain functions in order. A tiny conversion then takes milliseconds, not half a second."""

from contextlib import contextmanager

import pytest

from beam_jobs.runners.base import Runner
from transforms.core.errors import BadFile, BadFileError
from transforms.core.results import report_bad_file
from transforms.explode.batch import lay_out
from transforms.explode.ranges import explode
from transforms.read.batch import in_batches, read_batch
from transforms.weights.count import assign_splits
from transforms.weights.stratify import assign_strata, find_strata, share_out
from transforms.write.plan import plan_shards
from transforms.write.shuffle import Scatter, scatter, with_spills


@contextmanager
def without_beam():
    """Within the block, `convert` and `main` build no pipeline. Everything around it is real."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "run", lambda _, build, **options: run_steps(**build.keywords))
        yield


def run_steps(job, output):
    try:
        _run_steps(job, output)
    except RuntimeError as error:
        raise error.__cause__ or error from None  # The error that was marked for the launcher.


def _run_steps(job, output):
    from transforms.weights.transform import _CountClassesFn
    from transforms.write.sink import PlanSink

    def apply(function, elements, *sides):
        results = []
        for element in elements:
            try:
                for result in function(element, job, *sides):
                    report_bad_file(result, job) if isinstance(result, BadFile) else results.append(result)
            except BadFileError as error:
                report_bad_file(error.bad_file, job)
        return results

    files = apply(lay_out, apply(read_batch, in_batches(job.files, job)))
    ranges = apply(explode, [b""], files)
    if job.recipe.splits and job.recipe.splits.stratify:
        ranges = apply(assign_strata, apply(share_out, [b""], apply(find_strata, ranges)))
    else:
        ranges = apply(assign_splits, ranges)
    tasks = apply(plan_shards, [b""], _CountClassesFn(job).apply(ranges), ranges)
    if job.staging:
        if job.may_scatter:
            scattered = apply(scatter, [task for task in tasks if isinstance(task, Scatter)])
            tasks = apply(with_spills, [b""], tasks, scattered)
        sink = PlanSink(job, output, commits_later=True)
        writer = sink.open_writer(None, "")
        for task in tasks:
            writer.write(task)
        sink.finalize_write(None, [writer.close()], None)
