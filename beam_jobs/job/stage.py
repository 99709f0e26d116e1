"""Runs a conversion's pipeline, which writes shards to staging, and runs it again where files get in the way.

Some faults of a file show only once its values are read. It has then entered the schema or the counts, so
the pipeline is repeated without it.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from beam_jobs.job.plan.idle import is_idle
from beam_jobs.job.plan.planner import RunPlanner
from beam_jobs.job.plan.recipe_record import digest_of
from beam_jobs.job.plan.run_plan import RunPlan, log_plan
from beam_jobs.job.plan.skipped import skip_record
from beam_jobs.job.request import Request
from beam_jobs.pipeline import Outcome, run_pipeline
from beam_jobs.runners import Runner
from beam_jobs.wording import counted, itemised
from shardwright.errors import SourceError, printable
from shardwright.format.folder import Staging
from shardwright.format.index import pack_positions
from shardwright.format.manifest import SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.core.context import ExistingDataset, Job
from transforms.core.files import InputFile
from transforms.core.identity import Identities
from transforms.core.pickling import Stored
from transforms.expressions.syntax import without_pointer

_MOST_LINES = 20
_IDENTITIES_IN_A_FILE = 4096


@dataclass
class Staged:
    """A conversion up to its commit: what was asked, what was planned, and what the pipeline made of it."""

    request: Request
    before: Snapshot  # It has no commits if there is no dataset yet.
    plan: RunPlan
    outcome: Outcome | None = None  # None if no file was converted.
    bad: dict[str, SourceFile] = field(default_factory=dict)  # Found by this run, by path.

    @property
    def kept(self) -> Snapshot:
        return Snapshot(self.request.folder, self.plan.kept)

    @property
    def skipped(self) -> list[SourceFile]:
        """List all files that are set aside, by earlier runs and by this one."""
        return [*self.plan.skipped, *self.bad.values()]


def stage_shards(
    request: Request, before: Snapshot, runner: Runner, staging: Staging | None, scratch: str
) -> Staged:
    """Plan the run, and write its shards to `staging`. Without `staging`, the shards are only planned."""
    if request.recipe.features and before.features:
        from beam_jobs.job.plan.added_features import with_added_features

        request = with_added_features(request, before)
    if is_idle(request, before):
        return Staged(request, before, RunPlan([], before.commits, copies=before.copies))
    planner = RunPlanner(request, before)
    run = Staged(request, before, planner.decide())
    log_plan(request, run.plan)
    if run.plan.removing:
        from beam_jobs.job.rewrite.removal import remove_samples  # Only now, since few runs need it.
        from beam_jobs.job.rewrite.rewriter import Rewriter

        left = remove_samples(before, Rewriter.of(before, runner, staging, scratch), run.plan.removing)
        run.plan = replace(run.plan, kept=left.commits, removal=left.removal)
    for attempt in itertools.count():
        if not (files := [file for file in run.plan.files if not run.bad or file.path not in run.bad]):
            break
        job = _job(run, runner, staging, storage.join(scratch, str(attempt)))
        outcome, widening = _convert(run, runner, job, files)
        if widening:
            # Files that were set aside stay so, or they could outnumber the dataset's and decide the schema.
            run.bad |= {file.path: file for file in run.plan.skipped}
            run.plan = replace(planner.rebuild(widening), skipped=[])
        elif outcome is None:
            continue
        elif busy := _with_unsettled_links(outcome, planner):
            run.plan = _waiting_for(busy, run)
        else:
            run.outcome = outcome
            break
        log_plan(request, run.plan)
    return run


def _convert(
    run: Staged, runner: Runner, job: Job, files: list[InputFile]
) -> tuple[Outcome | None, list[str]]:
    """Convert the files, and note the bad ones. Return the outcome, or why the schema must be wider.

    With neither, the files that are not bad have to be opened anew.
    """
    options, splits = run.request.options, run.request.recipe.splits
    assert job.scratch is not None
    folders = (storage.join(str(job.scratch), str(number)) for number in itertools.count())
    spare = options.skip_bad - len(run.skipped)
    # Stratifying picks samples batch by batch, so its batches are made anew from the good files.
    reuses_batches = spare > 0 and not (splits and splits.stratify)
    if reuses_batches:
        job = replace(job, least_files=max(1, len(files) - spare), opened=next(folders))
    else:
        job = replace(job, least_files=len(files))
    while True:
        outcome, found = run_pipeline(
            runner, replace(job, scratch=next(folders)), files, run.request.folder.root
        )
        first_faults = {bad_file.number: bad_file for bad_file in reversed(found)}
        widening = []
        for number, bad_file in sorted(first_faults.items()):
            if bad_file.needs_rebuild and options.may_rebuild:
                widening.append(f"{bad_file.path} needs a wider schema")
            else:
                run.bad[files[number].path] = skip_record(files[number], bad_file, run.request.recipe)
        _refuse_losses(run)
        if found and run.bad and len(run.skipped) > options.skip_bad:
            raise _too_many(run.bad, len(run.plan.skipped), options.skip_bad)
        job = replace(job, set_aside=job.set_aside.union(first_faults))
        if outcome or widening or not reuses_batches or len(job.set_aside) == len(files):
            return outcome, widening


def _job(run: Staged, runner: Runner, staging: Staging | None, scratch: str) -> Job:
    request, plan = run.request, run.plan
    # After a removal, the launcher names the new shards anew, so any name of the dataset's will do.
    commits = run.before.commits if plan.removal else plan.replaced
    replaced = frozenset(shard.name for commit in commits for shard in commit.shards)
    deleted = {path: {s: pack_positions(rows[s]) for s in rows} for path, rows in plan.deleted_rows.items()}
    return Job(
        request.recipe,
        workers=runner.parallelism,
        cores=runner.parallelism if runner.is_local else 1,
        staging=staging,
        scratch=scratch,
        existing=_existing_dataset(run, scratch),
        task=request.options.task,
        collects_bad_files=True,
        input_folders=request.listing.folders,
        recipe_digest=digest_of(request.record | ({"deleted": deleted} if deleted else {})),
        deleted=plan.deleted_rows,
        output=request.folder.root,
        replaceable=None if request.options.replaces_any_file else replaced,
    )


def _existing_dataset(run: Staged, scratch: str) -> ExistingDataset | None:
    """Tell the workers what the new files have to agree with, if the run keeps any."""
    if not (kept := run.kept).features:
        return None
    from transforms.explode.equal_files import identity_of

    found, newer = run.plan.found, {source.key: source for source in run.plan.restamped}
    sources = (
        identity_of(newer.get(s.key, s), found.get(s.key), run.request.recipe) for s in kept.each_source()
    )
    chunks = iter(lambda: list(itertools.islice(sources, _IDENTITIES_IN_A_FILE)), [])
    identities = [Identities.of(chunk, scratch, f"dataset-{number}") for number, chunk in enumerate(chunks)]
    own = [commit for commit in kept.commits if commit.part == run.request.options.part]
    return ExistingDataset(
        features=kept.features,
        label=kept.label,
        reading_rules=kept.reading_rules,
        guesses=kept.guesses,
        shard_counts=Counter(shard.split for commit in own for shard in commit.shards),
        first_source=next((source.path for source in kept.each_source()), "no file"),
        leeway=kept.leeway,
        class_counts={split: kept.class_counts(split) for split in kept.splits},
        groups=kept.groups,
        meanings=kept.meanings,
        earlier_file=next(filter(None, map(found.get, kept.source_column("key"))), None),
        class_totals=kept.class_totals,
        identities=Stored.in_scratch(identities, scratch, "dataset.identities"),
    )


def _refuse_losses(run: Staged) -> None:
    """Refuse a run that would set aside files whose samples the dataset holds now."""
    options, plan = run.request.options, run.plan
    if not (run.bad and options.skip_bad) or options.drop_gone:
        return
    keys = sorted(plan.removing) or Snapshot(run.request.folder, plan.replaced).source_column("key")
    converted = (plan.found[key].path for key in keys if key in plan.found)
    if lost := [f"{path}: {run.bad[path].reason}" for path in converted if path in run.bad]:
        raise SourceError(
            f"this run would set aside {counted(len(lost), 'converted file')}, and lose the samples:"
            f"{itemised(lost[:_MOST_LINES])}\nNothing was committed. Mend the files or the recipe, "
            "or add --drop-gone to go without them."
        )


def _with_unsettled_links(outcome: Outcome, planner: RunPlanner) -> set[str]:
    """Find the sources that name a file that is still changing, which shows only once they are read."""
    linking = (source for source in outcome.source_summary.sources if source.linked)
    return {source.path for source in linking if any(map(planner.is_unsettled, source.linked.values()))}


def _waiting_for(busy: set[str], run: Staged) -> RunPlan:
    """Leave these sources for the next run. If that would lose their samples, leave the whole run."""
    plan, waiting = run.plan, [*run.plan.waiting, *sorted(busy)]
    if plan.replaced or plan.removing:
        return RunPlan([], run.before.commits, waiting=waiting, postponed=True)
    return replace(plan, files=[file for file in plan.files if file.path not in busy], waiting=waiting)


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
