"""Decides which samples each step of an epoch has, as a pure function of the seed and the epoch.

An order maps positions in the epoch to sample numbers. It is computed for the positions that are asked for,
so a job can resume anywhere, and no permutation is ever held in memory.
"""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from shardwright.errors import UsageError
from shardwright.example.columns import offsets_of

Order = Callable[[np.ndarray, int], np.ndarray]  # From positions and the epoch's key to sample numbers.

_ROUNDS = 8
_LEAST_SIDE = 8  # A Feistel network on a smaller grid favours some orders.
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)
_ROUND_KEYS = np.arange(1, _ROUNDS + 1, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
_SHARDS_AT_ONCE = 16


def epoch_key(seed: int, epoch: int) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed} {epoch}".encode())


def permute(positions: np.ndarray, size: Any, key: int, variant: Any = 0) -> np.ndarray:
    """Look positions up in a pseudo-random permutation of `range(size)`, chosen by `key` and `variant`.

    `size` and `variant` are numbers, or arrays with an entry for each position. The permutation is a Feistel
    network on a square grid that holds `size`; a result beyond `size` goes through the network again.
    """
    size = np.atleast_1d(size).astype(np.uint64)
    keys = _mix(np.atleast_1d(variant).astype(np.uint64)) ^ np.uint64(key)
    side = np.maximum(np.ceil(np.sqrt(size)), _LEAST_SIDE).astype(np.uint64)
    result = _feistel(positions.astype(np.uint64), side, keys)
    while len(rows := np.flatnonzero(result >= size)):
        result[rows] = _feistel(result[rows], *(a[rows] if len(a) > 1 else a for a in (side, keys)))
    return result.view(np.int64)


def _feistel(values: np.ndarray, side: np.ndarray, keys: np.ndarray) -> np.ndarray:
    left, right = np.divmod(values, side)
    for round_key in _ROUND_KEYS[:, None] + keys:
        left += (_mix(right + round_key) >> _HALF) * side >> _HALF
        # The remainder by `side`, without a division: below it, the difference wraps round and is larger.
        left, right = right, np.minimum(left, left - side)
    return np.asarray(left * side + right)


def _mix(values: np.ndarray) -> np.ndarray:
    values = values * _MIXERS[0]
    values ^= values >> _HALF
    values *= _MIXERS[1]
    return values


class Stored:
    """The order in which the samples are stored."""

    def __call__(self, positions: np.ndarray, key: int) -> np.ndarray:
        return positions


@dataclass(frozen=True)
class Shuffled:
    """One permutation of all samples."""

    count: int

    def __call__(self, positions: np.ndarray, key: int) -> np.ndarray:
        return permute(positions, self.count, key)


class Balanced:
    """Draws each class in proportion to its count times its weight.

    Within a class, no sample is drawn again before all the others have been drawn.
    """

    def __init__(self, classes: np.ndarray, weights: np.ndarray) -> None:
        """`classes` has each sample's place in `weights`."""
        self._count = len(classes)
        self._members = classes.argsort(kind="stable").astype(np.min_scalar_type(self._count))
        self._sizes = np.bincount(classes, minlength=len(weights))
        self._firsts = offsets_of(self._sizes)
        self._mass = np.cumsum(self._sizes * weights.astype(np.float64))
        if self._count and not self._mass[-1] > 0:
            raise UsageError("balance=True has nothing to draw: every sample weighs 0.")

    def __call__(self, positions: np.ndarray, key: int) -> np.ndarray:
        # Rounded by the key, so that a class whose share is below one sample is drawn in some epochs.
        ends = np.floor(self._mass / self._mass[-1] * self._count + (key % 998 + 1) / 1000).astype(np.int64)
        draws = permute(positions, self._count, key)
        classes = ends.searchsorted(draws, "right")
        sizes = self._sizes[classes]
        members = permute(draws % sizes, sizes, key, classes + 1)
        return self._members[self._firsts[classes] + members].astype(np.int64)


class Buffered:
    """A shuffle for shards that are read from start to end, since they are compressed or remote.

    The shards are shuffled and taken 16 at a time. Those are cut into parts of `buffer` samples, each with
    the next records of all 16, and each part is shuffled.
    """

    def __init__(self, shard_sizes: np.ndarray, buffer: int) -> None:
        self._sizes, self._buffer = shard_sizes, buffer
        self._latest: tuple[int, tuple[np.ndarray, ...]] | None = None

    def __call__(self, positions: np.ndarray, key: int) -> np.ndarray:
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._runs(key)
        parts, runs, firsts = latest[1]
        part = parts.searchsorted(positions, "right") - 1
        places = parts[part] + permute(positions - parts[part], parts[part + 1] - parts[part], key, part + 1)
        run = runs.searchsorted(places, "right") - 1
        return np.asarray(firsts[run] + places - runs[run])

    def _runs(self, key: int) -> tuple[np.ndarray, ...]:
        """Return the positions at which parts and runs of records start, and each run's first sample."""
        shards, starts = permute(np.arange(len(self._sizes)), len(self._sizes), key), offsets_of(self._sizes)
        lengths, firsts = [], []
        for group in np.array_split(shards, -(-len(shards) // _SHARDS_AT_ONCE)):
            parts = max(1, -(-int(self._sizes[group].sum()) // self._buffer))
            cuts = np.arange(parts + 1)[:, None] * self._sizes[group] // parts
            lengths.append(np.diff(cuts, axis=0))
            firsts.append((starts[group] + cuts[:-1]).ravel())
        return (
            offsets_of(np.concatenate([each.sum(axis=1) for each in lengths])),
            offsets_of(np.concatenate([each.ravel() for each in lengths])),
            np.concatenate(firsts),
        )


@dataclass(frozen=True)
class Steps:
    """Cuts an epoch into steps of `batch_size * workers` positions, and gives one worker's part of each."""

    count: int  # Of samples.
    batch_size: int
    worker: int = 0
    workers: int = 1
    drop_remainder: bool = False
    is_filled: bool = False  # The last step is filled up with repeats.

    def __len__(self) -> int:
        whole, rest = divmod(self.count, self.batch_size * self.workers)
        return whole + (rest > 0 and not self.drop_remainder)

    def positions(self, steps: range) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the steps' positions in turn and, if steps are filled, a mask that is False on repeats."""
        firsts = (
            np.arange(steps.start, steps.stop, steps.step) * self.workers + self.worker
        ) * self.batch_size
        positions = (firsts[:, None] + np.arange(self.batch_size)).ravel()
        valid = positions < self.count
        return (positions % self.count, valid) if self.is_filled else (positions[valid], None)


def checked_worker(worker: Any) -> tuple[int, int]:
    if worker is None:
        return 0, 1
    is_pair = isinstance(worker, tuple | list) and len(worker) == 2
    if not (is_pair and all(isinstance(n, numbers.Integral) for n in worker) and 0 <= worker[0] < worker[1]):
        raise UsageError(f"worker is {worker!r}. Give (index, count), with the index from 0.")
    return int(worker[0]), int(worker[1])


def checked_number(name: str, value: Any, least: int | None = None) -> int:
    if not isinstance(value, numbers.Integral) or (least is not None and int(value) < least):
        bound = "" if least is None else f" of at least {least}"
        raise UsageError(f"{name} is {value!r}. Give a whole number{bound}.")
    return int(value)
