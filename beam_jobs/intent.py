"""What a run is to do, from the files on offer and the dataset as it is: add, rebuild, nothing, or refuse."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from beam_jobs.changes import Changes, compare
from beam_jobs.recipe_record import differences
from shardwright import storage
from shardwright.errors import ShardwrightError, UsageError
from shardwright.folder import Folder
from shardwright.manifest import Commit, Part, SourceFile
from shardwright.snapshot import Snapshot
from transforms.job import Earlier
from transforms.listing import InputFile, Listing, with_distinct_keys
from transforms.recipe import Recipe
from transforms.stamps import is_untouched

_MOST_LINES = 20


@dataclass(frozen=True)
class RunOptions:
    """How to run a recipe. None of this changes a record."""

    workers: int | None = None
    beam_args: Sequence[str] = ()
    overwrite: bool = False
    drop_gone: bool = False
    dry_run: bool = False
    skip_bad: int = 0
    settle: float = 0
    part: Part | None = None
    # For the stand-ins of scripts, which start afresh each time and overwrite whatever has their names.
    never_append: bool = False
    replaces_any_file: bool = False


def part_of(task: int | None, n_tasks: int | None) -> Part | None:
    if task is None and n_tasks in (None, 1):
        return None
    if task is None or n_tasks is None or not 0 <= task < n_tasks:
        raise UsageError("--task and --n-tasks go together, and --task counts from 0 to below --n-tasks.")
    return Part(task, n_tasks) if n_tasks > 1 else None


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    record: dict[str, Any]
    folder: Folder
    listing: Listing
    options: RunOptions


@dataclass(frozen=True)
class Intent:
    files: list[InputFile]  # To convert.
    kept: list[Commit] = field(default_factory=list)
    replaced: list[Commit] = field(default_factory=list)
    why_rebuild: list[str] = field(default_factory=list)
    restamped: list[SourceFile] = field(default_factory=list)
    set_aside: list[SourceFile] = field(default_factory=list)  # By an earlier run, and unchanged since.
    waiting: list[str] = field(default_factory=list)  # Still being written.
    gone: list[str] = field(default_factory=list)

    def earlier(self, request: Request) -> Earlier | None:
        kept = Snapshot(request.folder, self.kept)
        if not kept.features:
            return None
        own = [commit for commit in self.kept if commit.part == request.options.part]
        return Earlier(
            features=kept.features,
            label=kept.label,
            guesses={key: value for commit in reversed(self.kept) for key, value in commit.guesses.items()},
            shard_counts=Counter(shard.split for commit in own for shard in commit.shards),
            first_source=next((source.path for source in kept.sources.values()), "no file"),
        )


def decide(request: Request, snapshot: Snapshot | None, why_rebuild: Sequence[str] = ()) -> Intent:
    """`why_rebuild` holds reasons that only came out when the new files were read."""
    options, listing = request.options, request.listing
    recorded = snapshot.sources if snapshot else {}
    listing.require_matches(
        emptied=[s.path for s in recorded.values() if not storage.exists(s.path)] if listing.unmatched else []
    )
    changes = compare(listing.files, recorded.values())
    share = _share(listing.files, options.part)
    unsettled = {
        file.path
        for file in listing.files
        if options.settle and time.time() - file.stamp.mtime_ns / 1e9 < options.settle
    }
    skipped = {source.path: source for source in snapshot.skipped} if snapshot else {}
    new = [file for file in with_distinct_keys(changes.new, recorded) if file.path in share]
    set_aside = {
        f.path: skipped[f.path]
        for f in new
        if f.path in skipped and is_untouched(skipped[f.path].stamp, f.stamp)
    }
    append = Intent(
        files=[file for file in new if file.path not in unsettled and file.path not in set_aside],
        kept=snapshot.commits if snapshot else [],
        restamped=changes.restamped,
        set_aside=list(set_aside.values()),
        waiting=[file.path for file in new if file.path in unsettled and file.path not in set_aside],
        gone=[*(source.path for source in changes.gone), *changes.gone_links],
    )
    if snapshot is None:
        return append

    unlike = differences(snapshot.head, request.record, options.part)
    replaced = [commit for commit in snapshot.commits if unlike or commit.part == options.part]
    at_stake = {source.key for commit in replaced for source in commit.sources}
    gone = [source.path for source in changes.gone if source.key in at_stake]
    reasons = [
        *why_rebuild,
        *(f"the recipe differs in {difference}" for difference in unlike),
        *(
            f"{path} has changed"
            for key, path in changes.changed.items()
            if key in at_stake and path not in unsettled
        ),
        *(_why_no_append(request, append.files) if at_stake else ()),
        *(f"{path} has gone" for path in gone if options.drop_gone),
    ]
    busy = [file.path for key, file in changes.found.items() if key in at_stake and file.path in unsettled]
    if not reasons:
        return replace(
            append, waiting=append.waiting + [path for path in changes.changed.values() if path in busy]
        )
    if not options.overwrite:
        raise _refusal(
            request,
            "this run is not an append",
            reasons,
            "Rebuild it with --overwrite, or choose another output.",
        )
    if gone and not options.drop_gone:
        cause = f"a rebuild is needed, since {reasons[0]}. It would lose the samples of files that have gone"
        raise _refusal(request, cause, gone, "Bring them back, or add --drop-gone.")
    if busy:  # A rebuild without them would lose their samples.
        return Intent(
            [],
            snapshot.commits,
            set_aside=append.set_aside,
            waiting=[*append.waiting, *busy],
            gone=append.gone,
        )
    return replace(
        _rebuild(request, snapshot, changes, replaced, share - unsettled),
        why_rebuild=reasons,
        waiting=append.waiting,
        gone=gone,
    )


def _rebuild(
    request: Request, snapshot: Snapshot, changes: Changes, replaced: list[Commit], share: set[str]
) -> Intent:
    versions = {commit.version for commit in replaced}
    kept = [commit for commit in snapshot.commits if commit.version not in versions]
    kept_keys = {source.key for commit in kept for source in commit.sources}
    elsewhere = {file.path for key, file in changes.found.items() if key in kept_keys}
    # Beside the parts of other tasks, a task keeps its files, even if they now fall to another.
    own = {file.path for key, file in changes.found.items() if key not in kept_keys} if kept else set()
    files = with_distinct_keys(
        [file for file in request.listing.files if file.path not in elsewhere], kept_keys
    )
    return Intent([file for file in files if file.path in share or file.path in own], kept, replaced)


def _why_no_append(request: Request, new: list[InputFile]) -> list[str]:
    splits, weights = request.recipe.splits, request.recipe.weights
    if not new:
        return []
    files = f"{new[0].path} and {len(new) - 1} more files are new" if new[1:] else f"{new[0].path} is new"
    if splits and (splits.ordered or splits.limit):
        return [f"{files}, and splits.{'ordered' if splits.ordered else 'limit'} counts through all files"]
    if weights and weights.feature and weights.scope == "dataset":
        return [
            f"{files}, which makes the stored weights stale "
            "(without weights.feature, the reader attaches them)"
        ]
    return [files] if request.options.never_append else []


def _share(files: Sequence[InputFile], part: Part | None) -> set[str]:
    indices = np.array_split(np.arange(len(files)), part.of)[part.task] if part else range(len(files))
    return {files[index].path for index in indices}


def _refusal(request: Request, cause: str, lines: list[str], fix: str) -> ShardwrightError:
    more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    items = "".join(f"\n  {line}" for line in [*lines[:_MOST_LINES], *more])
    return ShardwrightError(f"{request.folder.root}: {cause}:{items}\n{fix}")
