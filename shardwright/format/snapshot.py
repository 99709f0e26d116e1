"""Loads one version of a dataset, which is the sum of the commits that it keeps."""

import os
import posixpath
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from shardwright.errors import DamageError, ShardwrightError, listed
from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import (
    READING_RULES,
    AllowedWidening,
    Commit,
    Deletion,
    Shard,
    SourceFile,
    parse_commit,
)
from shardwright.format.meaning import Meaning
from shardwright.format.source_lists import column, with_stored_lists
from shardwright.format.weights import all_class_weights, summed
from shardwright.io import storage


class StoredShard(NamedTuple):
    shard: Shard
    commit: Commit


@dataclass(frozen=True)
class Snapshot:
    """A version of a dataset. Each property adds up, or picks from, what its commits record."""

    folder: Folder
    commits: list[Commit]  # Oldest first.
    fold: int | None = None  # The fold that these commits present as `validation`.

    @classmethod
    def load(cls, folder: Folder, version: int | None = None) -> Self:
        """Load the given version, or the newest. The folder has at least one."""
        head = read_commit(folder, folder.versions()[-1])
        newest = cls.ending_in(folder, head)
        if version is None or version == head.version:
            return newest
        first = newest.oldest_version or 1
        kept = {commit.version: commit for commit in newest.commits if not commit.is_carried}
        readable = [v for v, c in kept.items() if v >= first and kept.keys() >= set(c.kept_versions)]
        if version not in readable:
            cause = "was replaced by an overwrite, `delete`, `compact` or a rollback"
            if not first <= version < head.version:
                cause = "has expired" if 0 < version < first else "does not exist"
            raise ShardwrightError(
                f"{folder.root}: version {version} {cause}. Its versions are {listed(readable)}."
            )
        return cls(folder, with_carried(kept[v] for v in (*kept[version].kept_versions, version)))

    @classmethod
    def ending_in(cls, folder: Folder, head: Commit) -> Self:
        kept = storage.map_requests(folder.root, partial(read_commit, folder), head.kept_versions)
        return cls(folder, with_carried([*kept, head]))

    @property
    def head(self) -> Commit:
        return self.commits[-1]

    def commits_not_in(self, other: "Snapshot") -> list[Commit]:
        """List the commits that the other lacks or has amended, each without the shards that it has."""
        runs = {commit.run for commit in other.commits}
        own = [commit for commit in self.commits if commit.run not in runs]
        versions = {commit.version for commit in own}
        shared = {(c.version, shard) for c in other.commits if c.version in versions for shard in c.shards}
        if not shared:
            return own
        return [replace(c, shards=[s for s in c.shards if (c.version, s) not in shared]) for c in own]

    @property
    def targets(self) -> list[str]:
        target = self.head.recipe.get("target") or []
        return [target] if isinstance(target, str) else list(target)

    @property
    def inputs(self) -> list[str]:
        """Name the features that a model is fed: the recipe's `inputs`, or all but the answer and weights."""
        if inputs := self.head.recipe.get("inputs"):
            return [inputs] if isinstance(inputs, str) else list(inputs)
        label = self.label
        others = {*self.targets, *((label.feature, label.stored_as, label.times) if label else ())}
        return [feature.name for feature in self.features if feature.is_input and feature.name not in others]

    @property
    def samples(self) -> int:
        return sum(shard.records for commit in self.commits for shard in commit.shards)

    @property
    def oldest_version(self) -> int | None:
        """Return the first version that has not expired, if any has."""
        return max(filter(None, (commit.oldest_version for commit in self.commits)), default=None)

    @property
    def deleted(self) -> list[Deletion]:
        """Return all that `delete` has taken out, which later runs keep out."""
        return next((c.deleted for c in reversed(self.commits) if c.deleted is not None), [])

    def empty_commit(self) -> Commit:
        """Draft a commit with this version's recipe and schema, if it has one, and no sample or source.

        Its format, version, builds_on, time and writer are set when it is published.
        """
        head = self.head if self.commits else None
        return Commit(
            format=0,
            version=0,
            builds_on=[],
            run=uuid.uuid4().hex,
            time="",
            writer="",
            part=head.part if head else None,
            recipe=head.recipe if head else {},
            guesses={},
            features=self.features,
            leeway={},
            meanings=self.meanings,
            label=self.label,
            compression=head.compression if head else "none",
            splits=self.splits,
            class_counts={},
            statistics=None if not head or head.statistics is None else {},
            counters={},
            shards=[],
            sources=[],
            restamped=[],
            skipped=[],
            reading_rules=self.reading_rules,
        )

    def next_commit(self) -> Commit:
        """Draft a commit that changes nothing. It repeats the lists that only a part's newest commit has."""
        return replace(self.empty_commit(), skipped=self.head.skipped, copies=self.head.copies)

    @property
    def reading_rules(self) -> int:
        return min(
            (commit.reading_rules for commit in self.commits if commit.features), default=READING_RULES
        )

    @property
    def counters(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for commit in self.commits:
            totals.update(commit.counters)
        return dict(totals)

    @property
    def guesses(self) -> dict[str, Any]:
        """Return what was found from the files, by recipe key. The earliest finding holds."""
        return {key: values[0] for key, values in self.all_guesses.items()}

    @cached_property
    def all_guesses(self) -> dict[str, list[Any]]:
        """Return every value that was found in any file, by recipe key, the earliest first."""
        found: dict[str, list[Any]] = {}
        for commit in self.commits:
            for key, first in commit.guesses.items():
                values = found.setdefault(key, [])
                values += [each for each in (first, *commit.other_guesses.get(key, ())) if each not in values]
        return found

    @property
    def leeway(self) -> dict[str, AllowedWidening]:
        return next((commit.leeway for commit in reversed(self.commits) if commit.sources), {})

    @property
    def meanings(self) -> dict[str, Meaning]:
        """Return what the sources say of each feature. A commit's entry includes what earlier ones knew."""
        return {name: meaning for commit in self.commits for name, meaning in commit.meanings.items()}

    @cached_property
    def features(self) -> list[Feature]:
        """Return the schema. A feature is optional once any commit has a sample without it."""
        optional = {f.name for commit in self.commits for f in commit.features if f.optional}
        # Features are only ever added, so the longest list has all.
        features = max((commit.features for commit in self.commits), key=len, default=[])
        return [replace(feature, optional=feature.name in optional) for feature in features]

    @property
    def label(self) -> Label | None:
        """Return the label of the first commit with a schema: a numbered task with no files has none."""
        return next((commit.label for commit in self.commits if commit.features), None)

    @cached_property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(split for commit in self.commits for split in commit.splits))

    @cached_property
    def shards(self) -> dict[str, list[StoredShard]]:
        """Return the shards of each split, in stored order: by task, then by commit."""
        shards: dict[str, list[StoredShard]] = {split: [] for split in self.splits}
        for commit in sorted(self.commits, key=lambda commit: commit.part.task if commit.part else 0):
            for shard in commit.shards:
                shards.setdefault(shard.split, []).append(StoredShard(shard, commit))
        return shards

    @cached_property
    def sources(self) -> dict[str, SourceFile]:
        """Return each converted file, by key, as it was last seen. `each_source` takes less memory."""
        return {source.key: source for source in self.each_source()}

    def each_source(self) -> Iterator[SourceFile]:
        for commit in self.commits:
            yield from map(self.last_seen, commit.sources) if self._restamped else commit.sources

    def source_column(self, name: str) -> Iterator[Any]:
        """Yield one field, such as `key`, of each file as it was when converted."""
        for commit in self.commits:
            yield from column(commit.sources, name)

    def last_seen(self, source: SourceFile) -> SourceFile:
        """Return one of the commits' sources with its newest place and stamp."""
        return self._restamped.get(source.key, source)

    @cached_property
    def _restamped(self) -> dict[str, SourceFile]:
        return {source.key: source for commit in self.commits for source in commit.restamped}

    @property
    def withheld(self) -> Sequence[SourceFile]:
        """Return the files that rollbacks have taken out. Some may have changed and come back since."""
        return next((c.withheld for c in reversed(self.commits) if c.withheld or c.rolled_back_to), [])

    @cached_property
    def skipped(self) -> list[SourceFile]:
        """Return the bad files that are set aside."""
        newest_of_part = {commit.part: commit for commit in self.commits}
        files = {file.path: file for commit in newest_of_part.values() for file in commit.skipped}
        # A part's newest commit lists no file that the part has converted, but another part may have.
        for source in self.each_source() if files and len(newest_of_part) > 1 else ():
            files.pop(source.path, None)
        return list(files.values())

    @cached_property
    def copies(self) -> list[SourceFile]:
        """Return the files that were not converted, since a source has the same content."""
        newest_of_part = {commit.part: commit for commit in self.commits}
        return [file for commit in newest_of_part.values() for file in commit.copies]

    @property
    def missing_tasks(self) -> list[int]:
        """Return the numbered tasks that have yet to commit their part."""
        if self.head.part is None:
            return []
        total = self.head.part.of
        done = {commit.part.task for commit in self.commits if commit.part and commit.part.of == total}
        return [task for task in range(total) if task not in done]

    def class_counts(self, *splits: str) -> dict[ClassLabel, int]:
        return dict(sorted(summed(self._class_counts, splits).items()))

    @cached_property
    def _class_counts(self) -> dict[str, dict[ClassLabel, int]]:
        return _added_up(commit.class_counts for commit in self.commits)

    def class_weights(self) -> dict[ClassLabel, float]:
        """Return the weight of each class of any split, in the order of their numbers."""
        if (label := self.label) is None:
            return {}
        counts = {split: self.class_counts(split) for split in self.splits}
        return all_class_weights(label, counts, self.class_totals)

    @cached_property
    def class_totals(self) -> dict[str, dict[ClassLabel, float]]:
        return _added_up(commit.class_totals for commit in self.commits)

    @property
    def groups(self) -> dict[str, list[str]]:
        """Return the digests of the groups that were stratified into each split, where they must stay."""
        found: dict[str, list[str]] = {}
        for commit in self.commits:
            for split, groups in commit.groups.items():
                found.setdefault(split, []).extend(groups)
        return found

    def shard_paths(self, stored: StoredShard, retired: Set[str] | None = None) -> list[str]:
        """List where to look for a shard, in order: after a commit it is staged, or retired, until it moves.

        `retired` is a newer listing of the retired shards than this snapshot's.
        """
        retired = self._retired if retired is None else retired
        aside = retired and retired & {self.folder.retired(stored.commit, stored.shard)}
        return [*self._staged(stored, self._staging.shard), *aside, self.folder.shard(stored.shard)]

    def index_paths(self, stored: StoredShard) -> list[str]:
        return [*self._staged(stored, self._staging.index), self.folder.index(stored.shard)]

    def is_unfinished(self) -> bool:
        """Tell whether the run that committed this version has yet to put its files in place."""
        return storage.exists(self._staging.unplaced_mark(self.head.run))

    def is_staged(self, stored: StoredShard) -> bool:
        return len(self.shard_paths(stored)) > 1

    def _staged(self, stored: StoredShard, path_of: Callable[[str], str]) -> list[str]:
        if stored.commit.run != self.head.run and not self.head.carried:
            return []
        return [path] if posixpath.basename(path := path_of(stored.shard.id)) in self._waiting else []

    @cached_property
    def _staging(self) -> Staging:
        return self.folder.staging_of(self.head)

    @cached_property
    def _retired(self) -> set[str]:
        return self.folder.retired_paths()

    @cached_property
    def _waiting(self) -> frozenset[str]:
        # Only the newest commit can have files in staging: a run places those before it commits.
        return frozenset(storage.list_names(self._staging.path))


def with_carried(commits: Iterable[Commit]) -> list[Commit]:
    """List the commits of some manifests, each after the copies that it carries."""
    return [each for commit in commits for each in (*commit.carried, commit)]


def find_dataset(path: str | os.PathLike[str]) -> Folder:
    root = storage.absolute(path)
    folder = Folder.find(root)
    if folder is None:
        cause = "no conversion has finished there" if storage.exists(root) else "it does not exist"
        raise ShardwrightError(
            f"{root} is not a Shardwright dataset: {cause}. Give the folder that `convert -o` named."
        )
    return folder


def read_commit(folder: Folder, version: int) -> Commit:
    path = folder.manifest(version)
    try:
        return with_stored_lists(folder, parse_commit(storage.read_bytes(path), path))
    except FileNotFoundError:
        raise DamageError(f"{path}: this manifest is missing. Restore it from a copy.") from None


def _added_up(commits: Iterable[Mapping[str, Iterable[Any]]]) -> dict[str, dict[ClassLabel, Any]]:
    """Add up what commits record for each split and class, in their order."""
    sums: dict[str, dict[ClassLabel, Any]] = {}
    for by_split in commits:
        for split, pairs in by_split.items():
            of_split = sums.setdefault(split, {})
            for name, value in pairs:
                of_split[name] = of_split.get(name, 0) + value
    return sums
