"""Windows that start anew wherever a column's value changes."""

from dataclasses import dataclass, field

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import pc
from transforms.explode.grid import Grid, tile_count
from transforms.recipe.features import Tiles
from transforms.sources.api import ArraySource, Field

_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True, kw_only=True)
class WindowGrid(Grid):
    """The windows of runs of rows, numbered through. Runs too short for a window are left out."""

    starts: np.ndarray = field(compare=False)  # Each run's first row,
    ends: np.ndarray = field(compare=False)  # the end of its last,
    firsts: np.ndarray = field(compare=False)  # and the number of its first window.
    rows_dropped: int

    @classmethod
    def within(cls, source: ArraySource, name: str, column: Field, tiles: Tiles) -> "WindowGrid":
        """Read a column, and lay windows over each run of rows in which it stays the same."""
        bounds = _run_bounds(source, name, column)
        lengths, (size,), (stride,) = np.diff(bounds), tiles.sizes, tiles.strides
        distinct, runs, inverse = np.unique(lengths, return_index=True, return_inverse=True)
        found = np.zeros(len(distinct), np.int64)
        for index in runs.argsort().tolist():
            try:
                found[index] = tile_count(
                    f"the run of one '{name}'", int(distinct[index]), size, stride, tiles.edge
                )
            except SourceError as error:
                raise SourceError(f"{source.locate(int(bounds[runs[index]]))}: {error}") from None
        counts = found[inverse]
        used = counts > 0
        reached = np.minimum(lengths, (counts - 1) * stride + max(size, stride))[used]
        return cls(
            (int(bounds[-1]),),
            (int(counts.sum()),),
            (size,),
            (stride,),
            starts=bounds[:-1][used],
            ends=bounds[1:][used],
            firsts=(counts.cumsum() - counts)[used],
            rows_dropped=int(bounds[-1] - reached.sum()),
        )

    @property
    def dropped(self) -> int:
        return self.rows_dropped

    @property
    def is_padded(self) -> bool:
        assert self.tile is not None and self.stride is not None
        spans = (np.diff(self.firsts, append=self.count) - 1) * self.stride[0] + self.tile[0]
        return bool((spans > self.ends - self.starts).any())

    def corners(self, start: int, stop: int) -> np.ndarray:
        assert self.stride is not None
        runs = self._runs(start, stop)
        rows = self.starts[runs] + (np.arange(start, stop) - self.firsts[runs]) * self.stride[0]
        return np.asarray(rows[:, None])

    def first_clear_of(self, sample: int) -> int:
        assert self.tile is not None and self.stride is not None
        (run,) = self._runs(sample, sample + 1)
        next_run = int(self.firsts[run + 1]) if run + 1 < len(self.firsts) else self.count
        return min(next_run, sample + 1 + (self.tile[0] - 1) // self.stride[0])

    def cut(self, region: np.ndarray, start: int, stop: int) -> np.ndarray:
        windows, extents = super().cut(region, start, stop), self.extents(start, stop)
        if (extents < windows.shape[1]).any():  # What lies past a run's end belongs to the next.
            windows[np.arange(windows.shape[1]) >= extents] = 0
        return windows

    def _edges(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self.ends[self._runs(start, stop), None])

    def _runs(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self.firsts.searchsorted(np.arange(start, stop), "right") - 1)


def _run_bounds(source: ArraySource, name: str, column: Field) -> np.ndarray:
    """Return the first row of each run of equal values, and the end of the last."""
    rows, dtype = column.shape[0] or 0, (*column.candidate_dtypes, column.dtype)[0]
    bounds = [np.array([0, rows])]
    for start in range(0, rows, _ROWS_AT_ONCE):  # Each piece has the first row of the next.
        cells = source.read({name: dtype}, (slice(start, min(rows, start + _ROWS_AT_ONCE + 1)),))[name]
        values = cells.values
        missing = ~cells.presence if cells.is_text else ~cells.presence | (values != values)
        if missing.any():
            raise SourceError(
                f"{source.locate(start + int(missing.argmax()))}: '{name}' decides where windows start, "
                "and is empty. Fill it in."
            )
        changes = pc.not_equal(values[1:], values[:-1]) if cells.is_text else values[1:] != values[:-1]
        bounds.append(start + 1 + np.flatnonzero(changes))
    return np.unique(np.concatenate(bounds))
