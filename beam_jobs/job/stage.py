"""Runs the pipeline, and runs it again if files turn out to be unfinished, or bad only in their values."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from beam_jobs.job.messages import log_plan
from beam_jobs.job.plan.planner import RunPlanner
from beam_jobs.job.plan.recipe_record import digest_of
from beam_jobs.job.plan.run_plan import RunPlan
from beam_jobs.job.plan.skipped import skip_record
from beam_jobs.job.request import Request
from beam_jobs.job.rewrite.copier import Copier
from beam_jobs.job.rewrite.removal import remove_samples
from beam_jobs.job.rewrite.task_pipeline import Workers
from beam_jobs.pipeline import Outcome, run_pipeline
from beam_jobs.runners import Runner
from beam_jobs.wording import counted, itemised
from shardwright.errors import SourceError, printable
from shardwright.format.folder import Staging
from shardwright.format.index import pack_positions
from shardwright.format.manifest import SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.core.context import Job
from transforms.expressions.syntax import without_pointer

_MOST_LINES = 20


class Staged(NamedTuple):
    run_plan: RunPlan
    outcome: Outcome | None  # None if no file was converted.
    skipped: list[SourceFile]


def stage_shards(
    request: Request, before: Snapshot | None, runner: Runner, staging: Staging | None, scratch: str
) -> Staged:
    """Plan the run, and write its shards to `staging`. Without `staging`, the shards are only planned."""
    planner = RunPlanner(request, before)
    run_plan = planner.decide()
    log_plan(request, run_plan)
    if before and run_plan.removing:
        left = remove_samples(
            before, run_plan.removing, None, Copier.of(before, staging), Workers(runner, scratch)
        )
        run_plan = replace(run_plan, kept=left.commits, removal=left.removal)
    bad: dict[str, SourceFile] = {}  # Found by this run, by path.
    folders = (storage.join(scratch, str(attempt)) for attempt in itertools.count(1))
    while files := [file for file in run_plan.files if not bad or file.path not in bad]:
        job = _job(request, run_plan, before, runner, staging, scratch)
        spare = request.options.skip_bad - len(run_plan.skipped) - len(bad)
        # Stratifying picks samples batch by batch, so its batches are made anew from the good files.
        is_stratified = request.recipe.splits and request.recipe.splits.stratify
        goes_on = spare > 0 and not is_stratified
        least_files = max(1, len(files) - spare) if goes_on else len(files)
        job = replace(job, least_files=least_files, opened=next(folders) if goes_on else None)
        outcome, widening = None, list[str]()
        while not (outcome or widening) and len(job.set_aside) < len(files):
            outcome, found = run_pipeline(
                runner, replace(job, scratch=next(folders)), files, request.folder.root
            )
            bad_files = {bad_file.number: bad_file for bad_file in reversed(found)}  # The first of each file.
            for number, bad_file in sorted(bad_files.items()):
                if bad_file.needs_rebuild and request.options.may_rebuild:
                    widening.append(f"{bad_file.path} needs a wider schema")
                else:
                    bad[files[number].path] = skip_record(files[number], bad_file, request.recipe)
            _refuse_losses(request, run_plan, bad)
            if found and bad and len(run_plan.skipped) + len(bad) > request.options.skip_bad:
                raise _too_many(bad, len(run_plan.skipped), request.options.skip_bad)
            job = replace(job, set_aside=job.set_aside.union(bad_files))
            if not goes_on:
                break
        if widening:
            # Files that were set aside stay so, or they could outnumber the dataset's and decide the schema.
            bad |= {file.path: file for file in run_plan.skipped}
            run_plan = replace(planner.rebuild(widening), skipped=[])
        elif outcome is None:
            continue
        elif (settled := _without_unsettled_links(run_plan, before, outcome, planner)) is run_plan:
            return Staged(run_plan, outcome, [*run_plan.skipped, *bad.values()])
        else:
            run_plan = settled
        log_plan(request, run_plan)
    return Staged(run_plan, None, [*run_plan.skipped, *bad.values()])


def _job(
    request: Request,
    run_plan: RunPlan,
    before: Snapshot | None,
    runner: Runner,
    staging: Staging | None,
    scratch: str,
) -> Job:
    options = request.options
    # After a removal, the launcher names the new shards anew.
    commits = before.commits if before and run_plan.removal else run_plan.replaced
    replaced = frozenset(shard.name for commit in commits for shard in commit.shards)
    deleted = {
        path: {s: pack_positions(rows[s]) for s in rows} for path, rows in run_plan.deleted_rows.items()
    }
    return Job(
        request.recipe,
        workers=runner.parallelism,
        cores=runner.parallelism if runner.is_local else 1,
        staging=staging,
        existing=run_plan.existing_dataset(request, scratch),
        task=options.task,
        collects_bad_files=True,
        input_folders=request.listing.folders,
        recipe_digest=digest_of(request.record | ({"deleted": deleted} if deleted else {})),
        deleted=run_plan.deleted_rows,
        output=request.folder.root,
        replaceable=None if options.replaces_any_file else replaced,
    )


def _refuse_losses(request: Request, run_plan: RunPlan, bad: dict[str, SourceFile]) -> None:
    """Refuse a run that would set aside files whose samples the dataset holds now."""
    if (
        not (bad and (run_plan.replaced or run_plan.removing) and request.options.skip_bad)
        or request.options.drop_gone
    ):
        return
    keys = sorted(run_plan.removing) or Snapshot(request.folder, run_plan.replaced).source_column("key")
    converted = (run_plan.found[key].path for key in keys if key in run_plan.found)
    if lost := [f"{path}: {bad[path].reason}" for path in converted if path in bad]:
        raise SourceError(
            f"this run would set aside {counted(len(lost), 'converted file')}, and lose the samples:"
            f"{itemised(lost[:_MOST_LINES])}\nNothing was committed. Mend the files or the recipe, "
            "or add --drop-gone to go without them."
        )


def _without_unsettled_links(
    run_plan: RunPlan, before: Snapshot | None, outcome: Outcome, planner: RunPlanner
) -> RunPlan:
    """Leave out the sources that name a file that is still changing, which shows only once they are read."""
    linking = (source for source in outcome.source_summary.sources if source.linked)
    busy = {source.path for source in linking if any(map(planner.is_unsettled, source.linked.values()))}
    if not busy:
        return run_plan
    waiting = [*run_plan.waiting, *sorted(busy)]
    if before and (run_plan.replaced or run_plan.removing):
        return RunPlan([], before.commits, waiting=waiting, postponed=True)
    return replace(
        run_plan, files=[file for file in run_plan.files if file.path not in busy], waiting=waiting
    )


def _too_many(bad: dict[str, SourceFile], skipped: int, allowed: int) -> SourceError:
    lines, pointers = zip(
        *(without_pointer(f"{path}: {bad[path].reason}") for path in sorted(bad)), strict=True
    )
    if len(lines) == 1 and not allowed:
        return SourceError(printable(lines[0]) + pointers[0])
    beside = f", beside {skipped} already set aside" if skipped else ""
    fix = (
        f"That is more than --skip-bad {allowed} allows"
        if allowed
        else "--skip-bad N sets up to N of them aside"
    )
    items = "".join(itemised([line]) + pointer for line, pointer in zip(lines, pointers, strict=True))
    return SourceError(
        f"{counted(len(lines), 'file')} cannot be converted{beside}:{items}\nNothing was committed. {fix}."
    )
