"""Where shards begin and end. That depends on the recipe and the sources alone, never on the workers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from shardwright.example.columns import distinct
from transforms.recipe.output import OutputSpec
from transforms.weights.count import CountedRange


@dataclass(frozen=True)
class Segments:
    """Segments of many ranges, in source order. The last axis of the 2-D arrays is the split."""

    ranges: np.ndarray  # Which range each is in.
    files: np.ndarray  # Which file of its range's batch.
    starts: np.ndarray
    stops: np.ndarray
    firsts: np.ndarray  # How many of the split's samples come before it.
    counts: np.ndarray

    @classmethod
    def of(cls, ranges: Sequence[CountedRange], splits: Sequence[str]) -> tuple[Self, np.ndarray]:
        """Join the segments of the ranges, and return them with their sizes in bytes by split."""
        counted = [each.counts for each in ranges]
        lengths = [len(one.bounds) - 1 for one in counted]
        counts, sizes = np.zeros((2, sum(lengths), len(splits)), np.int64)
        column = {split: index for index, split in enumerate(splits)}
        for one, end, length in zip(counted, itertools.accumulate(lengths), lengths, strict=True):
            for split in one.samples:
                counts[end - length : end, column[split]] = one.samples[split]
                sizes[end - length : end, column[split]] = one.sizes[split]
        starts = np.concatenate([one.bounds[:-1] for one in counted])
        stops = np.concatenate([one.bounds[1:] for one in counted])
        files = np.concatenate([each.samples.batch.file_indices(each.counts.bounds[:-1]) for each in ranges])
        owners = np.repeat(np.arange(len(counted)), lengths)
        return cls(owners, files, starts, stops, counts.cumsum(0) - counts, counts), sizes

    def __len__(self) -> int:
        return len(self.ranges)

    def subset(self, which: np.ndarray) -> "Segments":
        return Segments(*(getattr(self, field.name)[which] for field in fields(self)))

    def feeding(self, split: int, start: int, stop: int) -> np.ndarray:
        """Return the segments that hold these samples of a split."""
        used, firsts = self._by_split[split]
        return used[firsts.searchsorted(start, "right") - 1 : firsts.searchsorted(stop)]

    @cached_property
    def _by_split(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (used := np.flatnonzero(n), self.firsts[used, split]) for split, n in enumerate(self.counts.T)
        ]

    @property
    def ends(self) -> np.ndarray:
        """Return, for each split, how many of its samples come before each segment and after the last."""
        return np.vstack([self.firsts, self.firsts[-1] + self.counts[-1]]).T.copy()


class ShardBounds(NamedTuple):
    """The samples of one shard, counted within its split."""

    first_segment: int  # Where its reading begins. Shards that share it are read together.
    split: int
    start: int
    stop: int


def cut_shards(
    segments: Segments, sizes: np.ndarray, files: np.ndarray, output: OutputSpec
) -> list[ShardBounds]:
    """Cut each split into shards, in order and none empty. `files` has each segment's file number."""
    spans = _equal_spans(files) if output.names_files else [(0, len(segments))]
    if output.size_limit and not output.shuffle:
        return cut_by_size(segments, sizes, output.size_limit, spans)
    shards: list[ShardBounds] = []
    for split, column in enumerate(segments.ends):
        if output.files_per_shard:
            bounds = _by_files(column, files, output.files_per_shard, only_split=sizes.shape[1] == 1)
        else:
            size = int(sizes[:, split].sum()) if output.shuffle else 0
            bounds = [n for span in spans for n in _by_count(column[list(span)].tolist(), size, output)]
        edges = distinct(np.array(bounds, np.int64), column[-1:])
        windows = np.searchsorted(column, edges[:-1], "right") - 1
        shards += map(
            ShardBounds, windows.tolist(), itertools.repeat(split), edges[:-1].tolist(), edges[1:].tolist()
        )
    return sorted(shards)


def cut_by_size(
    segments: Segments, sizes: np.ndarray, limit: int, spans: Sequence[tuple[int, int]]
) -> list[ShardBounds]:
    """Cut shards by size. Interleaved splits all end theirs when one is full, so a segment is read once."""
    splits = range(sizes.shape[1])
    interleaved = bool((np.count_nonzero(segments.counts, axis=1) > 1).any())
    ends = segments.ends
    totals = np.vstack([np.zeros_like(sizes[:1]), sizes.cumsum(0)]).T.copy()
    shards = []
    for together in [splits] if interleaved else [[split] for split in splits]:
        for first, last in spans:
            while (
                first := min(int(ends[s].searchsorted(ends[s, first], "right")) - 1 for s in together)
            ) < last:
                full = min(
                    int(totals[s].searchsorted(totals[s, first] + limit, "right")) - 1 for s in together
                )
                stop = min(last, max(first + 1, full))
                shards += [ShardBounds(first, s, int(ends[s, first]), int(ends[s, stop])) for s in together]
                first = stop
    return sorted(shard for shard in shards if shard.start < shard.stop)


def _by_count(ends: list[int], total_bytes: int, output: OutputSpec) -> Sequence[int]:
    start, stop = ends
    if output.samples_per_shard:
        return range(start, stop, output.samples_per_shard)
    # For a shuffle the mean size decides at first; see `within_size_limit`.
    count = stop - start
    shards = output.num_shards or -(-count // max(1, (output.size_limit or 0) * count // max(1, total_bytes)))
    shards = min(shards, count)
    return [start + index * (count // shards) + min(index, count % shards) for index in range(shards)]


def _by_files(ends: np.ndarray, files: np.ndarray, per_shard: int, *, only_split: bool) -> list[int]:
    """Start a shard every so many files. With several splits, files without this one do not count."""
    used = np.flatnonzero(np.diff(ends))
    ranks = files[used] if only_split else np.unique(files[used], return_inverse=True)[1]
    return [int(ends[used[first]]) for first, _ in _equal_spans(ranks // per_shard)]


def _equal_spans(values: np.ndarray) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]))
