"""Views a pyarrow array of strings as bytes. Most questions about a column need no look at each cell."""

from typing import Any

import numpy as np
import pyarrow as pa


class Strings:
    """Views a large_string array without nulls as bytes."""

    def __init__(self, array: Any) -> None:
        self.array = array
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
        self.data: bytes = data[int(bounds[0]) : int(bounds[-1])].to_pybytes() if data else b""
        self.offsets = bounds - bounds[0] if bounds[0] else bounds
        self.initials = self.at(self.offsets[:-1]).tobytes()  # For an empty cell, a neighbour's byte.

    def __len__(self) -> int:
        return len(self.array)

    def at(self, positions: np.ndarray) -> np.ndarray:
        return np.frombuffer(self.data or b"x", np.uint8).take(positions, mode="clip")

    def holds(self, characters: str) -> bool:
        return any(character.encode() in self.data for character in characters)

    def with_points_for_commas(self) -> Any:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data.replace(b",", b"."))]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)


def has_any(data: bytes, members: bytes) -> bool:
    return any(member in data for member in members)
