"""What a benchmark case is made of."""

import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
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
    start: str | None = None
    """A folder that its output starts as a copy of."""
    filters: bool = False
    """It drops samples, so it is compared only with the others that do."""
    prepares: bool = False
    """It runs once, and its output stays for the contenders after it."""
    packages: tuple[str, ...] = ()
    """What its script needs, in an environment of its own that is named for the first."""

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
    prepare: Sequence[str] = ()
    """Commands that make {prepared}, once and untimed."""
    on_disk: bool = False
    ignored: Sequence[str] = ()
    """Features that only some outputs hold."""

    def samples_of(self, contender: Contender) -> tuple[Input, bool]:
        """Give a key that is equal for contenders that must write the same samples."""
        return contender.input or self.input, contender.filters

    def beside(self, program: Path) -> "Case":
        """Add another installation's run of each of our commands that needs no dataset to start from."""
        # Neither PYTHONPATH nor the working folder may lead it to this checkout.
        launch = shlex.join(["env", "--unset=PYTHONPATH", "--chdir=/", str(program)])
        others = [
            replace(ours, name=f"other-{ours.name}", command=ours.command.replace("shardwright", launch, 1))
            for ours in self.contenders
            if ours.is_ours and not ours.start and "{prepared}" not in ours.command
        ]
        return replace(self, contenders=[*self.contenders, *others])
