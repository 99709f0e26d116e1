"""Removes a dataset's old versions, with every file that only they need."""

import os
from dataclasses import dataclass, replace

from beam_jobs.job.commit.place import expired_files
from beam_jobs.job.upkeep.history import history
from beam_jobs.job.upkeep.transaction import upkeep_of
from shardwright.errors import UsageError
from shardwright.format.snapshot import read_commit, with_carried
from shardwright.io import storage


@dataclass(frozen=True)
class Expired:
    """What `expire` removed, or would remove."""

    version: int  # The dataset's, afterwards.
    dry_run: bool
    oldest_version: int
    versions: int
    samples: int  # The records in shards that only those versions held.
    bytes: int


def expire(output: str | os.PathLike[str], keep: int, dry_run: bool) -> Expired:
    """Keep the newest versions. Those that only record an expiry do not count."""
    if keep < 1:
        raise UsageError("--keep must be at least 1.")
    with upkeep_of(output) as upkeep:
        before, folder = upkeep.snapshot, upkeep.snapshot.folder
        versions = [each.version for each in history(folder) if each.action != "expired"]
        old, oldest = versions[:-keep], versions[-keep:][0]
        files = expired_files(folder, oldest) if old else {}
        retired = {
            folder.retired(commit, shard): shard.records
            for version in (folder.versions() if folder.retired_paths() & files.keys() else ())
            for commit in with_carried([read_commit(folder, version)])
            for shard in commit.shards
        }
        # What stopped runs have left may hold deleted samples, and their logs may name them.
        leftovers = {folder.staging(task).path: task for task in folder.staged_tasks()} | {folder.logs: None}
        size = sum(files.values()) + sum(file.size for path in leftovers for file in storage.list_files(path))
        for path, task in () if dry_run else leftovers.items():
            with upkeep.lock_of(task):
                storage.remove_tree(path)
        if old and not dry_run:
            head = before.head
            with upkeep.staging(head.part):
                draft = replace(before.empty_commit(), skipped=head.skipped, copies=head.copies)
                upkeep.commit(replace(draft, oldest_version=oldest), before.commits)
        samples = sum(retired.get(path, 0) for path in files)
        return Expired(upkeep.snapshot.head.version, dry_run, oldest, len(old), samples, size)
