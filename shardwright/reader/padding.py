"""Finds the padding of stored tiles, from the unpadded lengths that their records hold for the label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.format.snapshot import Snapshot
from shardwright.reader.arrays import inside


@dataclass(frozen=True)
class TilePadding:
    axes: dict[str, list[int]]  # For each feature that is a tile: the axes along which it was cut.
    extent: Feature | None  # The label's unpadded shape, if the records have it.
    label_axes: list[int]

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self | None:
        """Return None unless the recipe pads tiles. Tiled features are known by their shapes."""
        explode, label = snapshot.head.recipe.get("explode"), snapshot.label
        if not isinstance(explode, dict) or explode.get("edge") != "pad":
            return None
        tiles = explode["tiles"]
        lengths = [length for length in tiles if length]
        found = {}
        for feature in snapshot.features:
            keeps_axes = len(feature.shape) >= len(tiles)
            axes = [axis for axis, length in enumerate(tiles if keeps_axes else lengths) if length]
            is_tile = [feature.shape[axis] for axis in axes if axis < len(feature.shape)] == lengths
            if is_tile and not feature.is_text and None not in feature.shape:
                found[feature.name] = axes
        if not (label and label.extent_key and label.feature in found):
            return cls(found, None, [])
        return cls(found, Feature(label.extent_key, "int64", (None,), "list"), found[label.feature])

    def mask(self, name: str, column: Column, stored: Mapping[str, Column]) -> np.ndarray | None:
        """Return True on a feature's padding, or None if it has none that is known."""
        if name not in self.axes or self.extent is None or column.shape is None:
            return None
        lengths = np.array(column.shapes)
        lengths[:, self.axes[name]] = stored[self.extent.name].dense()[:, self.label_axes]
        return None if (lengths == column.shapes).all() else ~inside(column.shape, lengths)

    def may_hide_in(self, name: str, column: Column) -> bool:
        """Return True if the records do not mark padding, and a tile ends in zeros that may be some."""
        if self.extent is not None or name not in self.axes:
            return False
        edges = (column.dense().take(-1, axis + 1).reshape(len(column), -1) for axis in self.axes[name])
        return not all(edge.any(axis=1).all() for edge in edges)
