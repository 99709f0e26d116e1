"""Committing a version, and moving its shards from staging into place.

The manifest is the commit. It is written once every shard is whole and synced in staging, where readers
find them until they are moved. All that follows the manifest can be repeated by whichever run comes next.
"""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from typing import Any

from beam_jobs import locks
from shardwright import storage
from shardwright.errors import ShardwrightError, listed
from shardwright.exports import sidecar_names, write_exports
from shardwright.folder import Folder, Staging
from shardwright.manifest import Commit, to_json
from shardwright.snapshot import Snapshot, read_commit

_REMOTE_MOVES_AT_ONCE = 16

# From the dataset as it is at the moment of the commit, the commits that the new version keeps.
Keep = Callable[[Snapshot], Sequence[Commit]]


def publish(folder: Folder, draft: Commit, keep: Keep = lambda _: ()) -> Snapshot:
    """Commit staged shards as the next version. Sets the draft's version, builds_on, time and writer."""
    staging = _staging_of(folder, draft)
    # Numbered tasks commit one after the other, each on top of what the last one left.
    with locks.hold(folder, "commit", wait=True):
        current = _finish_last_commit(folder)
        kept = list(keep(current)) if current else []
        _refuse_clashes(draft, kept)
        commit = replace(
            draft,
            version=current.head.version + 1 if current else 1,
            builds_on=_as_runs(earlier.version for earlier in kept),
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            writer=f"shardwright {installed_version('shardwright')}",
        )
        storage.write_bytes(_unplaced_mark(staging, commit), b"")
        for directory in (staging.path, folder.bookkeeping, storage.parent(folder.bookkeeping)):
            storage.sync_folder(directory)
        try:
            storage.write_bytes(
                folder.manifest(commit.version),
                to_json(commit, Commit),
                exclusive=True,
                temporary_folder=staging.path,
            )
        except FileExistsError:
            raise ShardwrightError(
                f"{folder.root}: another run committed version {commit.version} first. Run again."
            ) from None
        snapshot = Snapshot(folder, [*kept, commit])
        _place(snapshot, current)
    storage.remove_tree(staging.path)
    return snapshot


def recover(folder: Folder) -> Snapshot | None:
    """The newest version, if any, with what a stopped run left undone after its commit now done."""
    if not folder.versions():
        return None
    with locks.hold(folder, "commit", wait=True):
        return _finish_last_commit(folder)


def _finish_last_commit(folder: Folder) -> Snapshot | None:
    if not folder.versions():
        return None
    snapshot = Snapshot.load(folder)
    head = snapshot.head
    if storage.exists(_unplaced_mark(_staging_of(folder, head), head)):
        before = None
        if head.version > 1:
            last = read_commit(folder, head.version - 1)
            before = Snapshot(folder, [*(read_commit(folder, kept) for kept in last.kept_versions), last])
        _place(snapshot, before)
    return snapshot


def _place(snapshot: Snapshot, before: Snapshot | None) -> None:
    folder, head = snapshot.folder, snapshot.head
    staging = _staging_of(folder, head)
    storage.sync_folder(folder.bookkeeping)
    replaced = (
        [commit for commit in before.commits if commit.version not in head.kept_versions] if before else []
    )
    if replaced:
        obsolete = sorted(_files_of(folder, replaced) - _files_of(folder, snapshot.commits))
        _for_each(folder, storage.remove, obsolete)
        for directory in {storage.parent(path) for path in obsolete}:
            storage.remove_empty_folders(directory, up_to=folder.root)
    moves = {staging.shard(shard.id): folder.shard(shard) for shard in head.shards}
    moves |= {staging.index(shard.id): folder.index(shard) for shard in head.shards if shard.index is None}
    waiting = set(storage.list_names(staging.path))
    unmoved = [source for source in moves if posixpath.basename(source) in waiting]
    _for_each(folder, lambda source: storage.move(source, moves[source]), unmoved)
    write_exports(snapshot, temporary_folder=staging.path)
    for directory in sorted({storage.parent(target) for target in moves.values()}):
        storage.sync_folder(directory)
    storage.remove(_unplaced_mark(staging, head))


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
    if clashes := [source.path for source in draft.sources if source.key in keys]:
        raise ShardwrightError(f"another run has added {listed(clashes, 5)} in the meantime. Run again.")


def _staging_of(folder: Folder, commit: Commit) -> Staging:
    return folder.staging(commit.part.task if commit.part else None)


def _unplaced_mark(staging: Staging, commit: Commit) -> str:
    """Exists from just before a commit until its files are in place."""
    return storage.join(staging.path, f"{commit.run}.unplaced")


def _as_runs(versions: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for version in versions:
        if runs and runs[-1][1] == version - 1:
            runs[-1] = (runs[-1][0], version)
        else:
            runs.append((version, version))
    return runs


def _for_each(folder: Folder, action: Callable[[Any], None], items: Sequence[Any]) -> None:
    if not storage.is_remote(folder.root):
        for item in items:
            action(item)
        return
    with ThreadPoolExecutor(_REMOTE_MOVES_AT_ONCE) as pool:
        list(pool.map(action, items))
