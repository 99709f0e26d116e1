"""Sharing out classes, or whole groups, among splits as nearly to their fractions as can be."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from shardwright.example.schema import ClassLabel

Held = Sequence[Mapping[ClassLabel, int]]  # For each split, what the dataset has of each class already.

NEW = -1  # In place of the split of a group that has none yet.

_ROUNDING = 1e-9
_FURTHEST_LOOK_AHEAD = 1000


def share_out_classes(
    strata: Sequence[tuple[ClassLabel, int]], fractions: np.ndarray, held: Held, seed: int
) -> np.ndarray:
    """Return, for each class and size in `strata`, how many of those samples each split gets."""
    totals: Counter[ClassLabel] = Counter()
    for name, size in strata:
        totals[name] += size
    sizes = np.array([sum(counts.values()) for counts in held])
    owed = fractions * sizes.sum() - sizes
    quotas = {}
    for name in sorted(totals, key=lambda name: _draw(name, seed)):
        before = np.array([counts.get(name, 0) for counts in held])
        quotas[name] = _apportion(before, totals[name], fractions, owed) - before
        owed += fractions * totals[name] - quotas[name]
    shares = np.zeros((len(strata), len(fractions)), np.int64)
    for row, (name, size) in enumerate(strata):
        # In proportion to what is left of the quotas, rounded from a random start.
        left, start = totals[name], _draw((name, row), seed) % totals[name]
        ends = [(end * size + start) // left for end in quotas[name].cumsum().tolist()]
        shares[row] = np.diff(ends, prepend=0)
        quotas[name], totals[name] = quotas[name] - shares[row], left - size
    return shares


def place_groups(
    groups: np.ndarray,
    codes: np.ndarray,
    sizes: np.ndarray,
    classes: Sequence[ClassLabel],
    fractions: np.ndarray,
    held: Held,
    known: np.ndarray,
) -> np.ndarray:
    """Put each group whole where its classes are lacking most, and return the number of its split.

    Args:
        groups: The group of each entry. They are numbered in a seeded order, which breaks ties.
        codes: The class of each entry, as an index into `classes`.
        sizes: The samples of each entry.
        classes: Their names.
        fractions: Of each split.
        held: What each split has already.
        known: For each group, the split in which the dataset holds it, or NEW. One without an entry stays so.
    """
    if not len(groups):
        return known
    order = np.lexsort((codes, groups))
    groups, codes = groups[order], codes[order]
    firsts = np.flatnonzero(np.append(True, (groups[1:] != groups[:-1]) | (codes[1:] != codes[:-1])))
    groups, codes, sizes = (
        groups[firsts],
        codes[firsts],
        np.add.reduceat(sizes[order], firsts, dtype=np.int64),
    )
    del order, firsts
    before = np.array([[counts.get(name, 0) for counts in held] for name in classes])
    totals = np.maximum(1, before.sum(axis=1) + sums(codes, sizes, len(classes)))
    lacking, parts = (fractions - before / totals[:, None]).tolist(), sizes / totals[codes]
    bounds, places = np.flatnonzero(np.diff(groups, prepend=-1, append=-1)), known.copy()
    # Those without a choice go first, and then the largest, which the small ones can even out.
    for turn in np.lexsort((-np.maximum.reduceat(parts, bounds[:-1]), known[groups[bounds[:-1]]] == NEW)):
        start, stop = bounds[turn : turn + 2].tolist()
        group = groups.item(start)
        own = [(lacking[codes.item(at)], parts.item(at)) for at in range(start, stop)]
        if (place := known.item(group)) == NEW:
            gains = [0.0] * len(fractions)
            for needs, part in own:
                gains = [gain + part * need for gain, need in zip(gains, needs, strict=True)]
            places[group] = place = gains.index(max(gains))
        for needs, part in own:
            needs[place] -= part
    return places


def sums(keys: np.ndarray, counts: np.ndarray, length: int) -> np.ndarray:
    """Sum the counts of each key from 0 to `length`."""
    return np.bincount(keys, counts, length).astype(np.int64)


class HashCut:
    """Divides one class's samples among the splits in the order of their hashes, across several ranges.

    The hashes are uniform, so where each cut falls is nearly known. Only those close to it are kept, which
    takes memory for about the square root of the samples.
    """

    def __init__(self, shares: np.ndarray) -> None:
        total, self._ranks = int(shares.sum()), shares.cumsum()[:-1]
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, the chance of a cut outside this is below 1e-30.
        self._windows = self._ranks[:, None] / total + np.array([-6, 6]) / math.sqrt(total)
        self._below: list[np.ndarray] = []
        self._near: list[list[np.ndarray]] = []
        self._sizes: list[int] = []

    def add(self, hashes: np.ndarray) -> None:
        """Take the sorted hashes of the next range."""
        bounds = (hashes / 2.0**64).searchsorted(self._windows)
        self._below.append(bounds[:, 0])
        self._near.append([hashes[low:high].copy() for low, high in bounds.tolist()])
        self._sizes.append(len(hashes))

    def shares(self) -> np.ndarray:
        """Return, for each range, how many of its samples each split gets."""
        ends = np.array(self._below)
        for cut, (rank, near) in enumerate(zip(self._ranks, zip(*self._near, strict=True), strict=True)):
            owners = np.repeat(np.arange(len(near)), list(map(len, near)))
            lowest = np.concatenate(near).argsort(kind="stable")[: max(0, rank - ends[:, cut].sum())]
            ends[:, cut] += np.bincount(owners[lowest], minlength=len(near))
        return np.diff(np.column_stack([ends, self._sizes]), prepend=0)


def _apportion(before: np.ndarray, added: int, fractions: np.ndarray, owed: np.ndarray) -> np.ndarray:
    """Return a class's counts by split with `added` more samples, each within one of its exact share.

    Spare samples go to the splits that rounding has cost most, `owed`, unless a later append could then not
    stay within one. Then they go to those whose next sample is due soonest, which always can.
    """
    total = int(before.sum()) + added
    exact = fractions * total
    counts = np.maximum(before, np.floor(exact + _ROUNDING).astype(np.int64))
    while counts.sum() > total:  # Only after samples that this function did not place.
        counts[np.argmax(np.where(counts > before, counts - exact, -np.inf))] -= 1
    open_splits = np.flatnonzero(counts < exact - _ROUNDING)
    later = total + np.arange(min(_FURTHEST_LOOK_AHEAD, int(1 / fractions.min()) + 2))
    due = np.floor(later[:, None] * fractions + _ROUNDING)
    for priority in (counts - before - fractions * added - owed, (counts + 1) / fractions):
        result = counts.copy()
        result[open_splits[priority[open_splits].argsort(kind="stable")][: total - counts.sum()]] += 1
        if (np.maximum(result, due).sum(axis=1) <= later).all():
            break
    return result


def _draw(key: object, seed: int) -> int:
    return xxhash.xxh64_intdigest(repr(key).encode(), seed)
