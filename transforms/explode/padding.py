"""Where the padding lies in a feature that is cut into tiles."""

from dataclasses import dataclass

import numpy as np

from shardwright.example.schema import Shape


@dataclass(frozen=True)
class TileAxes:
    """Says which axes of a feature's sample are axes of the tiles."""

    shape: tuple[int, ...]
    axes: dict[int, int]  # For such an axis, its number among those of the tiles.

    def moved(self, axis: int, shape: Shape) -> int | None:
        """Follow an axis into a declared shape, which may add or drop axes of length 1."""
        if len(shape) == len(self.shape):
            return axis
        before, after = ([axis for axis, n in enumerate(each) if n != 1] for each in (self.shape, shape))
        return after[before.index(axis)] if len(before) == len(after) and axis in before else None

    def reshaped(self, shape: Shape) -> "TileAxes":
        places = {axis: to for axis in range(len(self.shape)) if (to := self.moved(axis, shape)) is not None}
        axes = {places[axis]: number for axis, number in self.axes.items() if axis in places}
        lengths = {to: self.shape[axis] for axis, to in places.items()}
        return TileAxes(tuple(lengths.get(axis, 1) for axis in range(len(shape))), axes) if axes else self

    def whole_axis(self, tile_rank: int) -> int | None:
        """Return the axis that a `null` in the tiles keeps whole, or else the only one that is not cut."""
        whole = [axis for axis in range(len(self.shape)) if axis not in self.axes]
        nulls = [axis for axis in whole if axis < tile_rank]
        return nulls[-1] if nulls else whole[0] if len(whole) == 1 else None

    def extents(self, of_tiles: np.ndarray) -> np.ndarray:
        """Return each sample's unpadded lengths, up to its last axis of the tiles."""
        extents = np.tile(self.shape[: max(self.axes) + 1], (len(of_tiles), 1))
        extents[:, list(self.axes)] = of_tiles[:, list(self.axes.values())]
        return extents

    def padding(self, of_tiles: np.ndarray) -> np.ndarray | None:
        """Mark each sample's padding, on the same axes as `extents`. None if there is none."""
        extents = self.extents(of_tiles)
        shape = self.shape[: extents.shape[1]]
        if (extents == shape).all():
            return None
        padding = np.zeros((len(extents), *shape), bool)
        for axis in self.axes:
            past = np.arange(shape[axis]) >= extents[:, axis, None]
            padding |= np.expand_dims(past, [1 + other for other in range(len(shape)) if other != axis])
        return padding
