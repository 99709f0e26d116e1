"""Makes windows of neighbouring rows while reading, so that each row is stored once."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import UsageError
from shardwright.example.columns import Column, offsets_of, pc
from shardwright.example.schema import Feature
from shardwright.reader.records import Records

_LEFT_OUT = re.compile("samples.*(dropped|deleted)")  # Among the names of a dataset's counters.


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


class _Stretch(NamedTuple):
    """Stored rows that were consecutive in one source file."""

    file: tuple[Any, ...]  # Sorts in the order of conversion.
    first: int  # Its first row there.
    rows: int


def _gaps(records: Records) -> np.ndarray:
    """Find the stored rows that come after a row which is in another split, or was dropped."""
    snapshot = records.reader.snapshot
    stretches = {split: list(_stretches(records, split)) for split in snapshot.splits}
    lengths: dict[tuple[Any, ...], int] = {}
    for stretch in (stretch for own in stretches.values() for stretch in own):
        lengths[stretch.file] = max(lengths.get(stretch.file, 0), stretch.first + stretch.rows)
    # Dropped rows show as holes, except at a file's end. If some do not show, any file may have lost its end.
    holes = sum(lengths.values()) - sum(s.rows for own in stretches.values() for s in own)
    dropped = sum(n for name, n in snapshot.counters.items() if _LEFT_OUT.match(name))
    files_join = dropped <= holes and snapshot.head.part is None
    if not files_join and len(lengths) > 1:
        logging.getLogger("shardwright").warning(
            "no window reaches from one source file into the next, since rows may be missing between them."
        )
    files = sorted(lengths)
    starts = dict(
        zip(
            files, offsets_of(np.array([lengths[f] + (not files_join) for f in files])).tolist(), strict=False
        )
    )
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


def _stretches(records: Records, split: str) -> Iterator[_Stretch]:
    snapshot = records.reader.snapshot
    splits = snapshot.head.recipe.get("splits") or {}
    # Splits that are cut from the same rows share their numbers. Others each have their own.
    owner = "" if splits.get("column") or splits.get("ordered") else split
    for stored in snapshot.shards[split]:
        _, sources, positions = records.reader.index(stored)
        firsts = np.flatnonzero(np.r_[True, (np.diff(sources) != 0) | (np.diff(positions) != 1)])
        commit = (stored.commit.part.task if stored.commit.part else 0, stored.commit.version)
        rows = np.diff(firsts, append=len(positions))
        for source, first, count in zip(
            sources[firsts].tolist(), positions[firsts].tolist(), rows.tolist(), strict=True
        ):
            yield _Stretch((owner, *commit, source), first, count)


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
