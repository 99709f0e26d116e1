"""Reads a dataset as a netCDF variable: its attributes, and the dimension scales that label its axes."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from shardwright.errors import SourceError
from shardwright.format.meaning import Axis, Labels
from transforms.sources.conventions import netcdf
from transforms.sources.hdf5.catalog import Entry, with_attributes
from transforms.sources.hdf5.library import LIBRARY_ERRORS, is_partly_unwritten, read_attribute, read_dataset
from transforms.sources.hdf5.links import Hdf5Object

_NETCDF_ATTRIBUTES = {name.encode(): name for name in netcdf.ATTRIBUTES}
_LONGEST_ATTRIBUTE = 1024
_WITHOUT_VALUES = "This is a netCDF dimension but not a netCDF variable"


def as_variable(
    entry: Entry, dataset: Hdf5Object, names: Collection[bytes], decode: bool | None, in_netcdf: bool
) -> tuple[Entry, Entry | None]:
    """Return the entry with its units, missing values and unpacking, and for times also one of datetime64.

    `names` are those of the dataset's attributes.
    """
    found = {text: attribute(dataset, name) for name, text in _NETCDF_ATTRIBUTES.items() if name in names}
    attributes = {name: value for name, value in found.items() if value is not None}
    has_dimensions = b"DIMENSION_LIST" in names or b"CLASS" in names
    has_default_fill = b"_FillValue" not in names and _has_default_fill(dataset, in_netcdf, has_dimensions)
    return with_attributes(entry, attributes, decode, has_default_fill, in_netcdf or has_dimensions)


def _has_default_fill(dataset: Hdf5Object, in_netcdf: bool, has_dimensions: bool) -> bool:
    dtype = dataset.id.dtype
    if not (in_netcdf or has_dimensions) or dtype.name not in netcdf.DEFAULT_FILLS:
        return False
    if dtype.itemsize == 1 and not is_partly_unwritten(dataset.id):  # 255 is a pixel, or a mask's class.
        return False
    # Files of netCDF before 4.4.1 do not say what they are.
    return in_netcdf or bool(h5py.Dataset(dataset.id).fillvalue == netcdf.DEFAULT_FILLS[dtype.name])


def attribute(node: Hdf5Object, name: bytes) -> str | np.ndarray | None:
    """Read an attribute: text as str, and numbers as a flat array. None if it is neither."""
    try:
        values = read_attribute(node.id, name).reshape(-1)[:_LONGEST_ATTRIBUTE]
    except LIBRARY_ERRORS:  # It has no value, or one that NumPy has no type for.
        return None
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="))
    if all(isinstance(value, bytes | str) for value in values):
        return " ".join(map(as_text, values))
    return None


def attribute_text(node: Hdf5Object, name: bytes) -> str:
    value = attribute(node, name)
    return value if isinstance(value, str) else ""


def as_text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Dimensions:
    """Finds the axes of the datasets of one file. Each scale is read once.

    `entry_of` gives the entry through which a scale's values are read.
    """

    def __init__(self, entry_of: Callable[[Hdf5Object], Entry]) -> None:
        self._entry_of = entry_of
        self._scales: dict[Any, Hdf5Object] = {}
        self._axes: dict[Any, Axis] = {}

    def add_scale(self, scale: Hdf5Object) -> None:
        self._scales.setdefault(scale.id, scale)

    def axes_of(self, dataset: Hdf5Object, attributes: Collection[bytes]) -> tuple[Axis, ...]:
        axes = [Axis()] * dataset.id.rank
        if dataset.id in self._scales:
            axes[0] = self._axis(dataset.id, dataset)
        try:
            if b"DIMENSION_LIST" in attributes:
                for number, attached in enumerate(read_attribute(dataset.id, b"DIMENSION_LIST")):
                    if len(attached):
                        axes[number] = self._axis(h5py.h5r.dereference(attached[0], dataset.id), dataset)
        except (*LIBRARY_ERRORS, IndexError, AttributeError):  # Copying a dataset breaks these references.
            axes = [Axis()] * len(axes)
        if b"DIMENSION_LABELS" in attributes:
            names = read_attribute(dataset.id, b"DIMENSION_LABELS").reshape(-1)[: len(axes)]
            for number, name in enumerate(map(as_text, names)):
                if name:
                    is_channels = axes[number].is_channels or netcdf.is_channels(name)
                    axes[number] = replace(axes[number], name=name, is_channels=is_channels)
        return tuple(axes) if any(axis != Axis() for axis in axes) else ()

    def _axis(self, scale_id: Any, user: Hdf5Object) -> Axis:
        if scale_id not in self._axes:
            # Looking a name up takes long, and is needed only for a scale outside the walked group.
            scale = self._scales.get(scale_id) or replace(user, id=scale_id, path=h5py.h5i.get_name(scale_id))
            name = as_text(scale.path.rpartition(b"/")[2])
            is_level = h5py.h5a.exists(scale_id, b"positive")  # CF's mark of a vertical coordinate.
            self._axes[scale_id] = Axis(
                None if name.startswith("phony_dim_") else name,
                self._labels(scale),
                is_level or netcdf.is_channels(name),
            )
        return self._axes[scale_id]

    def _labels(self, scale: Hdf5Object) -> Labels | None:
        if scale.id.rank != 1 or attribute_text(scale, b"NAME").startswith(_WITHOUT_VALUES):
            return None
        try:
            entry = self._entry_of(scale)
            field, length = entry.field, scale.id.shape[0]
            is_in_file = entry.stored and not entry.stored.pieces
            if field.problem or field.shape != (length,) or not (length and is_in_file):
                return None
            spaced = slice(0, length, -(-length // netcdf.MOST_LABELS))
            values = read_dataset(h5py.Dataset(scale.id), (spaced,))
            if entry.unpack:
                values = entry.unpack(values.astype(values.dtype.newbyteorder("=")))
            return netcdf.coordinates(values, field)
        except (SourceError, *LIBRARY_ERRORS) as error:  # Whoever uses the scale itself is told.
            if getattr(error, "errno", None):
                raise
            return None
