"""Lists a dataset's versions, from its manifests alone."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from beam_jobs.wording import table
from shardwright.errors import size_text
from shardwright.format.folder import Folder
from shardwright.format.manifest import Commit
from shardwright.format.snapshot import read_commit
from shardwright.io import storage

_Action = Literal["created", "appended", "rebuilt", "rolled back", "compacted"]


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
    total_samples: int
    reachable: bool  # By a rollback.


def history(folder: Folder) -> list[Version]:
    """List the versions, oldest first."""
    commits = storage.map_requests(folder.root, partial(read_commit, folder), folder.versions())
    actions = list(map(_action, commits, [None, *commits]))
    start = max(c.version for c, a in zip(commits, actions, strict=True) if a not in _KEEP_OLD_SHARDS)
    samples = {commit.version: sum(shard.records for shard in commit.shards) for commit in commits}
    return [
        Version(
            version=commit.version,
            time=commit.time,
            action=action,
            rolled_back_to=commit.rolled_back_to,
            task=commit.part.task if commit.part else None,
            files_added=0 if commit.compacted else len(commit.sources),
            samples=samples[commit.version],
            shards=len(commit.shards),
            bytes=sum(shard.bytes for shard in commit.shards),
            total_samples=sum(samples.get(number, 0) for number in (*commit.kept_versions, commit.version)),
            reachable=commit.version >= start,
        )
        for commit, action in zip(commits, actions, strict=True)
    ]


def as_text(versions: list[Version]) -> str:
    head = ("version", "time", "action", "files", "samples", "shards", "size", "all samples", "reachable")
    rows = [
        (
            v.version,
            v.time,
            v.action
            + (f" to {v.rolled_back_to}" if v.rolled_back_to else "")
            + ("" if v.task is None or v.rolled_back_to else f" by task {v.task}"),
            v.files_added,
            v.samples,
            v.shards,
            size_text(v.bytes),
            v.total_samples,
            "yes" if v.reachable else "no",
        )
        for v in versions
    ]
    return table([head, *rows])


_KEEP_OLD_SHARDS = ("appended", "rolled back")


def _action(commit: Commit, previous: Commit | None) -> _Action:
    if previous is None:
        return "created"
    if commit.rolled_back_to is not None:
        return "rolled back"
    if commit.compacted:
        return "compacted"
    return "appended" if commit.kept_versions == [*previous.kept_versions, previous.version] else "rebuilt"
