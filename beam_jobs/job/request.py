"""Holds what a run is asked to do (`Request`), and what it plans to do (`RunPlan`)."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from beam_jobs.job.warning_log import WarningLog
from shardwright.errors import UsageError
from shardwright.format.folder import Folder
from shardwright.format.manifest import Commit, Part, Removal, SourceFile
from shardwright.format.snapshot import Snapshot
from transforms.core.context import DeletedRows, ExistingDataset
from transforms.core.identity import Identities
from transforms.core.pickling import Stored
from transforms.read.list_files import InputFile, Listing
from transforms.recipe.model import Recipe

if TYPE_CHECKING:
    from beam_jobs.job.deleted_files import DeletedFiles

MOST_TASKS = 100_000
_IDENTITIES_IN_A_FILE = 4096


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
    listing: Listing
    options: RunOptions
    warnings: WarningLog
    added_features: frozenset[str] = frozenset()  # New in the recipe, and no reason to rebuild.


@dataclass(frozen=True)
class RunPlan:
    files: list[InputFile]  # To convert.
    kept: list[Commit] = field(default_factory=list)
    replaced: list[Commit] = field(default_factory=list)
    why_rebuild: list[str] = field(default_factory=list)
    restamped: list[SourceFile] = field(default_factory=list)
    skipped: list[SourceFile] = field(default_factory=list)  # By an earlier run, and unchanged since.
    waiting: list[str] = field(default_factory=list)  # Still being written.
    gone: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Taken out by a rollback, and unchanged since.
    withheld: list[SourceFile] = field(default_factory=list)  # Their records, which a rebuild hands on.
    postponed: bool = False  # A rebuild is due, and has to wait for a file.
    copies: list[SourceFile] = field(default_factory=list)  # Found by an earlier run, and unchanged since.
    found: Mapping[str, InputFile] = field(default_factory=dict)  # The dataset's sources as listed, by key.
    # The keys of gone and edited sources, whose samples go without a rebuild. `kept` then comes to lack them.
    removing: frozenset[str] = frozenset()
    removal: Removal | None = None
    deleted: "DeletedFiles | None" = None
    deleted_rows: Mapping[str, DeletedRows] = field(default_factory=dict)  # Of the files, by path.

    def existing_dataset(self, request: Request, scratch: str) -> ExistingDataset | None:
        kept = Snapshot(request.folder, self.kept)
        if not kept.features:
            return None
        own = [commit for commit in self.kept if commit.part == request.options.part]
        return ExistingDataset(
            features=kept.features,
            label=kept.label,
            reading_rules=kept.reading_rules,
            guesses=kept.guesses,
            shard_counts=Counter(shard.split for commit in own for shard in commit.shards),
            first_source=next((source.path for source in kept.each_source()), "no file"),
            leeway=kept.leeway,
            class_counts={split: kept.class_counts(split) for split in kept.splits},
            groups=kept.groups,
            meanings=kept.meanings,
            earlier_file=next(filter(None, (self.found.get(s.key) for s in kept.each_source())), None),
            class_totals=kept.class_totals,
            identities=self._identities(kept, request.recipe, scratch),
        )

    def _identities(self, kept: Snapshot, recipe: Recipe, scratch: str) -> Stored[list[Identities]]:
        from transforms.explode.equal_files import identity_of

        newer = {source.key: source for source in self.restamped}
        sources = (
            identity_of(newer.get(s.key, s), self.found.get(s.key), recipe) for s in kept.each_source()
        )
        chunks = iter(lambda: list(itertools.islice(sources, _IDENTITIES_IN_A_FILE)), [])
        stored = [Identities.of(chunk, scratch, f"dataset-{number}") for number, chunk in enumerate(chunks)]
        return Stored.in_scratch(stored, scratch, "dataset.identities")
