"""Puts the files of a committed version in place. Every step can be repeated after a crash."""

import errno
import posixpath
from collections.abc import Iterable, Sequence

from shardwright.errors import ShardwrightError
from shardwright.format.folder import Folder
from shardwright.format.manifest import Commit
from shardwright.format.sidecars import sidecar_names, write_sidecars
from shardwright.format.snapshot import Snapshot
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
        if head.rolled_back_to is not None:
            _retire(folder, leaving, arriving)
        if leaving:
            _remove_replaced(snapshot, leaving)
        _move_in(folder, head, arriving)
        write_sidecars(snapshot, arriving, temporary_folder=staging.path)
    except OSError as error:
        if error.errno in _BAD_NAME:
            raise UnfinishedCommitError(snapshot, error) from error
        raise
    _remove_unused_lists(snapshot, frees_all=bool(leaving) and head.rolled_back_to is None)
    sync_names(folder, _named_files(folder, arriving) | _index_files(folder, [head]))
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


def _retire(folder: Folder, leaving: Sequence[Commit], returning: Sequence[Commit]) -> None:
    """Move the shards that a rollback takes out to where another rollback can find them."""
    retired = folder.retired_paths()
    returned = {s.name for c in returning for s in c.shards if folder.retired(c, s) not in retired}
    targets = {s.name: folder.retired(c, s) for c in leaving for s in c.shards if s.name not in returned}

    def retire(name: str) -> None:
        path = storage.join(folder.root, name)
        # Once the retired copy exists, the name may already hold a returning shard, in mid-move.
        storage.remove(path) if targets[name] in retired else storage.move(path, targets[name])

    storage.map_requests(folder.root, retire, sorted(folder.sizes(targets.keys())))
    sync_names(folder, targets.values())


def _remove_replaced(snapshot: Snapshot, replaced: Sequence[Commit]) -> None:
    folder = snapshot.folder
    obsolete = _named_files(folder, replaced) - _named_files(folder, snapshot.commits)
    if snapshot.head.rolled_back_to is None:  # No rollback reaches past this version, so nothing is kept.
        indexes = {file.path for file in storage.list_files(folder.indexes, depth=1)}
        obsolete |= folder.retired_paths() | (indexes - _index_files(folder, snapshot.commits))
    storage.map_requests(folder.root, _remove_if_placed, sorted(obsolete))
    for directory in {storage.parent(path) for path in obsolete}:
        storage.remove_empty_folders(directory, up_to=folder.root)


def _move_in(folder: Folder, head: Commit, arriving: Sequence[Commit]) -> None:
    staging = folder.staging_of(head)
    moves = {staging.shard(shard.id): folder.shard(shard) for shard in head.shards}
    moves |= {staging.index(shard.id): folder.index(shard) for shard in head.shards if shard.index is None}
    waiting = {storage.join(staging.path, name) for name in storage.list_names(staging.path)}
    if head.rolled_back_to is not None:
        moves |= {folder.retired(c, shard): folder.shard(shard) for c in arriving for shard in c.shards}
        waiting |= folder.retired_paths()
    unmoved = [source for source in moves if source in waiting]
    storage.map_requests(folder.root, lambda source: storage.move(source, moves[source]), unmoved)
    for directory in (folder.retired_shards, folder.indexes):
        storage.remove_empty_folders(directory, up_to=folder.bookkeeping)


def _remove_unused_lists(snapshot: Snapshot, *, frees_all: bool) -> None:
    """Remove the lists of a run that died before it took this version, and of replaced commits."""
    folder, own = snapshot.folder, f"{snapshot.head.version:06d}-"
    used = {file.name for commit in snapshot.commits for file in commit.lists.values()}
    for name in storage.list_names(folder.source_lists):
        if name not in used and (frees_all or name.startswith(own)):
            storage.remove(folder.source_list(name))
    storage.remove_empty_folders(folder.source_lists, up_to=folder.bookkeeping)


def _remove_if_placed(path: str) -> None:
    try:
        storage.remove(path)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise


def _named_files(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    return {posixpath.join(folder.root, name) for name in file_names(commits)}


def _index_files(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    return {folder.index(shard) for commit in commits for shard in commit.shards if shard.index is None}
