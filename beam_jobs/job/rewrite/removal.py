"""Takes samples out of a dataset, and rewrites only the shards that hold one.

The result is a list of amended commits: as they would be had those samples never been converted. The next
manifest carries them in place of the originals. A shard's index knows a source by its *number*, which is
its place in the commit's original list of sources.
"""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import xxhash

from beam_jobs.job.plan.deleted_files import without_links_of
from beam_jobs.job.rewrite.copier import Copier, Input
from beam_jobs.job.rewrite.filter_shard import Filtered, FilterTask, filter_shard
from beam_jobs.job.rewrite.rewriter import Rewriter
from shardwright.errors import ShardwrightError, listed
from shardwright.example.schema import ClassLabel
from shardwright.format.index import unpack_positions
from shardwright.format.manifest import Commit, Removal, Shard, SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.format.source_lists import column
from shardwright.format.weights import summed, training_splits
from transforms.core.context import DeletedRows
from transforms.expressions import Program
from transforms.weights.deleted import split_digest
from transforms.write.run_task import merged_statistics

_DELETED = "samples deleted"
_log = logging.getLogger("shardwright")


@dataclass
class Remainder:
    """What is left of a dataset, and what has gone."""

    commits: list[Commit] = field(default_factory=list)
    samples: int = 0
    bytes: int = 0
    shards: int = 0  # That lose samples.
    whole: list[SourceFile] = field(default_factory=list)  # Sources of which nothing is left.
    parts: list[tuple[SourceFile, DeletedRows]] = field(default_factory=list)  # Others, and what goes.
    cuts_shards: bool = False  # Some shard loses only a part of its samples.

    @property
    def removal(self) -> Removal:
        return Removal(len(self.whole), self.samples, self.bytes)


def remove_samples(
    dataset: Snapshot, rewriter: Rewriter, keys: Set[str], where: Program | None = None
) -> Remainder:
    """Take out the sources with these keys, or else the samples for which `where` is true."""
    going = [_numbers_of(keys, commit) for commit in dataset.commits]
    plans = [list(_tasks(c, numbers, bool(where))) for c, numbers in zip(dataset.commits, going, strict=True)]
    results = iter(
        rewriter.map(partial(filter_shard, where=where), [task for plan in plans for task in plan])
    )
    left = Remainder()
    for commit, numbers, plan in zip(dataset.commits, going, plans, strict=True):
        found = {task.shard: next(results) for task in plan}
        if numbers and len(numbers) == len(commit.sources):  # No shard has to be read.
            found = {shard: Filtered(None, shard.records, shard.bytes) for shard in commit.shards}
        is_touched = numbers or any(each.samples for each in found.values())
        left.commits.append(_amended(commit, set(numbers), found, dataset, left) if is_touched else commit)
    left.commits = _without_traces(dataset, left)
    return left


def check_totals(after: Snapshot) -> None:
    """Refuse to leave a class whose samples' own weights, some being negative, have no positive sum."""
    label = after.label
    for name, total in summed(after.class_totals, training_splits(label, after.splits)).items():
        if label and total <= 0:
            raise ShardwrightError(
                f"{after.folder.root}: the weights '{label.times}' of the class {name!r} would sum to "
                f"{total:g}, and a class's total must be positive. Nothing was deleted."
            )


def close_gaps(commits: Sequence[Commit], before: Snapshot, rewriter: Rewriter) -> list[Commit]:
    """Name each split's shards 0 to n - 1 again, as TFDS and appends need. The last commit is the draft.

    New shards take the free numbers. If there are too few, the shards with the last numbers are copied there.
    """
    if rewriter.copier.spec.names_files:
        return list(commits)
    series = defaultdict(list)
    for commit in commits:
        for shard in commit.shards:
            series[commit.part, shard.split].append((shard, commit is commits[-1]))
    moves: dict[Shard, str] = {}
    for (part, split), shards in series.items():
        names = rewriter.copier.names(split, len(shards), part)
        taken = {shard.name for shard, is_new in shards if not is_new}.intersection(names)
        homeless = (shard for shard, is_new in shards if is_new or shard.name not in taken)
        moves |= zip(homeless, (name for name in names if name not in taken), strict=True)
    placed = {shard for commit in before.commits for shard in commit.shards}.difference(commits[-1].shards)
    copies = [(shard, name) for shard, name in moves.items() if shard in placed]
    moved = {shard: replace(shard, name=name) for shard, name in moves.items()}
    moved |= zip((shard for shard, _ in copies), rewriter.map(_copy, copies), strict=True)
    *kept, draft = commits
    return [
        *(_with_shards(commit, [moved.get(shard, shard) for shard in commit.shards]) for commit in kept),
        replace(draft, shards=[moved[shard] for shard in draft.shards]),
    ]


def _copy(copier: Copier, task: tuple[Shard, str]) -> Shard:
    shard, name = task
    return copier.write(name, shard.split, copier.read(Input(shard)), shard.id)


def _index_numbers(commit: Commit) -> list[int]:
    """Return the number by which the record indexes know each of the commit's sources."""
    every = np.arange(len(commit.sources) + len(commit.removed_sources))
    return list(np.delete(every, np.array(commit.removed_sources, int)).tolist())


def _numbers_of(keys: Set[str], commit: Commit) -> list[int]:
    places = [place for place, key in enumerate(column(commit.sources, "key")) if key in keys] if keys else []
    return list(map(_index_numbers(commit).__getitem__, places)) if places else []


def _tasks(commit: Commit, numbers: list[int], reads_all: bool) -> Iterator[FilterTask]:
    """Yield a task for each shard that may lose samples, or that is summed up with one that does."""
    if not reads_all and len(numbers) in (0, len(commit.sources)):
        return
    within = {
        shard: numbers[bisect_left(numbers, shard.sources[0]) : bisect_right(numbers, shard.sources[1])]
        for shard in commit.shards
    }
    splits = {shard.split for shard, own in within.items() if own or reads_all}
    for shard, own in within.items():
        measured, has_totals = (
            list((commit.statistics or {}).get(shard.split, ())),
            shard.split in commit.class_totals,
        )
        if own or reads_all or (shard.split in splits and (measured or has_totals)):
            yield FilterTask(shard, own, measured, has_totals)


def _amended(
    commit: Commit, going: set[int], found: Mapping[Shard, Filtered], dataset: Snapshot, left: Remainder
) -> Commit:
    """Return a commit without the samples that were found, and add those to what has gone."""
    # By source and split: the positions that `where` has matched.
    positions: defaultdict[int, defaultdict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for shard, each in found.items():
        for number, packed in each.positions.items():
            positions[number][split_digest(shard.split)].append(unpack_positions(packed))
    # A source of which `where` has left no sample goes whole.
    going |= positions.keys() - {number for each in found.values() for number in each.sources_left}
    sources = []
    for number, source in zip(_index_numbers(commit), commit.sources, strict=True):
        if number in going:
            left.whole.append(dataset.last_seen(source))
        elif number in positions:
            own = {split: np.sort(np.concatenate(runs)) for split, runs in positions[number].items()}
            left.parts.append((dataset.last_seen(source), own))
            sources.append(without_links_of(source, own, commit.recipe))
        else:
            sources.append(source)
    samples = sum(each.samples for each in found.values())
    left.samples += samples
    left.bytes += sum(each.bytes for each in found.values())
    left.shards += sum(bool(each.samples) for each in found.values())
    left.cuts_shards |= any(each.samples and each.shard for each in found.values())
    shards = [new for shard in commit.shards if (new := found[shard].shard if shard in found else shard)]
    counters = dict(Counter(commit.counters) + Counter({_DELETED: samples})) if sources else {}
    removed = sorted({*commit.removed_sources, *going}) if sources else []
    commit = replace(commit, sources=sources, removed_sources=removed, counters=counters, is_carried=True)
    return _recounted(_with_shards(commit, shards), found)


def _with_shards(commit: Commit, shards: list[Shard]) -> Commit:
    if shards == commit.shards:
        return commit
    # Another run id tells a reader that the commit's shards are no longer those that it has opened.
    run = xxhash.xxh3_128_hexdigest(repr((commit.run, shards)).encode())
    return replace(commit, shards=shards, run=run, is_carried=True)


def _recounted(commit: Commit, found: Mapping[Shard, Filtered]) -> Commit:
    """Subtract the classes that went, and take the totals and statistics that were added up anew."""
    splits = {shard.split for shard in commit.shards}
    counts = {split: pairs for split, pairs in commit.class_counts.items() if split in splits}
    totals = {split: pairs for split, pairs in commit.class_totals.items() if split in splits}
    statistics = {split: own for split, own in (commit.statistics or {}).items() if split in splits}
    for split in sorted(splits.intersection(shard.split for shard, each in found.items() if each.samples)):
        results = [each for shard, each in found.items() if shard.split == split]
        remaining, sums = Counter(dict(counts.get(split, ()))), Counter[ClassLabel]()
        for each in results:
            remaining.subtract(each.counts)
            sums.update(each.totals_left)
        if split in counts:
            counts[split] = list((+remaining).items())
        if split in totals:
            totals[split] = [(name, float(total)) for name, total in sorted(sums.items())]
        if any(each.statistics_left is None for each in results):
            del statistics[split]
            _log.warning(
                "the statistics of %s are dropped: its records do not mark the padding of tiles. "
                "`normalise` needs a --rebuild.",
                listed([split]),
            )
        elif split in statistics:
            statistics |= merged_statistics({split: each.statistics_left or {}} for each in results)
    return replace(
        commit,
        class_counts=counts,
        class_totals=totals,
        statistics=None if commit.statistics is None else statistics,
    )


def _without_traces(dataset: Snapshot, left: Remainder) -> list[Commit]:
    """Take what has gone out of every list, and drop the commits that no longer hold anything.

    The next commit has to restate `withheld`.
    """
    keys, paths = {source.key for source in left.whole}, {source.path for source in left.whole}
    parts = {source.key: rows for source, rows in left.parts}
    newest = {commit.part: commit for commit in left.commits}
    emptied, commits = _emptied_splits(dataset, left.commits), []
    groups: defaultdict[str, list[str]] = defaultdict(list)  # They stay, so that no group changes its split.
    for commit in left.commits:
        is_newest = commit is newest[commit.part]
        restamped = [
            without_links_of(s, parts[s.key], commit.recipe) if s.key in parts else s
            for s in commit.restamped
            if s.key not in keys
        ]
        for split, digests in commit.groups.items():
            groups[split] += digests
        if commit.sources or restamped or is_newest:
            commit = replace(
                commit,
                is_carried=True,
                splits=[split for split in commit.splits if split not in emptied],
                groups=dict(groups),
                restamped=restamped,
                skipped=[_without_names(file, paths) for file in commit.skipped if is_newest],
                copies=[file for file in commit.copies if is_newest and file.copy_of not in paths],
                withheld=[],
                deleted=None,
                rolled_back_to=None,
            )
            commits.append(commit)
            groups.clear()
    # What only the dropped commits knew.
    commits[0] = replace(commits[0], guesses=dataset.guesses)
    commits[-1] = replace(commits[-1], meanings=dataset.meanings, features=dataset.features)
    return commits


def _without_names(file: SourceFile, paths: Collection[str]) -> SourceFile:
    """Blank the other files that the reason for setting a file aside names."""
    reason = file.reason or ""
    for path in paths:
        reason = reason.replace(path, "a deleted file")
    return replace(file, reason=reason)


def _emptied_splits(before: Snapshot, commits: Sequence[Commit]) -> set[str]:
    """Name the splits that have lost their last sample, unless the recipe names them."""
    if {"fractions", "folds", "ordered", "names"} & before.head.recipe.get("splits", {}).keys():
        return set()
    used = {shard.split for commit in commits for shard in commit.shards}
    return {split for split, shards in before.shards.items() if shards and split not in used}
