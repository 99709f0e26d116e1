"""Where shards begin and end. That depends on the recipe and the sources alone, never on the workers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from transforms.explode.ranges import SampleRange
from transforms.recipe.model import OutputSpec


@dataclass(frozen=True)
class Segments:
    """Segments of many ranges, in source order. The last axis of the 2-D arrays is the split."""

    ranges: np.ndarray  # Which range each is in.
    starts: np.ndarray
    stops: np.ndarray
    firsts: np.ndarray  # How many of the split's samples come before it.
    counts: np.ndarray

    @classmethod
    def of(cls, ranges: Sequence[SampleRange], splits: Sequence[str]) -> tuple[Self, np.ndarray]:
        """The segments, and their sizes in bytes by split."""
        tallies = [samples.tally for samples in ranges if samples.tally]
        lengths = [len(tally.bounds) - 1 for tally in tallies]
        counts, sizes = np.zeros((2, sum(lengths), len(splits)), np.int64)
        column = {split: index for index, split in enumerate(splits)}
        for tally, end, length in zip(tallies, itertools.accumulate(lengths), lengths, strict=True):
            for split in tally.counts:
                counts[end - length : end, column[split]] = tally.counts[split]
                sizes[end - length : end, column[split]] = tally.sizes[split]
        starts = np.concatenate([tally.bounds[:-1] for tally in tallies])
        stops = np.concatenate([tally.bounds[1:] for tally in tallies])
        return cls(
            np.repeat(np.arange(len(tallies)), lengths), starts, stops, counts.cumsum(0) - counts, counts
        ), sizes

    def __len__(self) -> int:
        return len(self.ranges)

    def subset(self, which: np.ndarray) -> "Segments":
        return Segments(
            *(array[which] for array in (self.ranges, self.starts, self.stops, self.firsts, self.counts))
        )


class Cut(NamedTuple):
    """Consecutive samples of one split, counted within it."""

    window: int  # The segment where its stretch of the sources begins. Cuts that share it are read together.
    split: int
    start: int
    stop: int


def cut_shards(segments: Segments, sizes: np.ndarray, files: np.ndarray, output: OutputSpec) -> list[Cut]:
    """`files` has each segment's file number. No cut is empty, and those of a split come in order."""
    ends = np.vstack([segments.firsts, segments.firsts[-1] + segments.counts[-1]])
    whole = [(0, len(segments))]
    stretches = _equal_runs(files) if output.names_files else whole
    if output.size_limit and not output.shuffle:
        return cut_by_size(segments, sizes, output.size_limit, stretches)
    cuts: list[Cut] = []
    for split, column in enumerate(np.ascontiguousarray(ends.T)):
        if output.files_per_shard:
            bounds = _by_files(column, files, output.files_per_shard, only_split=ends.shape[1] == 1)
        else:
            bounds = [
                bound
                for first, last in stretches
                for bound in _by_count(
                    int(column[first]),
                    int(column[last]),
                    int(sizes[:, split].sum()) if output.shuffle else 0,
                    output,
                )
            ]
        edges = np.unique([*bounds, column[-1]])
        windows = np.searchsorted(column, edges[:-1], "right") - 1
        cuts += map(Cut, windows.tolist(), itertools.repeat(split), edges[:-1].tolist(), edges[1:].tolist())
    return sorted(cuts)


def cut_by_size(
    segments: Segments, sizes: np.ndarray, limit: int, stretches: Sequence[tuple[int, int]]
) -> list[Cut]:
    """Where splits are interleaved, all end their shard when one is full, so each segment is read once."""
    splits = range(sizes.shape[1])
    interleaved = bool((np.count_nonzero(segments.counts, axis=1) > 1).any())
    ends = np.vstack([segments.firsts, segments.firsts[-1] + segments.counts[-1]]).T.copy()
    totals = np.vstack([np.zeros_like(sizes[:1]), sizes.cumsum(0)]).T.copy()
    cuts = []
    for together in [splits] if interleaved else [[split] for split in splits]:
        for first, last in stretches:
            while (
                first := min(int(ends[s].searchsorted(ends[s, first], "right")) - 1 for s in together)
            ) < last:
                full = min(
                    int(totals[s].searchsorted(totals[s, first] + limit, "right")) - 1 for s in together
                )
                stop = min(last, max(first + 1, full))
                cuts += [Cut(first, s, int(ends[s, first]), int(ends[s, stop])) for s in together]
                first = stop
    return sorted(cut for cut in cuts if cut.start < cut.stop)


def _by_count(start: int, stop: int, total_bytes: int, output: OutputSpec) -> Sequence[int]:
    if output.samples_per_shard:
        return range(start, stop, output.samples_per_shard)
    # Shuffled samples cannot be weighed shard by shard, so their mean size decides.
    count = stop - start
    shards = output.num_shards or -(-count // max(1, (output.size_limit or 0) * count // max(1, total_bytes)))
    shards = min(shards, count)
    return [start + index * (count // shards) + min(index, count % shards) for index in range(shards)]


def _by_files(ends: np.ndarray, files: np.ndarray, per_shard: int, *, only_split: bool) -> list[int]:
    """A file with no sample of the split does not count, unless there is just one split."""
    used = np.flatnonzero(np.diff(ends))
    ranks = files[used] if only_split else np.unique(files[used], return_inverse=True)[1]
    return [int(ends[used[first]]) for first, _ in _equal_runs(ranks // per_shard)]


def _equal_runs(values: np.ndarray) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]))
