"""Sharing out classes, or whole groups, among splits as nearly to their fractions as can be."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from shardwright.example.schema import ClassLabel

Held = Sequence[Mapping[ClassLabel, int]]  # For each split, what the dataset has of each class already.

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


def share_out_groups(
    strata: Sequence[tuple[str, Counter[ClassLabel]]],
    fractions: np.ndarray,
    held: Held,
    known: Mapping[str, int],
) -> tuple[np.ndarray, list[list[str]]]:
    """Put each group whole where its classes are lacking most. Returns shares, and each split's new groups.

    `strata` name their groups by seeded digests, and `known` has the splits of those that the dataset holds.
    """
    groups: dict[str, Counter[ClassLabel]] = {}
    for group, classes in strata:
        groups.setdefault(group, Counter()).update(classes)
    totals: Counter[ClassLabel] = Counter()
    for counts in (*held, *groups.values()):
        totals.update(counts)
    lacking = {
        name: fractions - np.array([counts.get(name, 0) for counts in held]) / n for name, n in totals.items()
    }

    def turn(group: str) -> tuple[bool, float, str]:
        """Place those without a choice first, and then the largest, which the small ones can even out."""
        return group not in known, -max(size / totals[name] for name, size in groups[group].items()), group

    places = dict(known)
    new: list[list[str]] = [[] for _ in fractions]
    for group in sorted(groups, key=turn):
        parts = [(name, size / totals[name]) for name, size in sorted(groups[group].items())]
        if group not in known:
            places[group] = int(np.argmax(np.sum([part * lacking[name] for name, part in parts], axis=0)))
            new[places[group]].append(group)
        for name, part in parts:
            lacking[name][places[group]] -= part
    shares = np.zeros((len(strata), len(fractions)), np.int64)
    for row, (group, classes) in enumerate(strata):
        shares[row, places[group]] = classes.total()
    return shares, new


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
