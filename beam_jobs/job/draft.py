"""Drafts a run's commit, and checks that the dataset can still take it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from beam_jobs.job.commit.publish import Keep, refuse_foreign_files
from beam_jobs.job.plan.recipe_record import differences
from beam_jobs.job.plan.run_plan import RunPlan
from beam_jobs.job.plan.skipped import bad_state
from beam_jobs.job.request import Request
from beam_jobs.job.stage import Staged
from beam_jobs.pipeline import Outcome
from beam_jobs.wording import WHERE_DROPPED, itemised
from shardwright.errors import ShardwrightError
from shardwright.format.manifest import Commit, SourceFile
from shardwright.format.meaning import conflict, for_manifest
from shardwright.format.snapshot import Snapshot
from transforms.read.fingerprints import content_of


def draft_commit(run: Staged, run_id: str) -> Commit | None:
    """Build the commit from the pipeline's outcome. Return None if the run has nothing to record."""
    request, run_plan, outcome, skipped, kept = run.request, run.plan, run.outcome, run.skipped, run.kept
    recipe, part = request.recipe, request.options.part
    if outcome is None and not _commits_anyway(request, run_plan, skipped):
        return None
    if part is None and not run_plan.kept and not (outcome and outcome.plan.splits):
        raise ShardwrightError(_why_empty(outcome, skipped))
    sources, deleted = outcome.source_summary.sources if outcome else [], None
    if run_plan.deleted:
        sources, deleted = run_plan.deleted.after(sources, run_plan.deleted_rows, request.record)
    draft = replace(
        kept.empty_commit(),
        run=run_id,
        part=part,
        recipe=request.record,
        compression=recipe.output.compression,
        splits=recipe.splits.declared if recipe.splits else [],
        statistics={} if recipe.records_statistics else None,
        restamped=run_plan.restamped,
        skipped=skipped,
        withheld=run_plan.withheld,
        copies=run_plan.copies,
        removal=run_plan.removal,
        deleted=deleted,
    )
    if outcome is None:
        return draft
    found, plan, written = outcome.source_summary, outcome.plan, outcome.written
    if not request.options.dry_run:
        _check_complete(outcome)
    old_names = {feature.name for feature in kept.features}
    return replace(
        draft,
        guesses={key: values[0] for key, values in found.guesses.items()},
        other_guesses={key: values[1:] for key, values in found.guesses.items() if values[1:]},
        leeway=found.leeway,
        meanings={name: for_manifest(meaning) for name, meaning in found.meanings.items()},
        features=found.features,
        label=found.label,
        splits=list(dict.fromkeys([*draft.splits, *found.splits, *plan.splits])),
        class_counts=plan.class_counts,
        groups=outcome.groups.by_split,
        class_totals=plan.class_totals,
        statistics=written.statistics if recipe.records_statistics else None,
        counters=found.counters | plan.counters | ({WHERE_DROPPED: plan.filtered} if plan.filtered else {}),
        shards=written.shards,
        sources=sources,
        added_features=sorted({f.name for f in found.features} - old_names) if old_names else [],
        copies=[*run_plan.copies, *found.copied],
    )


def commits_to_keep(run: Staged, draft: Commit) -> Keep:
    """Make the function that picks the commits to build on, and refuses if a rival run has committed.

    Only another numbered task with the same recipe is no rival.
    """
    request, run_plan = run.request, run.plan
    seen = {commit.version for commit in run.before.commits}
    replaced = {commit.version for commit in run_plan.replaced}

    def keep(current: Snapshot) -> Sequence[Commit]:
        if seen and not current.commits:
            raise ShardwrightError(
                f"{request.folder.root}: the dataset was removed during the run. Run again."
            )
        deletes = current.deleted != run.before.deleted
        for commit in current.commits:
            is_sibling = commit.part != draft.part and not differences(commit, draft.recipe, draft.part)
            if commit.version not in seen and (commit.rolled_back_to or deletes or not is_sibling):
                raise ShardwrightError(
                    f"{request.folder.root}: another run committed version {commit.version} first. Run again."
                )
        kept = [commit for commit in current.commits if commit.version not in replaced]
        if run_plan.removal:  # Other tasks' commits are taken as they are by now.
            amended = [commit for commit in run_plan.kept if commit.part == draft.part]
            kept = sorted([*amended, *(c for c in kept if c.part != draft.part)], key=lambda c: c.version)
        if any(commit.features and draft.features and not _has_same_schema(commit, draft) for commit in kept):
            raise ShardwrightError(
                f"{request.folder.root}: another task has found other types or shapes than this one. "
                "Run this task again, or give the features a `dtype` and a `shape`."
            )
        _refuse_other_meanings(request, draft, kept)
        _refuse_equal_sources(request, draft, [commit for commit in kept if commit.version not in seen])
        if not request.options.replaces_any_file:
            refuse_foreign_files(current, [draft])  # The plan checked too, but maybe hours ago.
        return kept

    return keep


def _refuse_other_meanings(request: Request, draft: Commit, kept: list[Commit]) -> None:
    """Refuse features that mean something else in a task that ran at the same time."""
    for commit in (commit for commit in kept if commit.part != draft.part):
        for name in (commit.meanings.keys() & draft.meanings.keys()) - set(request.recipe.ignore_meaning):
            if cause := conflict(draft.meanings[name], commit.meanings[name], "another task's"):
                raise ShardwrightError(
                    f"{request.folder.root}: '{name}' {cause}. Run this task again: it then names the files."
                )


def _refuse_equal_sources(request: Request, draft: Commit, unseen: list[Commit]) -> None:
    """Refuse a file that equals one which another task has committed since this one looked."""
    splits = request.recipe.splits
    if not unseen or (request.recipe.source.copies == "keep" and not splits):
        return

    def content(source: SourceFile) -> tuple[str, ...]:
        return tuple(content_of(stamp)[1] for stamp in (source.stamp, *source.linked.values()))

    theirs = {content(source): source for commit in unseen for source in commit.sources}
    for source in draft.sources:
        if (other := theirs.get(content(source))) and other.path != source.path:
            raise ShardwrightError(
                f"{source.path} equals {other.path}, which another task has just converted. "
                "Run this task again: it then takes that into account."
            )


def _commits_anyway(request: Request, run_plan: RunPlan, skipped: list[SourceFile]) -> bool:
    """Tell whether a run that converted no file still has something to commit."""
    if run_plan.replaced or run_plan.removal or run_plan.postponed:
        return not run_plan.postponed
    if own := [commit for commit in run_plan.kept if commit.part == request.options.part]:
        # A set-aside file that has gone is no reason for a commit; it drops out at the next one.
        has_other_inputs = own[-1].recipe.get("inputs") != request.record.get("inputs")  # For readers.
        return has_other_inputs or not set(map(bad_state, skipped)) <= set(map(bad_state, own[-1].skipped))
    # A numbered task commits even an empty share, or the dataset would count as incomplete.
    return bool(skipped) or not run_plan.waiting


def _has_same_schema(a: Commit, b: Commit) -> bool:
    """Tell whether `b` has the features of `a`, and beside them only optional ones that the recipe marks."""
    if a.label != b.label or a.features == b.features:
        return a.label == b.label
    old, new = ({replace(feature, optional=False) for feature in commit.features} for commit in (a, b))
    specs = b.recipe.get("features", {})
    return old <= new and all(specs.get(feature.name, {}).get("optional") for feature in new - old)


def _check_complete(outcome: Outcome) -> None:
    """Check that the workers wrote what was planned, whatever the runner did: no shard lost, none twice."""
    samples: Counter[str] = Counter()
    for shard in outcome.written.shards:
        samples[shard.split] += shard.records
    planned = {split: plan.samples for split, plan in outcome.plan.splits.items()}
    if samples != planned:
        raise ShardwrightError(
            f"the workers wrote {dict(samples)} samples, and {planned} were planned. Run again."
        )


def _why_empty(outcome: Outcome | None, skipped: list[SourceFile]) -> str:
    if outcome is None:
        reasons = itemised(f"{file.path}: {file.reason}" for file in skipped)
        return f"no file is left to convert{':' if skipped else '.'}{reasons}"
    dropped = "".join(f", with {count} {name}" for name, count in outcome.plan.counters.items())
    path = outcome.source_summary.sources[0].path
    if outcome.plan.filtered:
        return f"{path}: `where` keeps none of the {outcome.plan.filtered:,} samples{dropped}. Check it."
    return f"{path}: the sources give no samples{dropped}. Check them, and `explode`."
