"""Where a file's samples lie in its arrays, and the blocks in which they are read."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardwright.errors import SourceError
from shardwright.example.schema import Shape
from transforms.recipe.features import Tiles
from transforms.sources.api import Slices

_BLOCK_BYTES = 4 << 20
_SLAB_BYTES = 1 << 20
_BLOCK_SAMPLES = 1 << 16
# A block grows up to this where a smaller one would mean reading or inflating the same bytes again.
_LARGEST_BLOCK = 65 << 20


@dataclass(frozen=True)
class Grid:
    """The samples of one layout, numbered in C order. Rows have one axis, and a whole file has none."""

    lengths: tuple[int, ...]
    counts: tuple[int, ...]
    tile: tuple[int, ...] | None = None
    stride: tuple[int, ...] | None = None
    # Blocks hold `step` samples and start afresh every `period`, so that each is one region of the arrays.
    step: int = 1
    period: int = 1
    # A block is one long row of tiles over narrow chunks, so it costs no more to read it in several parts.
    is_divisible: bool = False

    @classmethod
    def of(cls, lengths: tuple[int, ...], tiles: Tiles | None) -> Self:
        if tiles is None:
            return cls(lengths, lengths)
        tile, stride = tiles.sizes, tiles.strides
        axes = zip(tiles.axes_of(len(tiles.tiles)), lengths, tile, stride, strict=True)
        return cls(
            lengths,
            tuple(tile_count(f"axis {axis}", n, size, step, tiles.edge) for axis, n, size, step in axes),
            tile,
            stride,
        )

    @cached_property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def dropped(self) -> int:
        """Count the positions on the tiled axes that lie past the last tile."""
        if self.tile is None or self.stride is None:
            return 0
        axes = zip(self.lengths, self.counts, self.tile, self.stride, strict=True)
        reached = (min(length, (count - 1) * step + max(tile, step)) for length, count, tile, step in axes)
        return math.prod(self.lengths) - (math.prod(reached) if self.count else 0)

    @property
    def is_padded(self) -> bool:
        return bool(self.tile and self.count and (self.extents(self.count - 1, self.count) < self.tile).any())

    def in_blocks(self, sample_bytes: int, chunks: tuple[int, ...]) -> Self:
        """Choose blocks that suit samples of this size and the chunks of the largest array."""
        strides = self.stride or (1,) * len(self.counts)
        gaps = math.prod(
            max(1, stride / tile) for stride, tile in zip(strides, self.tile or strides, strict=True)
        )
        last = len(self.counts) - 1
        for axis in range(last + 1):
            unit = math.prod(self.counts[axis + 1 :])
            unit_bytes = max(1, int(unit * sample_bytes * gaps))
            per_chunk = (
                min(self.counts[axis], math.ceil(chunks[axis] / strides[axis])) if chunks[axis:] else 1
            )
            worth_growing = per_chunk > 1 or axis >= last - 1
            if unit_bytes <= (_LARGEST_BLOCK if worth_growing else 2 * _BLOCK_BYTES) or axis == last:
                units = max(1, min(_BLOCK_BYTES // unit_bytes, _BLOCK_SAMPLES // max(1, unit)))
                if per_chunk > 1:
                    units = min(max(1, _LARGEST_BLOCK // unit_bytes), max(1, units // per_chunk) * per_chunk)
                is_long_row = units == 1 and axis == last - 1 and unit_bytes > 2 * _BLOCK_BYTES
                return replace(
                    self,
                    step=max(1, units * unit),
                    period=max(1, unit * self.counts[axis]),
                    is_divisible=is_long_row
                    and len(chunks) > last
                    and 8 * chunks[last] <= self.lengths[last],
                )
        return self

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        while start < stop:
            end = min(stop, self.block_end(start))
            yield start, end
            start = end

    def block_end(self, sample: int) -> int:
        base, within = sample - sample % self.period, sample % self.period
        return base + min(self.period, within - within % self.step + self.step)

    def slices(self, start: int, stop: int) -> Slices:
        """Return the slices of the smallest region that holds these samples."""
        if self.tile is None:
            return (slice(start, stop),)
        corners = self.corners(start, stop)
        ends = np.minimum(corners + self.tile, self._edges(start, stop)).max(axis=0)
        return tuple(map(slice, corners.min(axis=0).tolist(), ends.tolist()))

    def slices_along(self, axes: tuple[int, ...], shape: Shape, start: int, stop: int) -> Slices:
        """Return those slices for an array whose samples lie along `axes`. Those between them stay whole."""
        slices = dict(zip(axes, self.slices(start, stop), strict=True))
        return tuple(slices.get(axis, slice(0, shape[axis])) for axis in range(axes[-1] + 1))

    def cut(self, region: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Cut the tiles out of the region that holds them, padded with zeros past the edge."""
        assert self.tile is not None
        corners = self.corners(start, stop)
        corners -= corners.min(axis=0)
        axes = len(self.tile)
        lacking = corners.max(axis=0) + self.tile - region.shape[:axes]
        if lacking.any():
            region = np.pad(region, [(0, length) for length in lacking] + [(0, 0)] * (region.ndim - axes))
        if len(corners) == 1:
            return region[None]
        windows = sliding_window_view(region, (*self.tile, *region.shape[axes:]))
        return np.asarray(windows[(*corners.T, *(0,) * (region.ndim - axes))])

    def is_one_large_row(self, start: int, stop: int, sample_bytes: int) -> bool:
        """Tell whether these are several large tiles that span the same rows of axis 0."""
        row = math.prod(self.counts[1:])
        return stop - start > 1 and sample_bytes >= _SLAB_BYTES and start // row == (stop - 1) // row

    def cut_in_slabs(self, read: Callable[[Slices], np.ndarray], start: int, stop: int) -> np.ndarray:
        """Cut one large row of tiles from slabs that stay in the cache, which halves the memory used."""
        assert self.tile is not None
        rows, *others = self.slices(start, stop)
        corners = self.corners(start, stop)
        origins = (corners - corners.min(axis=0))[:, 1:].tolist()
        is_padded = (self.extents(start, stop) < self.tile).any()
        tiles, row, step = None, rows.start, 1
        while row < rows.stop:
            slab = read((slice(row, min(row + step, rows.stop)), *others))
            if tiles is None:
                shape = (stop - start, *self.tile, *slab.shape[len(self.tile) :])
                tiles = (np.zeros if is_padded else np.empty)(shape, slab.dtype)
                step = max(1, _SLAB_BYTES // max(1, slab.nbytes))
            for tile, origin in zip(tiles, origins, strict=True):
                part = slab[:, *(slice(at, at + n) for at, n in zip(origin, self.tile[1:], strict=True))]
                tile[row - rows.start :][tuple(map(slice, part.shape))] = part
            row += len(slab)
        assert tiles is not None
        return tiles

    def extents(self, start: int, stop: int) -> np.ndarray:
        """Return each tile's length on each axis, without its padding."""
        assert self.tile is not None
        return np.asarray(np.minimum(self.tile, self._edges(start, stop) - self.corners(start, stop)))

    def first_clear_of(self, sample: int) -> int:
        """Return the sample from which on none shares an element with this one or an earlier one."""
        if self.tile is None or self.stride is None:
            return sample + 1
        index, last = np.array(np.unravel_index(sample, self.counts)), np.array(self.counts) - 1
        reach = (np.array(self.tile) - 1) // self.stride  # How many tiles on an axis each one runs into.
        # At the far edge, the end of the row or plane before may reach further than the sample itself.
        ends = [[*index[:axis], at - 1, *last[axis + 1 :]] for axis, at in enumerate(index) if at]
        furthest = np.minimum(np.array([index, *ends]) + reach, last)
        return int(np.ravel_multi_index(tuple(furthest.T), self.counts).max()) + 1

    def corners(self, start: int, stop: int) -> np.ndarray:
        """Return where each tile starts on each axis."""
        assert self.stride is not None
        return np.stack(np.unravel_index(np.arange(start, stop), self.counts), axis=1) * np.array(self.stride)

    def _edges(self, start: int, stop: int) -> np.ndarray:
        """Return where these tiles must end at the latest."""
        return np.array(self.lengths)


def fits_a_block(samples: int, size: int) -> bool:
    return samples <= _BLOCK_SAMPLES and size <= _BLOCK_BYTES


def tile_count(what: str, length: int, tile: int, stride: int, edge: str) -> int:
    whole = max(0, (length - tile) // stride + 1)
    leftover = length > max(whole * stride, (whole - 1) * stride + tile if whole else 0)
    if leftover and edge == "error":
        raise SourceError(
            f"{what} has the length {length}, which tiles of {tile}"
            f"{f' at a stride of {stride}' if stride != tile else ''} do not divide. "
            "Choose another size, or set explode.edge to `drop` or `pad`."
        )
    return whole + (leftover and edge == "pad")
