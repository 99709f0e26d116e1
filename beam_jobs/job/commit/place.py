"""Puts the files of a committed version in place. Every step can be repeated after a crash.

Shards *arrive* from staging or, in a rollback, from `retired/`. Those that *leave* are retired if the commit
can be undone, and else removed. The `.unplaced` mark in staging goes last.
"""

import errno
import posixpath
from collections.abc import Iterable, Sequence
from functools import partial

from shardwright.errors import ShardwrightError
from shardwright.format.folder import Folder
from shardwright.format.manifest import Commit
from shardwright.format.sidecars import sidecar_names, write_sidecars
from shardwright.format.snapshot import Snapshot, read_commit, with_carried
from shardwright.io import storage

# A name that the file system refuses, or that something else has taken. Trying again does not help.
_BAD_NAME = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EINVAL, errno.EILSEQ)


class UnfinishedCommitError(ShardwrightError):
    """The newest version can be read, but its files cannot be given their names."""

    def __init__(self, snapshot: Snapshot, cause: OSError) -> None:
        super().__init__(
            f"{snapshot.folder.root}: version {snapshot.head.version} is committed, but "
            f"{cause.filename2 or cause.filename} cannot be put in place: {cause.strerror}. "
            "Clear the way and run again, or convert with --rebuild and other output.names."
        )
        self.snapshot = snapshot


def place(snapshot: Snapshot, before: Snapshot) -> None:
    """Turn the files of the version `before` into those of `snapshot`, which follows it."""
    folder, head = snapshot.folder, snapshot.head
    staging = folder.staging_of(head)
    leaving, arriving = before.commits_not_in(snapshot), snapshot.commits_not_in(before)
    try:
        storage.sync_folder(folder.bookkeeping)  # No old shard may go before the manifest is safe.
        moves = _moves_left(folder, head, arriving)
        if head.can_be_undone:
            _retire(folder, leaving, _shard_paths(folder, arriving) - set(moves.values()))
        if leaving:
            _remove_replaced(snapshot, leaving)
        storage.map_requests(folder.root, lambda source: storage.move(source, moves[source]), moves)
        write_sidecars(snapshot, arriving, temporary_folder=staging.path)
    except OSError as error:
        if error.errno in _BAD_NAME:
            raise UnfinishedCommitError(snapshot, error) from error
        raise
    _remove_unused_lists(snapshot, frees_all=bool(leaving) and not head.can_be_undone)
    if head.oldest_version and head.oldest_version != before.oldest_version:
        storage.map_requests(folder.root, storage.remove, expired_files(folder, head.oldest_version))
    for directory in (folder.retired_shards, folder.indexes, folder.source_lists):
        storage.remove_empty_folders(directory, up_to=folder.bookkeeping)
    sync_names(folder, _named_files(folder, arriving) | _index_files(folder, arriving))
    storage.remove(staging.unplaced_mark(head.run))


def sync_names(folder: Folder, files: Iterable[str]) -> None:
    """Sync each folder on the way to these files, from the one that holds the dataset."""
    top = storage.parent(folder.root)
    directories = {top}
    for path in files:
        while (path := storage.parent(path)) not in directories:
            directories.add(path)
    for directory in sorted(directories, reverse=True):
        if storage.is_remote(directory) or storage.is_folder(directory):
            storage.sync_folder(directory)


def file_names(commits: Iterable[Commit]) -> set[str]:
    """Return the paths, below the dataset's folder, of these commits' shards and sidecars."""
    return {name for c in commits for name in (*(shard.name for shard in c.shards), *sidecar_names(c))}


def expired_files(folder: Folder, oldest_version: int) -> dict[str, int]:
    """Return the size of each file in the bookkeeping that only versions before this one need."""
    versions, read = folder.versions(), partial(read_commit, folder)
    manifests = storage.map_requests(folder.root, read, [v for v in versions if v >= oldest_version])
    earlier = {v for commit in manifests for v in commit.kept_versions if v < oldest_version}
    manifests += storage.map_requests(folder.root, read, earlier)
    commits = with_carried(manifests)
    needed = {
        *_index_files(folder, commits),
        *(folder.retired(commit, shard) for commit in commits for shard in commit.shards),
        *(folder.source_list(file.name) for commit in commits for file in commit.lists.values()),
    }
    old = {folder.manifest(v) for v in versions if v < oldest_version and v not in earlier}
    folders = {folder.retired_shards, folder.indexes, folder.source_lists}
    return {
        file.path: file.size
        for file in storage.list_files(folder.bookkeeping, depth=2)
        if file.path in old or (storage.parent(file.path) in folders and file.path not in needed)
    }


def _retire(folder: Folder, leaving: Sequence[Commit], arrived: set[str]) -> None:
    """Move shards that leave to where a rollback can find them. The `arrived` paths hold others by now."""
    retired = folder.retired_paths()
    targets = {
        s.name: folder.retired(c, s) for c in leaving for s in c.shards if folder.shard(s) not in arrived
    }

    def retire(name: str) -> None:
        path = storage.join(folder.root, name)
        # Once the retired copy exists, the name may already hold a returning shard, in mid-move.
        storage.remove(path) if targets[name] in retired else storage.move(path, targets[name])

    storage.map_requests(folder.root, retire, sorted(folder.sizes(targets.keys())))
    sync_names(folder, targets.values())


def _remove_replaced(snapshot: Snapshot, replaced: Sequence[Commit]) -> None:
    folder = snapshot.folder
    obsolete = _named_files(folder, replaced) - _named_files(folder, snapshot.commits)
    if not snapshot.head.can_be_undone:  # No rollback reaches past this version, so nothing is kept.
        indexes = {file.path for file in storage.list_files(folder.indexes, depth=1)}
        obsolete |= folder.retired_paths() | (indexes - _index_files(folder, snapshot.commits))
    storage.map_requests(folder.root, _remove_if_placed, sorted(obsolete))
    for directory in {storage.parent(path) for path in obsolete}:
        storage.remove_empty_folders(directory, up_to=folder.root)


def _moves_left(folder: Folder, head: Commit, arriving: Sequence[Commit]) -> dict[str, str]:
    """Map each arriving file that still waits, in staging or among the retired shards, to its place."""
    staging, shards = folder.staging_of(head), [shard for commit in arriving for shard in commit.shards]
    if head.rolled_back_to is not None:
        moves = {folder.retired(c, shard): folder.shard(shard) for c in arriving for shard in c.shards}
        waiting = folder.retired_paths()
    else:
        moves = {staging.shard(shard.id): folder.shard(shard) for shard in shards}
        moves |= {staging.index(shard.id): folder.index(shard) for shard in shards if shard.index is None}
        waiting = {storage.join(staging.path, name) for name in storage.list_names(staging.path)}
    return {source: target for source, target in moves.items() if source in waiting}


def _remove_unused_lists(snapshot: Snapshot, *, frees_all: bool) -> None:
    """Remove the lists of a run that died before it took this version, and of replaced commits."""
    folder, own = snapshot.folder, f"{snapshot.head.version:06d}-"
    used = {file.name for commit in snapshot.commits for file in commit.lists.values()}
    for name in storage.list_names(folder.source_lists):
        if name not in used and (frees_all or name.startswith(own)):
            storage.remove(folder.source_list(name))


def _remove_if_placed(path: str) -> None:
    try:
        storage.remove(path)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise


def _named_files(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    return {posixpath.join(folder.root, name) for name in file_names(commits)}


def _shard_paths(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    return {folder.shard(shard) for commit in commits for shard in commit.shards}


def _index_files(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    return {folder.index(shard) for commit in commits for shard in commit.shards if shard.index is None}
