"""Merges a dataset's small shards, and its manifests, from the shards alone."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

from beam_jobs.job.rewrite.copier import Copier
from beam_jobs.job.rewrite.merge import merge_shards
from beam_jobs.job.upkeep.transaction import upkeep_of
from beam_jobs.runners import Runner
from shardwright.errors import UsageError
from shardwright.format.manifest import Commit, FeatureStatistics
from shardwright.format.snapshot import Snapshot
from shardwright.format.statistics import recorded
from transforms.recipe.output import OutputSpec


def compact(
    output: str | os.PathLike[str], runner: Runner, *, shuffle: bool = False
) -> tuple[Snapshot, Snapshot]:
    """Return the dataset before and after. They are the same if there was nothing to merge.

    Each numbered task's part is a commit of its own, since a task must be able to rebuild its part alone.
    """
    with upkeep_of(output) as upkeep:
        before = upkeep.snapshot
        _check_can_merge(before)
        for part in dict.fromkeys(commit.part for commit in before.commits):
            own = Snapshot(before.folder, [commit for commit in before.commits if commit.part == part])
            with upkeep.workers(part, runner) as (staging, workers):
                copier = Copier.of(before, staging, runner.parallelism if runner.is_local else 1)
                shards = merge_shards(own, copier, workers, shuffle)
                if own.commits[1:] or set(shards) != set(own.head.shards):
                    draft = replace(
                        _as_one_commit(own),
                        shards=shards,
                        withheld=before.withheld,
                        deleted=before.deleted or None,
                        oldest_version=before.oldest_version,
                    )
                    upkeep.commit(draft, [c for c in upkeep.snapshot.commits if c.part != part])
        return before, upkeep.snapshot


def _check_can_merge(dataset: Snapshot) -> None:
    spec = OutputSpec.model_validate(dataset.head.recipe.get("output", {}))
    if spec.names_files:
        cause = "output.names names each shard after its source file"
    elif dataset.label and dataset.label.scope == "shard":
        cause = "its weights are counted within each shard"
    else:
        return
    raise UsageError(
        f"{dataset.folder.root}: its shards cannot be merged, since {cause}. "
        "For larger shards, change that in the recipe and convert with --rebuild."
    )


def _as_one_commit(own: Snapshot) -> Commit:
    """Add up all that the commits hold, except their shards."""
    commits = own.commits
    counters: Counter[str] = Counter()
    for commit in commits:
        counters.update(commit.counters)
    return replace(
        own.empty_commit(),
        compacted=True,
        guesses=own.guesses,
        other_guesses=_other_guesses(own),
        leeway=own.leeway,
        class_counts={s: list(counts.items()) for s in own.splits if (counts := own.class_counts(s))},
        statistics=None if own.head.statistics is None else _statistics(own),
        groups=own.groups,
        class_totals={split: list(totals.items()) for split, totals in own.class_totals.items()},
        counters=dict(counters),
        sources=[own.last_seen(source) for commit in commits for source in commit.sources],
        skipped=own.head.skipped,
        copies=own.head.copies,
    )


def _other_guesses(own: Snapshot) -> dict[str, list[Any]]:
    found = {key: [value] for key, value in own.guesses.items()}
    for commit in own.commits:
        for key, first in commit.guesses.items():
            found[key] += [v for v in (first, *commit.other_guesses.get(key, ())) if v not in found[key]]
    return {key: values[1:] for key, values in found.items() if values[1:]}


def _statistics(own: Snapshot) -> dict[str, dict[str, FeatureStatistics]]:
    return {split: found for split in own.splits if (found := recorded(own, split)) is not None}
