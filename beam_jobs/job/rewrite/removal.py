"""Takes samples out of a dataset's commits. It rewrites only the shards that hold one."""

import base64
import logging
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from beam_jobs.job.rewrite.copier import Copier, Input
from beam_jobs.job.rewrite.filter_shard import Filtered, FilterTask, filter_shard
from beam_jobs.job.rewrite.task_pipeline import Workers
from shardwright.errors import listed
from shardwright.format.index import unpack_positions
from shardwright.format.manifest import Commit, Removal, Shard, SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.format.source_lists import column
from transforms.core.context import DeletedRows
from transforms.core.files import ROWS_MARK
from transforms.expressions import Program
from transforms.read.content import row_digest
from transforms.weights.counters import ClassCounter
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
    dataset: Snapshot, keys: Set[str], where: Program | None, copier: Copier, workers: Workers
) -> Remainder:
    """Take out the sources with these keys, or else the samples for which `where` is true."""
    going = [_numbers(commit, keys) for commit in dataset.commits]
    plans = [list(_tasks(c, numbers, bool(where))) for c, numbers in zip(dataset.commits, going, strict=True)]
    results = iter(workers.map(partial(filter_shard, copier, where), [t for plan in plans for t in plan]))
    left = Remainder()
    for commit, numbers, plan in zip(dataset.commits, going, plans, strict=True):
        found = {task.shard: next(results) for task in plan}
        if numbers and len(numbers) == len(commit.sources):  # No shard has to be read.
            found = {shard: Filtered(None, shard.records, shard.bytes) for shard in commit.shards}
        is_touched = numbers or any(each.samples for each in found.values())
        left.commits.append(_amended(commit, set(numbers), found, dataset, left) if is_touched else commit)
    left.commits = _without_traces(dataset, left)
    old, new = (list(each.class_weights()) for each in (dataset, Snapshot(dataset.folder, left.commits)))
    if new and isinstance(new[0], str) and new != old[: len(new)]:
        _log.warning(
            "a class has no sample left, which changes the numbers of others: the order is now %s. "
            "A model that was trained before no longer fits.",
            listed(new),
        )
    return left


def close_gaps(commits: Sequence[Commit], before: Snapshot, copier: Copier, workers: Workers) -> list[Commit]:
    """Name each split's shards 0 to n - 1 again, as TFDS and appends need. The last commit is the draft.

    New shards take the free numbers. If there are too few, the shards with the last numbers are copied there.
    """
    if copier.spec.names_files:
        return list(commits)
    series = defaultdict(list)
    for commit in commits:
        for shard in commit.shards:
            series[commit.part, shard.split].append((shard, commit is commits[-1]))
    moves: dict[Shard, str] = {}
    for (part, split), shards in series.items():
        names = copier.names(split, len(shards), part)
        taken = {shard.name for shard, is_new in shards if not is_new}.intersection(names)
        homeless = (shard for shard, is_new in shards if is_new or shard.name not in taken)
        moves |= zip(homeless, (name for name in names if name not in taken), strict=True)
    placed = {shard for commit in before.commits for shard in commit.shards}.difference(commits[-1].shards)
    copies = [(shard, name) for shard, name in moves.items() if shard in placed]
    moved = {shard: replace(shard, name=name) for shard, name in moves.items()}
    moved |= zip((shard for shard, _ in copies), workers.map(partial(_copy, copier), copies), strict=True)
    return [
        _with_shards(commit, [moved.get(shard, shard) for shard in commit.shards])
        if commit is not commits[-1]
        else replace(commit, shards=[moved[shard] for shard in commit.shards])
        for commit in commits
    ]


def without_links_of(source: SourceFile, deleted: DeletedRows, recipe: Mapping[str, Any]) -> SourceFile:
    """Forget the files that a table's deleted rows load: keep those that another row is known to load."""
    if not any(spec.get("load") for spec in recipe.get("features", {}).values()):
        return source
    rows = np.frombuffer(base64.b64decode(source.row_digests or ""), "<u8").copy()
    positions = np.concatenate([own[own < len(rows)] for own in deleted.values()])
    gone, rows[positions] = set(rows[positions].tolist()), 0
    used, partners = set(rows.tolist()) - gone, len(recipe.get("source", {}).get("files", ())) - 1
    linked = {
        name: stamp
        for place, (name, stamp) in enumerate(source.linked.items())
        if place < partners
        or (stamp.fingerprint or "").startswith(ROWS_MARK)
        or int.from_bytes(row_digest([stamp]), "little") in used
    }
    return replace(source, linked=linked, row_digests=base64.b64encode(rows.data).decode() or None)


def _copy(copier: Copier, task: tuple[Shard, str]) -> Shard:
    shard, name = task
    return copier.write(name, shard.split, copier.read(Input(shard)), shard.id)


def _index_numbers(commit: Commit) -> list[int]:
    """Return the number by which the record indexes know each of the commit's sources."""
    every = np.arange(len(commit.sources) + len(commit.removed_sources))
    return list(np.delete(every, np.array(commit.removed_sources, int)).tolist())


def _numbers(commit: Commit, keys: Set[str]) -> list[int]:
    places = [place for place, key in enumerate(column(commit.sources, "key")) if key in keys] if keys else []
    return list(map(_index_numbers(commit).__getitem__, places)) if places else []


def _tasks(commit: Commit, numbers: list[int], reads_all: bool) -> Iterator[FilterTask]:
    """Yield a task for each shard that may lose samples, or whose statistics are summed with one's."""
    if not reads_all and len(numbers) in (0, len(commit.sources)):
        return
    within = {
        shard: numbers[bisect_left(numbers, shard.sources[0]) : bisect_right(numbers, shard.sources[1])]
        for shard in commit.shards
    }
    splits = {shard.split for shard, own in within.items() if own or reads_all}
    for shard, own in within.items():
        measured = list((commit.statistics or {}).get(shard.split, ())) if shard.split in splits else []
        if own or reads_all or measured:
            yield FilterTask(shard, own, measured)


def _amended(
    commit: Commit, going: set[int], found: Mapping[Shard, Filtered], dataset: Snapshot, left: Remainder
) -> Commit:
    """Return a commit without the samples that were found, and add those to what has gone."""
    positions: defaultdict[int, defaultdict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for shard, each in found.items():
        for number, packed in each.positions.items():
            positions[number][split_digest(shard.split)].append(unpack_positions(packed))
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
    """Subtract the classes that went, and take the statistics that were measured again."""
    splits = {shard.split for shard in commit.shards}
    counts = {split: pairs for split, pairs in commit.class_counts.items() if split in splits}
    totals = {split: pairs for split, pairs in commit.class_totals.items() if split in splits}
    statistics = {split: own for split, own in (commit.statistics or {}).items() if split in splits}
    for split in sorted(splits.intersection(shard.split for shard, each in found.items() if each.samples)):
        results, gone = [each for shard, each in found.items() if shard.split == split], ClassCounter()
        for each in results:
            gone.add(each.classes)
        if split in counts:
            counts[split] = [
                (name, n - gone.counts[name]) for name, n in counts[split] if n > gone.counts[name]
            ]
        if split in totals:
            has_all, present = commit.label and commit.label.multilabel, dict(counts.get(split, ()))
            totals[split] = [
                (c, n - float(gone.totals[c])) for c, n in totals[split] if has_all or c in present
            ]
        if any(each.statistics is None for each in results):
            del statistics[split]
            _log.warning(
                "the statistics of %s are dropped: its records do not mark the padding of tiles. "
                "`normalise` needs a --rebuild.",
                listed([split]),
            )
        elif split in statistics:
            statistics |= merged_statistics({split: each.statistics or {}} for each in results)
    return replace(
        commit,
        class_counts=counts,
        class_totals=totals,
        statistics=None if commit.statistics is None else statistics,
    )


def _without_traces(dataset: Snapshot, left: Remainder) -> list[Commit]:
    """Take what has gone out of every list, and drop the commits that no longer hold anything.

    The next commit has to restate what only the newest one says: `withheld`, `deleted` and `oldest_version`.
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
