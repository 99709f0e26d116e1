"""Lists a dataset's versions, from its manifests alone."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from beam_jobs.wording import table
from shardwright.errors import size_text
from shardwright.format.folder import Folder
from shardwright.format.manifest import Commit
from shardwright.format.snapshot import read_commit, with_carried
from shardwright.io import storage

_Action = Literal["created", "appended", "rebuilt", "rolled back", "compacted", "deleted", "expired"]
_KEEP_OLD_SHARDS = ("appended", "rolled back", "deleted", "expired")  # A rollback can pass these.


@dataclass(frozen=True)
class Version:
    """Describes a version. `files_added`, `samples`, `shards` and `bytes` are those of its own commit."""

    version: int
    time: str
    action: _Action
    rolled_back_to: int | None
    task: int | None
    files_added: int
    samples: int
    shards: int
    bytes: int
    samples_deleted: int
    total_samples: int
    reachable: bool  # By a rollback.


def history(folder: Folder) -> list[Version]:
    """List the versions that have not expired, oldest first."""
    commits = storage.map_requests(folder.root, partial(read_commit, folder), folder.versions())
    by_version = {commit.version: commit for commit in commits}
    actions = [_action(commit, by_version.get(commit.version - 1)) for commit in commits]
    oldest = max(commit.oldest_version or 0 for commit in commits)
    starts = (c.version for c, a in zip(commits, actions, strict=True) if a not in _KEEP_OLD_SHARDS)
    start = max(starts, default=0)
    held = {c.version: sum(s.records for each in with_carried([c]) for s in each.shards) for c in commits}
    return [
        Version(
            version=commit.version,
            time=commit.time,
            action=action,
            rolled_back_to=commit.rolled_back_to,
            task=commit.part.task if commit.part else None,
            files_added=0 if commit.compacted else len(commit.sources),
            samples=sum(shard.records for shard in commit.shards),
            shards=len(commit.shards),
            bytes=sum(shard.bytes for shard in commit.shards),
            samples_deleted=commit.removal.samples if commit.removal else 0,
            total_samples=sum(held.get(number, 0) for number in (*commit.kept_versions, commit.version)),
            reachable=commit.version >= start,
        )
        for commit, action in zip(commits, actions, strict=True)
        if commit.version >= oldest
    ]


def as_text(versions: list[Version]) -> str:
    rows = [_row(each) for each in versions]
    return table([list(rows[0]), *(list(row.values()) for row in rows)])


def _row(each: Version) -> dict[str, object]:
    by_task = "" if each.task is None else f" by task {each.task}"
    return {
        "version": each.version,
        "time": each.time,
        "action": each.action + (f" to {each.rolled_back_to}" if each.rolled_back_to else by_task),
        "files": each.files_added,
        "samples": each.samples,
        "shards": each.shards,
        "size": size_text(each.bytes),
        "deleted": each.samples_deleted,
        "all samples": each.total_samples,
        "reachable": "yes" if each.reachable else "no",
    }


def _action(commit: Commit, previous: Commit | None) -> _Action:
    if commit.version == 1:
        return "created"
    if commit.rolled_back_to is not None:
        return "rolled back"
    if commit.compacted:
        return "compacted"
    if commit.removal:
        return "appended" if commit.sources else "deleted"
    if previous is None or commit.kept_versions != [*previous.kept_versions, previous.version]:
        return "rebuilt"
    return "expired" if commit.oldest_version else "appended"
