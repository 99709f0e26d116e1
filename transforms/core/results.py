"""What the pipeline tells its launcher. It goes through small files, the one way that all runners share."""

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
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile


@dataclass(frozen=True)
class SourceSummary:
    features: list[Feature]
    label: Label | None
    sources: list[SourceFile]
    splits: list[str]  # Those that the files' names or layouts show.
    guesses: dict[str, list[Any]]  # Each distinct value, in the order of the files.
    counters: dict[str, int]
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]
    leeway: dict[str, AllowedWidening]


@dataclass(frozen=True)
class SplitPlan:
    samples: int
    shards: int
    most_bytes: int  # Before compression.
    first_name: str
    last_name: str


@dataclass(frozen=True)
class Plan:
    bad_files: list[BadFile] = field(default_factory=list)
    splits: dict[str, SplitPlan] = field(default_factory=dict)
    class_counts: dict[str, list[tuple[ClassLabel, int]]] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Written:
    shards: list[Shard] = field(default_factory=list)
    bad_files: list[BadFile] = field(default_factory=list)
    statistics: dict[str, dict[str, FeatureStatistics]] = field(default_factory=dict)
    resumed: int = 0  # Shards that an earlier run had finished.
    largest_count: int = 0  # Of a class within a shard, where weights are counted that way.


_Finding = TypeVar("_Finding", SourceSummary, Plan, Written)


def leave_for_launcher(job: Job, finding: _Finding) -> None:
    if job.scratch:
        storage.write_bytes(_path(job.scratch, type(finding)), to_json(finding, type(finding)), durable=False)


def collect(scratch: str, kind: type[_Finding]) -> _Finding:
    finding: _Finding = from_json(storage.read_bytes(_path(scratch, kind)), kind)
    return finding


def _path(scratch: str, kind: type) -> str:
    return storage.join(scratch, f"{kind.__name__.lower()}.json")
