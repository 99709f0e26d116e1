"""Running the pipeline, and running it again without the files that turn out to be bad or unfinished."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from beam_jobs.deciding import Situation
from beam_jobs.intent import Intent, Request
from beam_jobs.notices import announce
from beam_jobs.pipeline import Outcome, run_pipeline
from beam_jobs.recipe_record import digest_of
from beam_jobs.runners import Runner
from beam_jobs.wording import counted
from shardwright import storage
from shardwright.errors import SourceError
from shardwright.folder import Staging
from shardwright.manifest import SourceFile
from shardwright.snapshot import Snapshot
from transforms.faults import Fault
from transforms.job import Job
from transforms.listing import InputFile, numbered
from transforms.recipe import Recipe


class Staged(NamedTuple):
    intent: Intent
    outcome: Outcome | None  # None if no file was converted.
    skipped: list[SourceFile]


def stage_shards(
    request: Request, before: Snapshot | None, runner: Runner, staging: Staging | None, scratch: str
) -> Staged:
    """Without `staging`, the shards are only planned."""
    situation = Situation(request, before)
    intent = situation.decide()
    announce(request, intent)
    bad: dict[str, SourceFile] = {}  # Found by this run, by path.
    attempts = itertools.count(1)
    while files := numbered([file for file in intent.files if file.path not in bad]):
        job = _job(request, intent, runner, staging, storage.join(scratch, str(next(attempts))))
        result = run_pipeline(runner, job, files, request.folder.root)
        if isinstance(result, Outcome):
            settled = _without_unsettled_links(intent, result, situation)
            if settled is intent:
                return Staged(intent, result, [*intent.set_aside, *bad.values()])
            intent = settled
            announce(request, intent)
            continue
        faults = {fault.number: fault for fault in reversed(result)}  # The first of each file.
        widening = [n for n in sorted(faults) if faults[n].needs_rebuild and request.options.overwrite]
        for number in sorted(faults.keys() - widening):
            bad[files[number].path] = _set_aside(files[number], faults[number], request.recipe)
        if bad and len(intent.set_aside) + len(bad) > request.options.skip_bad:
            raise _too_many(bad, len(intent.set_aside), request.options.skip_bad)
        if widening:
            # Files that were set aside stay so, or they could outnumber the dataset's and decide the schema.
            bad |= {file.path: file for file in intent.set_aside}
            intent = situation.rebuild([f"{faults[number].path} needs a wider schema" for number in widening])
            intent = replace(intent, set_aside=[])
            announce(request, intent)
    return Staged(intent, None, [*intent.set_aside, *bad.values()])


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
        task=options.task,
        collects_faults=True,
        input_folders=request.listing.folders,
        recipe_digest=digest_of(request.record),
        output=request.folder.root,
        replaceable=None if options.replaces_any_file else replaced,
    )


def _without_unsettled_links(intent: Intent, outcome: Outcome, situation: Situation) -> Intent:
    """Which files a source names is known only once it has been read."""
    busy = {s.path for s in outcome.survey.sources if any(map(situation.is_unsettled, s.linked.values()))}
    if not busy:
        return intent
    waiting = [*intent.waiting, *sorted(busy)]
    if intent.replaced:
        commits = sorted([*intent.kept, *intent.replaced], key=lambda commit: commit.version)
        return Intent([], commits, waiting=waiting, postponed=True)
    return replace(intent, files=[file for file in intent.files if file.path not in busy], waiting=waiting)


def _set_aside(file: InputFile, fault: Fault, recipe: Recipe) -> SourceFile:
    names_files = any(spec.load for spec in (recipe.features or {}).values())
    # No file has this time, so one whose fault may pass without it changing is tried again in every run.
    stamp = replace(file.stamp, mtime_ns=-1) if fault.passing or names_files else file.stamp
    return SourceFile(file.root, file.key, stamp, reason=fault.reason)


def _too_many(bad: dict[str, SourceFile], earlier: int, allowed: int) -> SourceError:
    lines = [f"{path}: {bad[path].reason}" for path in sorted(bad)]
    if len(lines) == 1 and not allowed:
        return SourceError(lines[0])
    beside = f", beside {earlier} already set aside" if earlier else ""
    fix = (
        f"That is more than --skip-bad {allowed} allows"
        if allowed
        else "--skip-bad N sets up to N of them aside"
    )
    items = "".join(f"\n  {line}" for line in lines)
    return SourceError(
        f"{counted(len(lines), 'file')} cannot be converted{beside}:{items}\nNothing was committed. {fix}."
    )
