"""Runs the job once, from taking the lock to the commit."""

import contextlib
import functools
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike

from beam_jobs.job.commit import locks
from beam_jobs.job.commit.place import UnfinishedCommitError
from beam_jobs.job.commit.publish import publish, recover
from beam_jobs.job.draft import commits_to_keep, draft_commit
from beam_jobs.job.judge import judge
from beam_jobs.job.logs import WarningLog, crash_logs_in
from beam_jobs.job.plan.changes import compare_links
from beam_jobs.job.plan.idle import signature_of, signature_to_record
from beam_jobs.job.plan.recipe_record import record_of
from beam_jobs.job.request import Request, RunOptions
from beam_jobs.job.stage import stage_shards
from beam_jobs.job.summary import Summary, summarise
from beam_jobs.runners import Runner, choose_runner
from shardwright.errors import OutputBusyError, ShardwrightError, UsageError
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import Part, SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.core.errors import SourceChanged, error_text
from transforms.read.list_files import list_sources
from transforms.read.matching import Matcher
from transforms.recipe.model import Recipe
from transforms.user_code.functions import with_user_functions


def run_conversion(recipe: Recipe, output: str | PathLike[str], options: RunOptions) -> Summary:
    """Convert what is new in the recipe's sources, and commit it to `output` whole or not at all."""
    began = time.monotonic()
    _check(recipe, options)
    warnings = WarningLog(options.flag_warnings)
    with warnings.listening():
        runner = choose_runner(options.beam_args, workers=options.workers, own_flags=options.own_flags)
        recipe = with_user_functions(recipe)
        try:
            folder = _folder(storage.absolute(output), recipe)
            if options.dry_run:
                request = _request(recipe, folder, options, warnings)
                summary = _dry_run(request, runner if runner.is_local else choose_runner((), workers=None))
            else:
                with locks.hold(folder, locks.run_lock(options.task)) as check_lock, crash_logs_in(folder):
                    summary = _convert(_request(recipe, folder, options, warnings), runner, check_lock)
        except OSError as error:
            raise ShardwrightError(error_text(error)) from error
    return replace(summary, seconds=round(time.monotonic() - began, 3))


def _convert(request: Request, runner: Runner, check_lock: locks.Check) -> Summary:
    folder, run_id = request.folder, uuid.uuid4().hex
    staging = folder.staging(request.options.task)
    scratch = staging.scratch(run_id)
    try:
        dataset = recover(folder) or Snapshot(folder, [])
    except (
        UnfinishedCommitError
    ) as error:  # Its shards cannot have their names. Only a rebuild gets past that.
        dataset = error.snapshot
        if not request.options.may_rebuild or dataset.head.part != request.options.part:
            raise
        request = replace(request, options=replace(request.options, rebuild=True))
    with _cleaning_up(staging):
        run = stage_shards(request, dataset, runner, staging, scratch)
        draft = draft_commit(run, run_id)
        if draft and run.plan.removal:
            from beam_jobs.job.rewrite.removal import close_gaps  # Only now, since few runs need it.
            from beam_jobs.job.rewrite.rewriter import Rewriter

            rewriter = Rewriter.of(dataset, runner, staging, scratch)
            *kept, draft = close_gaps([*run.plan.kept, draft], dataset, rewriter)
            run.plan = replace(run.plan, kept=kept)
        check_lock()
        if draft:
            _check_links(draft.sources, staging, dataset)
            judge(run, draft)
            draft = replace(draft, signature=signature_to_record(request, run.plan, draft))
            dataset = publish(folder, draft, commits_to_keep(run, draft), dataset)
        elif not run.plan.waiting:  # Else finished shards may be of use once the files have settled.
            _discard(staging, dataset)
    _remove_abandoned_work(folder, request.options.part)
    return summarise(run, dataset, committed=draft is not None)


def _dry_run(request: Request, runner: Runner) -> Summary:
    dataset = Snapshot.load(request.folder) if request.folder.versions() else Snapshot(request.folder, [])
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        run = stage_shards(request, dataset, runner, None, scratch)
    draft = draft_commit(run, "dry")
    summary = summarise(run, judge(run, draft) if draft else dataset, committed=False)
    return replace(summary, version=dataset.head.version if dataset.commits else None)


def _request(recipe: Recipe, folder: Folder, options: RunOptions, warnings: WarningLog) -> Request:
    matcher = Matcher(recipe, folder.root)
    list_files = functools.cache(lambda: list_sources(recipe, folder.root, matcher))
    return Request(recipe, record_of(recipe), folder, list_files, signature_of(matcher), options, warnings)


def _check(recipe: Recipe, options: RunOptions) -> None:
    if not recipe.source.path:
        raise UsageError("there is nothing to convert. Name input files here or in source.path.")
    if (
        (options.workers is not None and options.workers < 1)
        or options.skip_bad < 0
        or not options.settle >= 0
    ):
        raise UsageError("--workers must be at least 1, and --skip-bad and --settle cannot be negative.")
    if options.part is None:
        return
    weights, splits = recipe.weights, recipe.splits
    if (splits and (splits.ordered or splits.limit or splits.stratify)) or (
        weights and weights.feature and weights.scope == "dataset"
    ):
        raise UsageError(
            "a numbered task sees only its own files, "
            "so it cannot make ordered or stratified splits, or store dataset-wide weights."
        )


def _folder(root: str, recipe: Recipe) -> Folder:
    if storage.exists(root) and not storage.is_folder(root):
        raise UsageError(f"{root} is a file. The output is a folder.")
    wanted = Folder.at(root, beside=recipe.output.bookkeeping == "beside")
    if (found := Folder.find(root)) and found != wanted:
        place = "beside" if found.is_beside else "inside"
        raise ShardwrightError(
            f"{root} has its bookkeeping in {found.bookkeeping}, and that cannot be moved. "
            f"Set output.bookkeeping to {place}, or choose another output."
        )
    return wanted


@contextlib.contextmanager
def _cleaning_up(staging: Staging) -> Iterator[None]:
    """Clear staging before the block, and if it fails. Finished shards stay, for the next run to keep."""

    def sweep() -> None:
        for name in storage.list_names(staging.path):
            if name.startswith("run-"):
                storage.remove_tree(storage.join(staging.path, name))
            elif name.endswith(".tmp"):
                storage.remove(storage.join(staging.path, name))
        storage.remove_empty_folders(staging.path, up_to=storage.parent(staging.path))

    sweep()
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            sweep()
        raise


def _discard(staging: Staging, snapshot: Snapshot) -> None:
    """Remove staging, unless it holds the shards of a commit that could not be finished."""
    if not (snapshot.commits and snapshot.is_unfinished()):
        storage.remove_tree(staging.path)


def _check_links(sources: Sequence[SourceFile], staging: Staging, snapshot: Snapshot) -> None:
    """Refuse to commit if a file that a source names has changed. Workers check only the source itself."""
    for source in (source for source in sources if source.linked):
        links = compare_links(source, storage.parent(source.path))
        if paths := [*links.changed, *links.gone]:
            _discard(staging, snapshot)  # There is no telling which content the shards hold.
            raise SourceChanged(f"{paths[0]}: it changed during the run. Run again.")


def _remove_abandoned_work(folder: Folder, part: Part | None) -> None:
    """Remove what a run with another --n-tasks left in staging, unless that run is still going."""
    in_use = range(part.of) if part else [None]
    for task in folder.staged_tasks():
        if task not in in_use:
            with contextlib.suppress(OutputBusyError), locks.hold(folder, locks.run_lock(task)):
                recover(folder)
                storage.remove_tree(folder.staging(task).path)
