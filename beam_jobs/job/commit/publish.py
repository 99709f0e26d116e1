"""Commits a version.

The manifest is the commit. It is written once every shard is whole and synced in staging, where readers
find them until they are moved. All that follows the manifest can be repeated by whichever run comes next.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version

from beam_jobs.job.commit import locks
from beam_jobs.job.commit.place import UnfinishedCommitError, file_names, place, sync_names
from shardwright.errors import DamageError, ShardwrightError, listed
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import Commit, dump_commit
from shardwright.format.snapshot import Snapshot, read_commit, with_carried
from shardwright.format.source_lists import column, store_long_lists
from shardwright.io import storage

# From the dataset as it is at the moment of the commit, the commits that the new version keeps.
Keep = Callable[[Snapshot], Sequence[Commit]]


def publish(
    folder: Folder, draft: Commit, keep: Keep = lambda _: (), last_seen: Snapshot | None = None
) -> Snapshot:
    """Commit a draft, whose shards are in staging, as the next version.

    `last_seen` saves reading every manifest again, if it is still the newest version.
    """
    staging = folder.staging_of(draft)
    # Numbered tasks commit one after the other, each on top of what the last one left.
    with locks.hold(folder, "commit", wait=True) as check_lock:
        try:
            current = _finish_last_commit(folder, last_seen) or Snapshot(folder, [])
        except UnfinishedCommitError as error:
            current = error.snapshot
            if current.head in keep(current):
                raise
        kept = list(keep(current))
        _refuse_clashes(draft, kept)
        _check_staged(staging, draft, kept, current)
        commit = _on_top_of(kept, draft, current)
        storage.write_bytes(staging.unplaced_mark(commit.run), b"")
        commit = store_long_lists(folder, commit, kept)
        commit = replace(commit, format=commit.needed_format)
        lists = (folder.source_list(file.name) for c in with_carried([commit]) for file in c.lists.values())
        sync_names(folder, [staging.unplaced_mark(commit.run), *lists])
        check_lock()
        _write_manifest(folder, commit)
        snapshot = Snapshot(folder, [*(commit.carried or kept), commit])
        place(snapshot, current)
    storage.remove_tree(staging.path)
    return snapshot


def recover(folder: Folder) -> Snapshot | None:
    """Finish what a stopped run left undone after its commit, and return the newest version, if any."""
    if not folder.versions():
        return None
    with locks.hold(folder, "commit", wait=True):
        return _finish_last_commit(folder)


def _on_top_of(kept: list[Commit], draft: Commit, current: Snapshot) -> Commit:
    """Make a draft the version after `current`, which consists of the kept commits and itself."""
    # Manifests never change. So if a kept commit was amended, this manifest carries copies of all.
    own = [old for old in kept if not old.is_carried]
    carries = list(map(id, with_carried(own))) != list(map(id, kept))
    # What holds for the whole dataset is stated if it changes, or if the commit that stated it leaves.
    said = Snapshot(current.folder, kept)
    deleted = current.deleted if draft.deleted is None else draft.deleted
    oldest_version = draft.oldest_version or current.oldest_version
    return replace(
        draft,
        version=current.head.version + 1 if current.commits else 1,
        builds_on=[] if carries else _as_ranges(old.version for old in own),
        carried=[replace(old, carried=[], is_carried=True) for old in kept] if carries else [],
        deleted=None if deleted == said.deleted else deleted,
        oldest_version=None if oldest_version == said.oldest_version else oldest_version,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        writer=f"shardwright {installed_version('shardwright')}",
    )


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
    is_known = last_seen and last_seen.commits and last_seen.head.run == head.run
    snapshot = last_seen if last_seen and is_known else Snapshot.ending_in(folder, head)
    if snapshot.is_unfinished():
        previous = read_commit(folder, head.version - 1) if head.version > 1 else None
        place(snapshot, Snapshot.ending_in(folder, previous) if previous else Snapshot(folder, []))
    return snapshot


def refuse_foreign_files(current: Snapshot, commits: Iterable[Commit]) -> None:
    """Refuse commits whose files would replace some that are not the dataset's."""
    if foreign := current.folder.sizes(file_names(commits) - file_names(current.commits)):
        raise ShardwrightError(
            f"{current.folder.root}: this run would replace files that are not the dataset's: "
            f"{listed(sorted(foreign), 5)}. Move them away, and run again."
        )


def _check_staged(staging: Staging, draft: Commit, kept: list[Commit], current: Snapshot) -> None:
    sizes = {file.path: file.size for file in storage.list_files(staging.path, depth=1)}
    placed = {shard for commit in current.commits for shard in commit.shards} if draft.compacted else ()
    amended = Snapshot(current.folder, kept).commits_not_in(current) if draft.removal else []
    for shard in (shard for commit in (*amended, draft) for shard in commit.shards if shard not in placed):
        has_index = shard.index is not None or staging.index(shard.id) in sizes
        if sizes.get(staging.shard(shard.id)) != shard.bytes or not has_index:
            raise ShardwrightError(
                f"{staging.path}: the shard {shard.name} was removed or changed before its commit. Run again."
            )


def _refuse_clashes(draft: Commit, kept: Sequence[Commit]) -> None:
    names = {shard.name for commit in kept for shard in commit.shards}
    if clashes := [shard.name for shard in draft.shards if shard.name in names]:
        raise ShardwrightError(
            f"the dataset already has shards named {listed(clashes, 5)}. "
            "Use a template in `output.names` that keeps them apart."
        )
    paths = {source.key: source.path for source in draft.sources} if kept else {}
    taken = {paths[key] for commit in kept for key in column(commit.sources, "key") if key in paths}
    others = (source.path for commit in kept if commit.part != draft.part for source in commit.sources)
    if clashes := sorted(taken | set(paths.values()).intersection(others)):
        raise ShardwrightError(f"another run has added {listed(clashes, 5)} in the meantime. Run again.")


def _as_ranges(versions: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for version in versions:
        if ranges and ranges[-1][1] == version - 1:
            ranges[-1] = (ranges[-1][0], version)
        else:
            ranges.append((version, version))
    return ranges
