"""What the pipeline tells its launcher. It goes through small files, the one way that all runners share."""

import uuid
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.manifest import (
    AllowedWidening,
    FeatureStatistics,
    Shard,
    SourceFile,
    from_json,
    to_json,
)
from shardwright.format.meaning import Meaning
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile

_BAD_FILES, _SOURCES = "bad-files", "sources"


@dataclass(frozen=True)
class SourceSummary:
    """What the source files hold, and what was guessed or left out."""

    files: int  # How many have opened and fit together, not counting copies.
    features: list[Feature]
    label: Label | None
    splits: list[str]  # Those that the files' names or layouts show.
    guesses: dict[str, list[Any]]  # Each distinct value, in the order of the files.
    counters: dict[str, int]
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]
    notices: list[str]
    leeway: dict[str, AllowedWidening]
    meanings: dict[str, Meaning] = field(default_factory=dict)
    sources: list[SourceFile] = field(default_factory=list)  # Added by the launcher, as `copied` is.
    copies: dict[int, str] = field(default_factory=dict)  # By the file's number: the path of its original.
    copied: list[SourceFile] = field(default_factory=list)  # The manifest's entries for those.


@dataclass(frozen=True)
class SplitPlan:
    samples: int
    shards: int
    most_bytes: int  # Before compression.
    first_name: str
    last_name: str


@dataclass(frozen=True)
class Plan:
    """The shards that the run is going to write."""

    splits: dict[str, SplitPlan] = field(default_factory=dict)
    class_counts: dict[str, list[tuple[ClassLabel, int]]] = field(default_factory=dict)
    class_totals: dict[str, list[tuple[ClassLabel, float]]] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    filtered: int = 0  # Samples that `where` drops.


@dataclass(frozen=True)
class Written:
    """The shards that the run has staged."""

    shards: list[Shard] = field(default_factory=list)
    statistics: dict[str, dict[str, FeatureStatistics]] = field(default_factory=dict)
    resumed: int = 0  # Shards that an earlier run had finished.
    largest_count: int = 0  # Of a class within a shard, where weights are counted that way.


@dataclass(frozen=True)
class Groups:
    """The groups that a stratified run has placed, as digests, so that appends can keep them whole."""

    by_split: dict[str, list[str]] = field(default_factory=dict)


_Result = TypeVar("_Result", SourceSummary, Plan, Written, Groups)


def leave_for_launcher(job: Job, result: _Result) -> None:
    if job.scratch:
        storage.write_bytes(_path(job.scratch, type(result)), to_json(result, type(result)), durable=False)


def has_result(scratch: str, kind: type[_Result]) -> bool:
    return storage.exists(_path(scratch, kind))


def collect(scratch: str, kind: type[_Result]) -> _Result:
    result: _Result = from_json(storage.read_bytes(_path(scratch, kind)), kind)
    return result


def report_sources(job: Job, first: int, sources: list[SourceFile]) -> None:
    """Leave the manifest's entries for a batch of files, of which `first` is the first number."""
    if job.scratch:
        path = storage.join(job.scratch, _SOURCES, f"{first:012d}.json")
        storage.write_bytes(path, to_json(sources, list[SourceFile]), durable=False)


def collect_sources(scratch: str) -> list[SourceFile]:
    return [source for batch in _collect_all(scratch, _SOURCES, list[SourceFile]) for source in batch]


def count(name: str, amount: int) -> None:
    """Add to a counter on a cluster's own pages. Retries count again, so no manifest relies on it."""
    from apache_beam.metrics import Metrics  # The launcher imports this module before Beam.

    Metrics.counter("shardwright", name).inc(amount)


def report_bad_file(bad_file: BadFile, job: Job) -> None:
    assert job.scratch is not None
    count("bad_files", 1)
    path = storage.join(job.scratch, _BAD_FILES, f"{bad_file.number}-{uuid.uuid4().hex}.json")
    storage.write_bytes(path, to_json(bad_file, BadFile), durable=False)


def collect_bad_files(scratch: str) -> list[BadFile]:
    """Return what the workers reported, by the files' numbers. A file may be reported more than once."""
    found: list[BadFile] = _collect_all(scratch, _BAD_FILES, BadFile)
    return sorted(found, key=lambda bad_file: (bad_file.number, bad_file.sample))


def _collect_all(scratch: str, name: str, kind: Any) -> list[Any]:
    folder = storage.join(scratch, name)
    paths = sorted(
        storage.join(folder, name) for name in storage.list_names(folder) if name.endswith(".json")
    )
    return storage.map_requests(scratch, lambda path: from_json(storage.read_bytes(path), kind), paths)


def _path(scratch: str, kind: type) -> str:
    return storage.join(scratch, f"{kind.__name__.lower()}.json")
