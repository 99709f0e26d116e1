"""Merges a dataset's small shards, and its manifests, from the shards alone."""

import os
from dataclasses import replace

from beam_jobs.job.rewrite.merge import merge_shards
from beam_jobs.job.upkeep.transaction import transaction_on
from beam_jobs.runners import Runner
from shardwright.errors import UsageError
from shardwright.format.manifest import Commit
from shardwright.format.snapshot import Snapshot
from shardwright.format.statistics import recorded
from transforms.recipe.output import OutputSpec


def compact(
    output: str | os.PathLike[str], runner: Runner, *, shuffle: bool = False
) -> tuple[Snapshot, Snapshot]:
    """Return the dataset before and after. They are the same if there was nothing to merge.

    Each numbered task's part is a commit of its own, since a task must be able to rebuild its part alone.
    """
    with transaction_on(output) as transaction:
        before = transaction.snapshot
        _check_can_merge(before)
        for part in dict.fromkeys(commit.part for commit in before.commits):
            own = Snapshot(before.folder, [commit for commit in before.commits if commit.part == part])
            with transaction.rewriter(part, runner) as rewriter:
                shards = merge_shards(own, rewriter, shuffle)
                if own.commits[1:] or set(shards) != set(own.head.shards):
                    draft = replace(_as_one_commit(own), shards=shards, withheld=before.withheld)
                    transaction.commit(draft, [c for c in transaction.snapshot.commits if c.part != part])
        return before, transaction.snapshot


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
    statistics = {split: found for split in own.splits if (found := recorded(own, split)) is not None}
    return replace(
        own.next_commit(),
        compacted=True,
        guesses=own.guesses,
        other_guesses={key: values[1:] for key, values in own.all_guesses.items() if values[1:]},
        leeway=own.leeway,
        class_counts={s: list(counts.items()) for s in own.splits if (counts := own.class_counts(s))},
        class_totals={split: list(totals.items()) for split, totals in own.class_totals.items()},
        statistics=None if own.head.statistics is None else statistics,
        groups=own.groups,
        counters=own.counters,
        sources=list(own.each_source()),
    )
