"""Records what is known of an HDF5 file after the walk. It is picklable, and needs no h5py."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwright.example.columns import Column
from transforms.sources.base import Field
from transforms.sources.common.boxes import Contiguous
from transforms.sources.common.members import MemberPath, member
from transforms.sources.hdf5.chunks import Chunked


@dataclass(frozen=True)
class Stored:
    """Locates a dataset, or an attribute of the object at `path`."""

    file: str
    path: bytes
    attribute: bytes | None = None
    layout: Contiguous | Chunked | None = None  # None: only the HDF5 library can read it.
    # The file, offset and size of each piece, if the bytes lie in raw files of their own.
    pieces: tuple[tuple[str, int, int], ...] = ()
    linked: tuple[str, ...] = ()  # The files on the way to it, and those that hold its data.


@dataclass(frozen=True)
class Entry:
    """Pairs a field with how its values come from what is stored."""

    field: Field
    stored: Stored | None = None  # None: the field has a problem, or its values are in `loaded`.
    member_path: MemberPath = ()
    position: int | None = None  # On axis 1, for one column of a block.
    decode: Callable[[np.ndarray], Column] | None = None  # For rows that are not plain values.
    loaded: Column | None = None

    def pick(self, stored: np.ndarray) -> np.ndarray:
        values = member(stored, self.member_path)
        return values if self.position is None else values[:, self.position]
