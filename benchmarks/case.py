"""What a benchmark case is made of."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.inputs import Input
from benchmarks.process import Run


@dataclass(frozen=True)
class Contender:
    name: str
    command: str
    """`shardwright ...`, a script in peers/, or any program. May hold {in}, {out}, {prepared} and {here}."""
    input: Input | None = None
    """By default that of the case."""
    checked: bool = True
    """Whether its output is TFRecords of all the input's samples."""
    output: str = "{out}"
    appends: bool = False
    """Its output starts as a copy of {prepared}."""

    @property
    def is_ours(self) -> bool:
        return self.command.startswith("shardwright ")


@dataclass
class Result:
    runs: list[Run] = field(default_factory=list)
    output_bytes: int = 0
    digest: str | None = None
    failure: str | None = None
    stored_on: str | None = None  # Set where an earlier run measured it.

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def cpu_seconds(self) -> float:
        return statistics.median(run.cpu_seconds for run in self.runs)

    @property
    def own_seconds(self) -> float:
        return statistics.median(run.own_seconds or run.seconds for run in self.runs)

    @property
    def tree_bytes(self) -> int:
        return max(run.tree_bytes for run in self.runs)

    @property
    def process_bytes(self) -> int:
        return max(run.process_bytes for run in self.runs)


@dataclass(frozen=True)
class Target:
    name: str
    figure: Callable[[Mapping[str, Result]], float]
    side: Literal["at least", "at most"]
    bound: float
    aim: float | None = None

    def verdict(self, value: float) -> str:
        if value <= 0:  # A difference of two times can come out so.
            return "lost in noise"
        sign = 1 if self.side == "at least" else -1
        if sign * value < sign * self.bound:
            return "MISSED"
        return "met, aim too" if self.aim is not None and sign * value >= sign * self.aim else "met"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    input: Input
    contenders: Sequence[Contender]
    """Ratios are against the first."""
    targets: Sequence[Target] = ()
    prepare: str | None = None
    """A command that makes {prepared}, once and untimed."""
    on_disk: bool = False
    ignored: Sequence[str] = ()
    """Features that only some outputs hold."""
