"""One run of the job, from taking the lock to the commit."""

import contextlib
import logging
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike

from beam_jobs import locks
from beam_jobs.changes import changed_links
from beam_jobs.commit import publish, recover
from beam_jobs.drafting import draft_commit, keeping
from beam_jobs.intent import Intent, Request, RunOptions, decide
from beam_jobs.notices import announce, warn_about
from beam_jobs.pipeline import Outcome, run_pipeline
from beam_jobs.recipe_record import digest_of, record_of
from beam_jobs.runners import Runner, choose_runner
from beam_jobs.summary import Summary, summarise
from beam_jobs.wording import counted
from shardwright import storage
from shardwright.errors import ShardwrightError, SourceError, UsageError
from shardwright.folder import Folder, Staging
from shardwright.manifest import SourceFile
from shardwright.snapshot import Snapshot
from transforms.faults import Fault, SourceChanged, explain
from transforms.job import Job
from transforms.listing import InputFile, list_sources, numbered
from transforms.recipe import Recipe
from transforms.user_functions import with_user_functions

_log = logging.getLogger("shardwright")


def run_conversion(
    recipe: Recipe, output: str | PathLike[str], options: RunOptions, own_flags: Sequence[str] = ()
) -> Summary:
    began = time.monotonic()
    _check(recipe, options)
    runner = choose_runner(options.beam_args, workers=options.workers, own_flags=own_flags)
    recipe = with_user_functions(recipe)
    try:
        folder = _folder(storage.absolute(output), recipe)
        if options.dry_run:
            request = _request(recipe, folder, options)
            summary = _dry_run(request, runner if runner.is_local else choose_runner((), workers=None))
        else:
            with locks.hold(
                folder, "run" if options.part is None else f"run-{options.part.task}"
            ) as check_lock:
                summary = _convert(_request(recipe, folder, options), runner, check_lock)
    except OSError as error:
        raise ShardwrightError(explain(error)) from error
    return replace(summary, seconds=round(time.monotonic() - began, 3))


def _convert(request: Request, runner: Runner, check_lock: locks.Check) -> Summary:
    folder, part = request.folder, request.options.part
    staging = folder.staging(part and part.task)
    before = recover(folder)
    run = uuid.uuid4().hex
    with _tidy(staging):
        intent, outcome, skipped = _work(request, before, runner, staging, staging.scratch(run))
        draft = draft_commit(request, intent, outcome, skipped, run)
        if draft is None:
            storage.remove_tree(staging.path)
            return summarise(request, intent, None, before, skipped)
        _check_links(draft.sources, staging)
        check_lock()
        after = publish(folder, draft, keeping(request, intent, draft))
    warn_about(after, intent, outcome)
    return summarise(request, intent, outcome, after, skipped, committed=True)


def _dry_run(request: Request, runner: Runner) -> Summary:
    before = Snapshot.load(request.folder) if request.folder.versions() else None
    with tempfile.TemporaryDirectory(prefix="shardwright-") as scratch:
        intent, outcome, skipped = _work(request, before, runner, None, scratch)
    draft = draft_commit(request, intent, outcome, skipped, "dry")
    after = Snapshot(request.folder, [*intent.kept, replace(draft, version=0)]) if draft else before
    if draft and after:
        warn_about(after, intent, outcome)
    return replace(
        summarise(request, intent, outcome, after, skipped), version=before and before.head.version
    )


def _work(
    request: Request, before: Snapshot | None, runner: Runner, staging: Staging | None, scratch: str
) -> tuple[Intent, Outcome | None, list[SourceFile]]:
    """Run the pipeline; and again without the bad files, for as long as they may be set aside."""
    options = request.options
    intent = decide(request, before)
    announce(request, intent)
    files, skipped = numbered(intent.files), list(intent.set_aside)
    attempt = 0
    while files:
        attempt += 1
        job = _job(request, intent, runner, staging, storage.join(scratch, str(attempt)))
        outcome = run_pipeline(runner, job, files, request.folder.root)
        if isinstance(outcome, Outcome):
            return intent, outcome, skipped
        faults = {fault.number: fault for fault in reversed(outcome)}
        misfit = next((fault for fault in faults.values() if fault.needs_rebuild), None)
        if misfit and options.overwrite and not intent.replaced:
            intent = decide(request, before, [f"{misfit.path} needs a wider schema"])
            announce(request, intent)
            files, skipped = numbered(intent.files), list(intent.set_aside)
            continue
        if len(skipped) + len(faults) > options.skip_bad:
            raise _too_many(faults, skipped, options.skip_bad)
        skipped += [_set_aside(files[number], fault) for number, fault in sorted(faults.items())]
        files = numbered([file for file in files if file.number not in faults])
    return intent, None, skipped


def _job(request: Request, intent: Intent, runner: Runner, staging: Staging | None, scratch: str) -> Job:
    options = request.options
    replaced = frozenset(shard.name for commit in intent.replaced for shard in commit.shards)
    return Job(
        request.recipe,
        workers=runner.parallelism,
        cores=runner.parallelism if runner.is_local else 1,
        staging=staging,
        scratch=scratch,
        earlier=intent.earlier(request),
        task=options.part and options.part.task,
        collects_faults=True,
        input_folders=request.listing.folders,
        recipe_digest=digest_of(request.record),
        output=request.folder.root,
        replaceable=None if options.replaces_any_file else replaced,
    )


def _request(recipe: Recipe, folder: Folder, options: RunOptions) -> Request:
    return Request(recipe, record_of(recipe), folder, list_sources(recipe, folder.root), options)


def _check(recipe: Recipe, options: RunOptions) -> None:
    if not recipe.source.path:
        raise UsageError("there is nothing to convert. Name input files here or in source.path.")
    if options.drop_gone and not options.overwrite:
        raise UsageError("--drop-gone rebuilds the dataset, so it needs --overwrite.")
    if (options.workers is not None and options.workers < 1) or options.skip_bad < 0 or options.settle < 0:
        raise UsageError("--workers must be at least 1, and --skip-bad and --settle cannot be negative.")
    if options.part is None:
        return
    weights, splits = recipe.weights, recipe.splits
    if (splits and (splits.ordered or splits.limit)) or (
        weights and weights.feature and weights.scope == "dataset"
    ):
        raise UsageError(
            "a numbered task sees only its own files, "
            "so it cannot make ordered splits or store dataset-wide weights."
        )


def _folder(root: str, recipe: Recipe) -> Folder:
    if storage.exists(root) and not storage.is_folder(root):
        raise UsageError(f"{root} is a file. The output is a folder.")
    wanted = Folder.at(root, beside=recipe.output.bookkeeping == "beside")
    if (found := Folder.find(root)) not in (None, wanted):
        assert found is not None
        raise ShardwrightError(
            f"{root} has its bookkeeping in {found.bookkeeping}, and that cannot be moved. "
            f"Set output.bookkeeping to {'beside' if found.is_beside else 'inside'}, or choose another output."
        )
    return wanted


@contextlib.contextmanager
def _tidy(staging: Staging) -> Iterator[None]:
    """Of a run that stops early, only finished shards stay, for the next run to keep."""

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


def _check_links(sources: Sequence[SourceFile], staging: Staging) -> None:
    """Workers check a source at each block. The files that it names are checked here, once."""
    for source in sources:
        changed, gone, _ = changed_links(source, storage.parent(source.path))
        if changed or gone:
            storage.remove_tree(staging.path)
            raise SourceChanged(f"{[*changed, *gone][0]}: it changed during the run. Run again.")


def _set_aside(file: InputFile, fault: Fault) -> SourceFile:
    # No file has this time, so one whose fault may pass is tried again in every run.
    stamp = replace(file.stamp, mtime_ns=-1) if fault.passing else file.stamp
    return SourceFile(file.root, file.key, stamp, reason=fault.reason)


def _too_many(faults: dict[int, Fault], skipped: list[SourceFile], allowed: int) -> SourceError:
    lines = [str(faults[number]) for number in sorted(faults)]
    if len(lines) == 1 and not allowed:
        return SourceError(lines[0])
    earlier = f", beside {len(skipped)} already set aside" if skipped else ""
    fix = (
        f"That is more than --skip-bad {allowed} allows"
        if allowed
        else "--skip-bad N sets up to N of them aside"
    )
    items = "".join(f"\n  {line}" for line in lines)
    return SourceError(
        f"{counted(len(lines), 'file')} cannot be converted{earlier}:{items}\nNothing was committed. {fix}."
    )
