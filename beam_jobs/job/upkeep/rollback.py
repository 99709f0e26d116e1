"""Commits a new version that holds what an earlier one held."""

import os
from dataclasses import replace

from beam_jobs.job.plan.deleted_files import digest
from beam_jobs.job.upkeep.history import history
from beam_jobs.job.upkeep.transaction import transaction_on
from shardwright.errors import DamageError, ShardwrightError, listed
from shardwright.format.manifest import Deletion, SourceFile
from shardwright.format.snapshot import Snapshot, read_commit
from shardwright.io import storage


def roll_back(output: str | os.PathLike[str], version: int) -> tuple[Snapshot, Snapshot]:
    """Return the dataset before and after. They are the same if it already holds that version."""
    with transaction_on(output) as transaction:
        before = transaction.snapshot
        target = _reachable(before, version)
        with transaction.staging(target.head.part):
            if version not in (before.head.version, before.head.rolled_back_to):
                _check_retired(target, before)
                deleted = _deleted(before, target)
                withheld = _withheld(before, target, {each.path for each in deleted if not each.positions})
                draft = replace(
                    target.next_commit(), rolled_back_to=version, withheld=withheld, deleted=deleted
                )
                transaction.commit(draft, target.commits)
        return before, transaction.snapshot


def _reachable(current: Snapshot, version: int) -> Snapshot:
    folder, newest = current.folder, current.head.version
    first = next(each for each in history(folder) if each.reachable)
    if not first.version <= version <= newest:
        cause = "does not exist"
        if 0 < version < (current.oldest_version or 0):
            cause = "has expired"
        elif 0 < version < newest:
            cause = f"cannot be reached, since the dataset was {first.action} in version {first.version}"
        reach = (
            f"versions {first.version} to {newest}" if first.version < newest else f"only version {newest}"
        )
        raise ShardwrightError(f"{folder.root}: version {version} {cause}. A rollback reaches {reach}.")
    return Snapshot.ending_in(folder, read_commit(folder, version))


def _check_retired(target: Snapshot, current: Snapshot) -> None:
    folder = current.folder
    sizes = {file.path: file.size for file in storage.list_files(folder.retired_shards, depth=1)}
    needed = {folder.retired(c, s): s.bytes for c in target.commits_not_in(current) for s in c.shards}
    if lost := [path for path, size in needed.items() if sizes.get(path) != size]:
        raise DamageError(
            f"{folder.root}: version {target.head.version} needs shards that are missing or have another "
            f"size: {listed(lost, 5)}. Restore them from a copy, or convert with --rebuild."
        )


def _deleted(current: Snapshot, target: Snapshot) -> list[Deletion]:
    """List the target's deletions, and later ones from sources that it does not have."""
    later = set(current.deleted).difference(target.deleted)
    held = {digest(key) for key in target.source_column("key")} if later else set()
    return [*target.deleted, *(each for each in current.deleted if each in later and each.key not in held)]


def _withheld(current: Snapshot, target: Snapshot, deleted: set[str | None]) -> list[SourceFile]:
    """List the files that stay out: those that already do, and those of the commits that leave.

    The files whose paths have a digest in `deleted` stay out by that, and must not be named.
    """
    leaving = [current.last_seen(s) for commit in current.commits_not_in(target) for s in commit.sources]
    files = {source.path: source for source in (*current.withheld, *leaving)}
    files |= {copy.path: copy for copy in current.copies if copy.copy_of in files}
    for commit in target.commits_not_in(current):
        for source in commit.sources:
            files.pop(target.last_seen(source).path, None)
            files.pop(current.last_seen(source).path, None)
    return [file for path, file in files.items() if not deleted or digest(path) not in deleted]
