"""What is known of an HDF5 file after the walk. Entries can be pickled, and need no h5py."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from shardwright.example.columns import Column
from transforms.sources.api import ContiguousArray, Field
from transforms.sources.common.members import MemberPath, member
from transforms.sources.common.slices import Contiguous
from transforms.sources.conventions import netcdf
from transforms.sources.hdf5.chunks import Chunked


@dataclass(frozen=True)
class Location:
    """Locates a dataset, or an attribute of the object at `path`."""

    file: str | None  # None: the source file itself.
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
    stored: Location | None = None  # None: the field has a problem, or its values are in `loaded`.
    member_path: MemberPath = ()
    position: int | None = None  # On axis 1, for one column of a block.
    decode: Callable[[np.ndarray], Column] | None = None  # For rows that are not plain values.
    unpack: Callable[[np.ndarray], np.ndarray] | None = None  # For numbers that stand for others.
    is_transposed: bool = False  # The field has the dataset's axes in reverse.
    loaded: Column | None = None

    @property
    def place(self) -> ContiguousArray | None:
        stored = self.stored
        if stored is None or stored.file or stored.pieces or not isinstance(stored.layout, Contiguous):
            return None
        is_changed = self.member_path or self.decode or self.unpack or self.is_transposed
        is_as_stored = not (is_changed or self.field.problem) and self.position is None
        return stored.layout.place if is_as_stored else None

    def pick(self, stored: np.ndarray) -> np.ndarray:
        values = member(stored, self.member_path)
        return values if self.position is None else values[:, self.position]


def with_attributes(
    entry: Entry, attributes: netcdf.Attributes, decode: bool | None, has_default_fill: bool, is_netcdf: bool
) -> tuple[Entry, Entry | None]:
    """Apply units, missing values and packing. For times, also return an entry of datetime64."""
    if not (attributes or has_default_fill):
        return entry, None
    field, unpack = netcdf.variable(entry.field, attributes, decode, has_default_fill)
    is_float = entry.field.dtype.startswith("float")
    if decode is None and is_float and netcdf.is_packed(attributes) and not is_netcdf:
        ambiguity = (
            "it holds floats and has a `scale_factor` or an `add_offset`, but is no netCDF variable. To "
            "apply them, write `source: {decode: true}`. For the stored values: `source: {decode: false}`."
        )
        field = replace(field, ambiguity=ambiguity, settled_by=None)
    entry = replace(entry, field=field, unpack=unpack)
    times = netcdf.as_datetimes(field, unpack, attributes)
    return entry, replace(entry, field=times[0], unpack=times[1]) if times else None


@dataclass(frozen=True)
class Catalog:
    """Holds a file's entries by name."""

    entries: dict[str, Entry]

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: entry.field for name, entry in self.entries.items()}

    @cached_property
    def has_links(self) -> bool:
        return any(entry.stored and entry.stored.linked for entry in self.entries.values())

    @cached_property
    def contiguous(self) -> Callable[..., dict[str, ContiguousArray | None] | None]:
        """Return a function that locates the named fields. Files with one catalog share its results."""
        entries = self.entries

        @cache
        def locate(*names: str) -> dict[str, ContiguousArray | None] | None:
            places = {name: entries[name].place for name in names}
            return places if all(places.values()) else None

        return locate
