"""Commits a version without some samples."""

import logging
import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain, starmap

from beam_jobs.job.label_text import about_renumbering
from beam_jobs.job.plan.deleted_files import deletions_of
from beam_jobs.job.rewrite.removal import Remainder, check_totals, close_gaps, remove_samples
from beam_jobs.job.upkeep.transaction import transaction_on
from beam_jobs.runners import Runner
from shardwright.errors import ShardwrightError, UsageError, listed
from shardwright.format.manifest import Commit, SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.core.files import file_and_group
from transforms.expressions import Program, ValueType, bind, parse


@dataclass(frozen=True)
class Deleted:
    """What `delete` took out, or would take out."""

    version: int  # The dataset's, afterwards.
    dry_run: bool
    samples: int
    bytes: int
    files: int  # Sources of which nothing is left.
    shards: int  # That are rewritten or removed.
    samples_left: int


def delete(
    output: str | os.PathLike[str], where: str | None, patterns: Sequence[str], runner: Runner, dry_run: bool
) -> Deleted:
    """Delete the samples for which `where` is true, or else those of the sources that match a pattern."""
    with (
        transaction_on(output) as transaction,
        transaction.rewriter(transaction.snapshot.head.part, runner, dry_run) as rewriter,
    ):
        before, matches = transaction.snapshot, _matcher(patterns)
        keys = {source.key for source in before.each_source() if matches(source)} if patterns else set()
        left = remove_samples(before, rewriter, keys, _condition(where, before) if where else None)
        # Files that were never converted have names too, and would be converted later.
        paths = {source.path for source in left.whole}
        unconverted = chain(before.skipped, before.copies, before.withheld)
        others = [file for file in unconverted if matches(file) or file.copy_of in paths]
        _check(before, left, others, f"--where {where}" if where else f"--source {listed(patterns)}")
        if not dry_run:
            *kept, draft = close_gaps(_commits_after(before, left, others), before, rewriter)
            transaction.commit(draft, kept)
    version, remaining = transaction.snapshot.head.version, before.samples - left.samples
    return Deleted(version, dry_run, left.samples, left.bytes, len(left.whole), left.shards, remaining)


def _matcher(patterns: Sequence[str]) -> Callable[[SourceFile], bool]:
    """Match a name in a source's key or, for a pattern with a slash, its key, its path or a folder of it."""
    names = [pattern for pattern in patterns if "/" not in pattern]
    places = [form for p in patterns if "/" in p for form in (p.rstrip("/"), storage.absolute(p))]

    def fits(text: str, pattern: str) -> bool:
        return text == pattern or fnmatchcase(text, pattern)

    def matches(source: SourceFile) -> bool:
        (key, group), path = file_and_group(source.key), file_and_group(source.path)[0]
        steps = [*key.split("/"), posixpath.basename(path), *(group or "").split("/"), source.key]
        return any(fits(step, name) for name in names for step in steps if step) or any(
            fits(text, place) or fnmatchcase(text, f"{place}/*")
            for place in places
            for text in (key, path, source.key, source.path)
        )

    return matches


def _condition(text: str, dataset: Snapshot) -> Program:
    fields = {f.name: ValueType(f.dtype, f.shape, f.optional) for f in dataset.features}
    return bind({}, fields, where=parse(text))


def _check(before: Snapshot, left: Remainder, others: list[SourceFile], choice: str) -> None:
    root, after = before.folder.root, Snapshot(before.folder, left.commits)
    if not (left.samples or left.whole or others):
        example = next(before.each_source(), None)
        hint = f" Sources have names such as {example.key}." if example and "--source" in choice else ""
        raise ShardwrightError(f"{root}: {choice} matches nothing, so nothing was deleted.{hint}")
    if left.samples == before.samples:
        raise ShardwrightError(
            f"{root}: {choice} matches all {left.samples:,} samples, so nothing was deleted. "
            "To be rid of the dataset, remove its folder."
        )
    check_totals(after)
    if (label := before.label) and label.stored_as and label.scheme != "custom":
        changes = not after.class_weights().items() <= before.class_weights().items()
        if left.cuts_shards if label.scope == "shard" else changes:
            raise UsageError(
                f"{root}: the weights that its records store as '{label.stored_as}' would be wrong, "
                "so nothing was deleted. Rebuild it without weights.feature, since the reader attaches "
                "weights, or take the samples out of the sources and convert with --rebuild --drop-gone."
            )
    for warning in about_renumbering(before, after):
        logging.getLogger("shardwright").warning("%s", warning)


def _commits_after(before: Snapshot, left: Remainder, others: list[SourceFile]) -> list[Commit]:
    """List the commits that stay, in which no deleted file is named, and last the draft."""
    paths = {file.path for file in (*left.whole, *others)}

    def without_deleted(files: Sequence[SourceFile]) -> list[SourceFile]:
        return [file for file in files if file.path not in paths]

    kept = [
        replace(c, skipped=without_deleted(c.skipped), copies=without_deleted(c.copies)) for c in left.commits
    ]
    deletions = chain(*map(deletions_of, [*left.whole, *others]), *starmap(deletions_of, left.parts))
    draft = replace(
        Snapshot(before.folder, kept).next_commit(),
        removal=left.removal,
        deleted=[*before.deleted, *deletions],
        withheld=without_deleted(before.withheld),
    )
    return [*kept, draft]
