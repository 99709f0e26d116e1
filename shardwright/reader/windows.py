"""Makes windows of neighbouring rows while reading, so that each row is stored once."""

import logging
import re
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import UsageError, listed, natural_order
from shardwright.example.columns import Column, offsets_of, pc
from shardwright.example.schema import Feature
from shardwright.format.snapshot import Snapshot
from shardwright.reader.records import Records

_LEFT_OUT = re.compile("samples.*(dropped|deleted)")  # Among the names of a dataset's counters.
_UNEVEN_NUMBER = re.compile(r"\d{6}|\d{4}\D\d\d\D\d\d")  # Dates skip weekends, and jump at a month's end.


class Window(NamedTuple):
    feature: str
    offsets: np.ndarray  # Of its rows, from the sample's own.


def checked_windows(window: Any) -> dict[str, Window]:
    usage = "Give names with a feature and offsets, as in window={'past': ('temp', range(-24, 0))}."
    if not isinstance(window, Mapping) or not window:
        raise UsageError(f"window is {window!r}. {usage}")
    windows = {}
    for name, given in window.items():
        is_pair = isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)
        offsets = np.array(given[1] if is_pair else ())
        if offsets.ndim != 1 or not len(offsets) or offsets.dtype.kind not in "iu":
            raise UsageError(f"the window '{name}' is {given!r}. {usage}")
        windows[name] = Window(given[0], offsets.astype(np.int64))
    return windows


class Anchors:
    """Numbers the stored rows that have all their neighbours. It holds two numbers for each run of rows."""

    def __init__(self, bounds: np.ndarray, windows: Mapping[str, Window]) -> None:
        """`bounds` has the first row of each run of consecutive rows, and the end of the last."""
        offsets = np.concatenate([[0], *(window.offsets for window in windows.values())])
        self._firsts = bounds[:-1] - offsets.min()
        self._starts = offsets_of(np.maximum(np.diff(bounds) - np.ptp(offsets), 0))
        self.count = int(self._starts[-1])
        if bounds[-1] and not self.count:
            raise UsageError(
                f"the windows span {np.ptp(offsets) + 1} rows, and the longest run of consecutive rows here "
                f"has {np.diff(bounds).max()}. Give shorter windows, or a larger split."
            )

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        runs = self._starts.searchsorted(numbers, "right") - 1
        return np.asarray(self._firsts[runs] + numbers - self._starts[runs])


def run_bounds(records: Records, within: Feature | None) -> np.ndarray:
    """Find where the stored rows do not follow one another in the sources, or `within` changes."""
    recipe = records.reader.snapshot.head.recipe
    splits = recipe.get("splits") or {}
    if splits.get("fractions") or splits.get("folds"):
        raise UsageError(
            "window needs consecutive rows, and these splits are hashed. "
            "Convert with `splits: {ordered: {train: 0.8, test: 0.2}}`."
        )
    if (recipe.get("output") or {}).get("shuffle") is not None:
        raise _shuffled()
    bounds = [np.array([0, records.count]), _gaps(records), *(_changes(records, within) if within else ())]
    return np.unique(np.concatenate(bounds))


class _File(NamedTuple):
    """One source file, as far as it feeds one split or all. Files sort in the order of conversion."""

    split: str  # Empty if all splits are cut from the same rows.
    place: tuple[int, int, int]  # The task, the version, and its number among that commit's sources.
    name: str


class _Stretch(NamedTuple):
    """Stored rows that were consecutive in one source file."""

    file: _File
    first: int  # Its first row there.
    rows: int


def _gaps(records: Records) -> np.ndarray:
    """Find the stored rows that come after a row which is in another split, or was dropped."""
    snapshot = records.reader.snapshot
    stretches = {split: list(_stretches(records, split)) for split in snapshot.splits}
    starts = _first_rows(snapshot, [stretch for own in stretches.values() for stretch in own])
    gaps, stored = [], 0
    for split in records.splits:
        end = -1
        for stretch in stretches[split]:
            start = starts[stretch.file] + stretch.first
            if start < end:
                raise _shuffled()
            gaps += [stored] if start != end else []
            end, stored = start + stretch.rows, stored + stretch.rows
    return np.array(gaps, np.int64)


def _first_rows(snapshot: Snapshot, stretches: list[_Stretch]) -> dict[_File, int]:
    """Number the rows of all files through, skipping a number where a file may not continue the last."""
    lengths: dict[_File, int] = {}
    for file, first, rows in stretches:
        lengths[file] = max(lengths.get(file, 0), first + rows)
    # Dropped rows show as holes, except at a file's end. If some do not show, any file may have lost its end.
    holes = sum(lengths.values()) - sum(stretch.rows for stretch in stretches)
    dropped = sum(n for name, n in snapshot.counters.items() if _LEFT_OUT.match(name))
    are_whole = dropped <= holes and snapshot.head.part is None
    joins = _joins(snapshot, lengths) if are_whole else set()
    files, starts = sorted(lengths), [0]
    for pair in pairwise(files):
        starts.append(starts[-1] + lengths[pair[0]] + (pair not in joins))
    if apart := [b.name for a, b in pairwise(files) if a.split == b.split and (a, b) not in joins]:
        logging.getLogger("shardwright").warning(
            "no window reaches into these files from the one that was converted before, "
            "since rows may be missing between them, or their names are in another order: %s",
            listed(apart, 5),
        )
    return dict(zip(files, starts, strict=False))


def _joins(snapshot: Snapshot, files: Iterable[_File]) -> set[tuple[_File, _File]]:
    """Pair each file with the next by name, unless one between them was set aside, or its number is skipped.

    The order of conversion does not tell: day_10 is converted right after day_1, and a late file last.
    """
    absent = sorted(natural_order(file.key) for file in (*snapshot.skipped, *snapshot.withheld))
    by_name = sorted((file.split, natural_order(file.name), file) for file in files)
    steps = {
        (first, second): 0 if _UNEVEN_NUMBER.search(first.name) else _step(before, after)
        for (_, before, first), (_, after, second) in pairwise(by_name)
        if bisect_left(absent, after) <= bisect_right(absent, before)
    }
    usual = statistics.median_low([step for step in steps.values() if step] or [0])
    return {pair for pair, step in steps.items() if step <= usual}


def _step(before: list[Any], after: list[Any]) -> int:
    """Return by how much a number grows, if that is the only piece in which two names differ, or else 0."""
    changes = [(old, new) for old, new in zip_longest(before, after) if old != new]
    is_counter = len(changes) == 1 and all(isinstance(piece, int) for piece in changes[0])
    return changes[0][1] - changes[0][0] if is_counter else 0


def _stretches(records: Records, split: str) -> Iterator[_Stretch]:
    snapshot = records.reader.snapshot
    splits = snapshot.head.recipe.get("splits") or {}
    owner = "" if splits.get("column") or splits.get("ordered") else split
    for stored in snapshot.shards[split]:
        _, sources, positions = records.reader.index(stored)
        firsts = np.flatnonzero(np.r_[True, (np.diff(sources) != 0) | (np.diff(positions) != 1)])
        commit, rows = stored.commit, np.diff(firsts, append=len(positions))
        for source, first, count in np.stack([sources[firsts], positions[firsts], rows], axis=1).tolist():
            place = commit.part.task if commit.part else 0, commit.version, source
            yield _Stretch(_File(owner, place, commit.sources[source].key), first, count)


def _changes(records: Records, feature: Feature) -> Iterator[np.ndarray]:
    if feature.shape:
        raise UsageError(f"within needs one value for each row, and '{feature.name}' is an array.")
    done, last = 0, None
    for samples, columns in records.reader.columns(records.splits, [feature]):
        column = columns[feature.name]
        both = column if last is None else Column.concatenate([last, column])
        values, present = both.values, both.presence
        differs = pc.not_equal(values[1:], values[:-1]) if both.is_text else values[1:] != values[:-1]
        yield done + (last is None) + np.flatnonzero(np.asarray(differs) | ~present[1:] | ~present[:-1])
        done, last = done + samples, column.slice(samples - 1, samples)


def _shuffled() -> UsageError:
    return UsageError(
        "window needs consecutive rows, and these were shuffled when they were stored. "
        "Convert them without a shuffle: `batches` shuffles the windows."
    )
