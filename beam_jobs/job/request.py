"""Holds what a run is asked to do."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from beam_jobs.job.logs import WarningLog
from shardwright.errors import UsageError
from shardwright.format.folder import Folder
from shardwright.format.manifest import Part
from transforms.read.list_files import Listing
from transforms.recipe.model import Recipe

MOST_TASKS = 100_000


@dataclass(frozen=True)
class RunOptions:
    """Says how to run a recipe. None of this changes a record."""

    workers: int | None = None
    beam_args: Sequence[str] = ()
    overwrite: bool = False
    drop_gone: bool = False
    dry_run: bool = False
    skip_bad: int = 0
    settle: float = 0
    part: Part | None = None
    rebuild: bool = False
    strict: bool = False
    forget_deleted: bool = False
    # For the stand-ins of scripts, which start afresh each time and overwrite whatever has their names.
    never_append: bool = False
    replaces_any_file: bool = False
    own_flags: Collection[str] = ()  # The command's, to suggest for a mistyped one among `beam_args`.
    flag_warnings: Sequence[str] = ()  # About the command line, for the summary.

    @property
    def may_rebuild(self) -> bool:
        return self.overwrite or self.rebuild

    @property
    def task(self) -> int | None:
        return self.part.task if self.part else None


def part_of(task: int | None, n_tasks: int | None) -> Part | None:
    if task is None and n_tasks in (None, 1):
        return None
    if task is None or n_tasks is None or not 0 <= task < n_tasks:
        raise UsageError("--task and --n-tasks go together, and --task counts from 0 to below --n-tasks.")
    if n_tasks > MOST_TASKS:
        raise UsageError(f"--n-tasks is limited to {MOST_TASKS:,}. Give each task more files.")
    return Part(task, n_tasks) if n_tasks > 1 else None


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    record: dict[str, Any]
    folder: Folder
    list_files: Callable[[], Listing]  # Cached. An idle run never calls it.
    signature: str | None  # See `plan.idle`.
    options: RunOptions
    warnings: WarningLog
    added_features: frozenset[str] = frozenset()  # New in the recipe, and no reason to rebuild.

    @property
    def listing(self) -> Listing:
        return self.list_files()
