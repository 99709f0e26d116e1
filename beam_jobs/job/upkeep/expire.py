"""Removes a dataset's old versions, with every file that only they need."""

import logging
import os
from dataclasses import dataclass, replace

from beam_jobs.job.commit.place import expired_files
from beam_jobs.job.upkeep.history import history
from beam_jobs.job.upkeep.transaction import transaction_on
from shardwright.errors import UsageError, listed
from shardwright.format.folder import Folder
from shardwright.format.sidecars import all_sidecar_names
from shardwright.format.snapshot import Snapshot, read_commit, with_carried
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
    other_files: list[str]  # After a `delete`: files in the folder that are not the dataset's to erase.


def expire(output: str | os.PathLike[str], keep: int, dry_run: bool) -> Expired:
    """Keep the newest versions. Those that only record an expiry do not count."""
    if keep < 1:
        raise UsageError("--keep must be at least 1.")
    with transaction_on(output) as transaction:
        before, folder = transaction.snapshot, transaction.snapshot.folder
        versions = [each.version for each in history(folder) if each.action != "expired"]
        old, oldest = versions[:-keep], versions[-keep:][0]
        files = expired_files(folder, oldest) if old else {}
        samples = _samples_in(folder, set(files))
        # Logs and the work of stopped runs may hold deleted samples. Tonight's log is still wanted.
        since = storage.stat(folder.manifest(oldest)).mtime_ns
        logs = [file for file in storage.list_files(folder.logs) if file.mtime_ns <= since]
        tasks = folder.staged_tasks() if old or before.deleted else []
        staged = [file for task in tasks for file in storage.list_files(folder.staging(task).path)]
        size = sum(files.values()) + sum(file.size for file in (*logs, *staged))
        if not dry_run:
            storage.map_requests(folder.root, storage.remove, [file.path for file in logs])
            storage.remove_empty_folders(folder.logs, up_to=folder.bookkeeping)
            for task in tasks:
                with transaction.lock_of(task):
                    storage.remove_tree(folder.staging(task).path)
        if old and not dry_run:
            with transaction.staging(before.head.part):
                transaction.commit(replace(before.next_commit(), oldest_version=oldest), before.commits)
        if others := _other_files(before) if before.deleted else []:
            logging.getLogger("shardwright").warning(
                "these files are not the dataset's, so they stay: %s. If one shows deleted samples, "
                "as a report may, remove it.",
                listed(others, 10),
            )
        return Expired(transaction.snapshot.head.version, dry_run, oldest, len(old), samples, size, others)


def _samples_in(folder: Folder, paths: set[str]) -> int:
    """Count the records in the retired shards among these files."""
    versions = folder.versions() if folder.retired_paths() & paths else ()
    records = {
        folder.retired(commit, shard): shard.records
        for commit in with_carried(read_commit(folder, version) for version in versions)
        for shard in commit.shards
    }
    return sum(records.get(path, 0) for path in paths)


def _other_files(dataset: Snapshot) -> list[str]:
    folder = dataset.folder
    names = [
        *(shard.name for commit in dataset.commits for shard in commit.shards),
        *all_sidecar_names(dataset),
    ]
    found = {file.path for file in storage.list_files(folder.root)}
    found -= {storage.join(folder.root, name) for name in names}
    return sorted(path for path in found if not storage.is_within(path, folder.bookkeeping))
