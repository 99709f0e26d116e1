"""Commits a version, and moves its shards from staging into place.

The manifest is the commit. It is written once every shard is whole and synced in staging, where readers
find them until they are moved. All that follows the manifest can be repeated by whichever run comes next.
"""

import contextlib
import errno
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version

from beam_jobs.job import locks
from shardwright.errors import DamageError, ShardwrightError, listed
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import Commit, dump_commit
from shardwright.format.sidecars import sidecar_names, write_sidecars
from shardwright.format.snapshot import Snapshot, read_commit
from shardwright.io import storage

# From the dataset as it is at the moment of the commit, the commits that the new version keeps.
Keep = Callable[[Snapshot], Sequence[Commit]]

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


def publish(
    folder: Folder, draft: Commit, keep: Keep = lambda _: (), last_seen: Snapshot | None = None
) -> Snapshot:
    """Commit staged shards as the next version. Sets the draft's version, builds_on, time and writer.

    `last_seen` saves reading every manifest again, if it is still the newest version.
    """
    staging = folder.staging_of(draft)
    # Numbered tasks commit one after the other, each on top of what the last one left.
    with locks.hold(folder, "commit", wait=True) as check_lock:
        try:
            current = _finish_last_commit(folder, last_seen)
        except UnfinishedCommitError as error:
            current = error.snapshot
            if current.head in keep(current):
                raise
        kept = list(keep(current or Snapshot(folder, [])))
        _refuse_clashes(draft, kept)
        _check_staged(staging, draft)
        commit = replace(
            draft,
            version=current.head.version + 1 if current else 1,
            builds_on=_as_ranges(old.version for old in kept),
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            writer=f"shardwright {installed_version('shardwright')}",
        )
        storage.write_bytes(staging.unplaced_mark(commit.run), b"")
        _sync_names(folder, [staging.unplaced_mark(commit.run)])
        check_lock()
        _write_manifest(folder, commit)
        snapshot = Snapshot(folder, [*kept, commit])
        _place(snapshot, current)
    storage.remove_tree(staging.path)
    return snapshot


def recover(folder: Folder) -> Snapshot | None:
    """Finish what a stopped run left undone after its commit, and return the newest version, if any."""
    if not folder.versions():
        return None
    with locks.hold(folder, "commit", wait=True):
        return _finish_last_commit(folder)


def _write_manifest(folder: Folder, commit: Commit) -> None:
    try:
        storage.write_bytes(
            folder.manifest(commit.version),
            dump_commit(commit),
            exclusive=True,
            temporary_folder=folder.staging_of(commit).path,
        )
    except OSError as error:
        with contextlib.suppress(DamageError, OSError):
            if read_commit(folder, commit.version).run == commit.run:
                return  # The write went through, and only its reply was lost.
        if not isinstance(error, FileExistsError):
            raise
        raise ShardwrightError(
            f"{folder.root}: another run committed version {commit.version} first. Run again."
        ) from None


def _finish_last_commit(folder: Folder, last_seen: Snapshot | None = None) -> Snapshot | None:
    if not (versions := folder.versions()):
        return None
    head = read_commit(folder, versions[-1])
    snapshot = last_seen if last_seen and last_seen.head.run == head.run else Snapshot.ending_in(folder, head)
    if snapshot.is_unfinished():
        previous = read_commit(folder, head.version - 1) if head.version > 1 else None
        _place(snapshot, Snapshot.ending_in(folder, previous) if previous else None)
    return snapshot


def _place(snapshot: Snapshot, before: Snapshot | None) -> None:
    try:
        _move_files(snapshot, before)
    except OSError as error:
        if error.errno in _BAD_NAME:
            raise UnfinishedCommitError(snapshot, error) from error
        raise


def _move_files(snapshot: Snapshot, before: Snapshot | None) -> None:
    folder, head = snapshot.folder, snapshot.head
    staging = folder.staging_of(head)
    storage.sync_folder(folder.bookkeeping)  # No old shard may go before the manifest is safe.
    if before:
        _remove_replaced(snapshot, before)
    moves = {staging.shard(shard.id): folder.shard(shard) for shard in head.shards}
    moves |= {staging.index(shard.id): folder.index(shard) for shard in head.shards if shard.index is None}
    waiting = set(storage.list_names(staging.path))
    unmoved = [source for source in moves if posixpath.basename(source) in waiting]
    storage.map_requests(folder.root, lambda source: storage.move(source, moves[source]), unmoved)
    write_sidecars(snapshot, temporary_folder=staging.path)
    _sync_names(folder, _files_of(folder, [head]))
    storage.remove(staging.unplaced_mark(head.run))


def _remove_replaced(snapshot: Snapshot, before: Snapshot) -> None:
    folder, kept = snapshot.folder, set(snapshot.head.kept_versions)
    if replaced := [commit for commit in before.commits if commit.version not in kept]:
        obsolete = sorted(_files_of(folder, replaced) - _files_of(folder, snapshot.commits))
        storage.map_requests(folder.root, _remove_if_placed, obsolete)
        for directory in {storage.parent(path) for path in obsolete}:
            storage.remove_empty_folders(directory, up_to=folder.root)


def _remove_if_placed(path: str) -> None:
    try:
        storage.remove(path)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise


def _sync_names(folder: Folder, files: Iterable[str]) -> None:
    """Sync each folder on the way to these files, from the one that holds the dataset."""
    top = storage.parent(folder.root)
    directories = {top}
    for path in files:
        while (path := storage.parent(path)) not in directories:
            directories.add(path)
    for directory in sorted(directories, reverse=True):
        if storage.is_remote(directory) or storage.is_folder(directory):
            storage.sync_folder(directory)


def _check_staged(staging: Staging, draft: Commit) -> None:
    sizes = {file.path: file.size for file in storage.list_files(staging.path, depth=1)}
    for shard in draft.shards:
        has_index = shard.index is not None or staging.index(shard.id) in sizes
        if sizes.get(staging.shard(shard.id)) != shard.bytes or not has_index:
            raise ShardwrightError(
                f"{staging.path}: the shard {shard.name} was removed or changed before its commit. Run again."
            )


def _files_of(folder: Folder, commits: Iterable[Commit]) -> set[str]:
    files: set[str] = set()
    for commit in commits:
        files.update(folder.shard(shard) for shard in commit.shards)
        files.update(folder.index(shard) for shard in commit.shards if shard.index is None)
        files.update(storage.join(folder.root, name) for name in sidecar_names(commit))
    return files


def _refuse_clashes(draft: Commit, kept: Sequence[Commit]) -> None:
    names = {shard.name for commit in kept for shard in commit.shards}
    if clashes := [shard.name for shard in draft.shards if shard.name in names]:
        raise ShardwrightError(
            f"the dataset already has shards named {listed(clashes, 5)}. "
            "Use a template in `output.names` that keeps them apart."
        )
    keys = {source.key for commit in kept for source in commit.sources}
    paths = {source.path for commit in kept for source in commit.sources if draft.part != commit.part}
    if clashes := [source.path for source in draft.sources if source.key in keys or source.path in paths]:
        raise ShardwrightError(f"another run has added {listed(clashes, 5)} in the meantime. Run again.")


def _as_ranges(versions: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for version in versions:
        if ranges and ranges[-1][1] == version - 1:
            ranges[-1] = (ranges[-1][0], version)
        else:
            ranges.append((version, version))
    return ranges
