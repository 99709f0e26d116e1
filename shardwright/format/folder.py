"""Says where things are in a dataset's folder."""

import posixpath
import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Self

from shardwright.format.manifest import Commit, Shard
from shardwright.io import storage

BOOKKEEPING = "_shardwright"
_MANIFEST = re.compile(r"manifest-(\d+)\.json")
_STAGING = re.compile(r"staging(?:-(\d+))?")


@dataclass(frozen=True)
class Folder:
    root: str
    bookkeeping: str

    @classmethod
    def at(cls, root: str, *, beside: bool = False) -> Self:
        """Name a dataset's folder. With `beside`, its bookkeeping is a hidden sibling of `root`."""
        if beside:
            return cls(root, storage.join(storage.parent(root), f".{posixpath.basename(root)}.shardwright"))
        return cls(root, storage.join(root, BOOKKEEPING))

    @classmethod
    def find(cls, root: str) -> Self | None:
        """Return the dataset at an absolute path, if a version has been committed there."""
        inside = cls.at(root)
        if inside.versions():
            return inside
        beside = cls.at(root, beside=True)
        try:
            return beside if storage.parent(root) != root and beside.versions() else None
        except PermissionError:  # Credentials may be limited to the output's prefix.
            return None

    @property
    def is_beside(self) -> bool:
        return not storage.is_within(self.bookkeeping, self.root)

    def versions(self) -> list[int]:
        names = storage.list_names(self.bookkeeping)
        return sorted(int(match[1]) for name in names if (match := _MANIFEST.fullmatch(name)))

    def manifest(self, version: int) -> str:
        return storage.join(self.bookkeeping, f"manifest-{version:06d}.json")

    def shard(self, shard: Shard) -> str:
        return storage.join(self.root, shard.name)

    def index(self, shard: Shard) -> str:
        return storage.join(self.indexes, f"{shard.id}.index")

    @property
    def indexes(self) -> str:
        return storage.join(self.bookkeeping, "index")

    def source_list(self, name: str) -> str:
        return storage.join(self.source_lists, name)

    @property
    def source_lists(self) -> str:
        return storage.join(self.bookkeeping, "sources")

    def retired(self, commit: Commit, shard: Shard) -> str:
        """Name the place of a shard that a rollback or a deletion has taken out."""
        return storage.join(self.retired_shards, f"{commit.version:06d}-{shard.id}.shard")

    @property
    def retired_shards(self) -> str:
        return storage.join(self.bookkeeping, "retired")

    @property
    def logs(self) -> str:
        return storage.join(self.bookkeeping, "logs")

    def retired_paths(self) -> set[str]:
        return {storage.join(self.retired_shards, name) for name in storage.list_names(self.retired_shards)}

    def sizes(self, names: Set[str]) -> dict[str, int]:
        """Return the sizes of those of these paths below the root that exist, listing each subfolder once."""
        return {
            name: file.size
            for subfolder in {posixpath.dirname(name) for name in names}
            for file in storage.list_files(storage.join(self.root, subfolder).rstrip("/"), depth=1)
            if (name := posixpath.join(subfolder, posixpath.basename(file.path))) in names
        }

    def staged_tasks(self) -> list[int | None]:
        """List each `task` for which `staging` exists."""
        matches = map(_STAGING.fullmatch, storage.list_names(self.bookkeeping))
        return [int(match[1]) if match[1] else None for match in matches if match]

    def staging_of(self, commit: Commit) -> "Staging":
        return self.staging(commit.part.task if commit.part else None)

    def staging(self, task: int | None) -> "Staging":
        return Staging(storage.join(self.bookkeeping, "staging" if task is None else f"staging-{task}"))


@dataclass(frozen=True)
class Staging:
    """Names a run's work folder. Shards wait here, under their ids, until their commit is written."""

    path: str

    def shard(self, shard_id: str) -> str:
        return storage.join(self.path, f"{shard_id}.shard")

    def index(self, shard_id: str) -> str:
        return storage.join(self.path, f"{shard_id}.index")

    def receipt(self, content: str) -> str:
        """Name the file that is written once the shard is whole, so that a later run can keep it."""
        return storage.join(self.path, f"{content}.receipt")

    def unplaced_mark(self, run: str) -> str:
        """Name the file that exists from just before a commit until its shards are in place."""
        return storage.join(self.path, f"{run}.unplaced")

    def scratch(self, run: str) -> str:
        """Name the folder for what is of use to one run only."""
        return storage.join(self.path, f"run-{run}")
