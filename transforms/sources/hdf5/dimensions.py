"""Names and labels a dataset's axes after its dimension scales, which netCDF calls coordinates."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import h5py

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from shardwright.format.meaning import Axis, Labels
from transforms.sources.conventions import netcdf
from transforms.sources.hdf5.catalog import Entry
from transforms.sources.hdf5.conventions import as_text, attribute_text
from transforms.sources.hdf5.library import LIBRARY_ERRORS, read_attribute, read_dataset
from transforms.sources.hdf5.links import Node

_WITHOUT_VALUES = "This is a netCDF dimension but not a netCDF variable"


class Dimensions:
    """Finds the axes of the datasets of one file. Each scale is read once.

    `entry_of` gives the entry through which a scale's values are read.
    """

    def __init__(self, entry_of: Callable[[Node], Entry]) -> None:
        self._entry_of = entry_of
        self._scales: dict[Any, Node] = {}
        self._axes: dict[Any, Axis] = {}

    def add_scale(self, scale: Node) -> None:
        self._scales.setdefault(scale.id, scale)

    def axes_of(self, dataset: Node, attributes: Collection[bytes]) -> tuple[Axis, ...]:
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

    def _axis(self, scale_id: Any, user: Node) -> Axis:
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

    def _labels(self, scale: Node) -> Labels | None:
        if scale.id.rank != 1 or attribute_text(scale, b"NAME").startswith(_WITHOUT_VALUES):
            return None
        try:
            entry = self._entry_of(scale)
            field, length = entry.field, scale.id.shape[0]
            if (
                field.problem
                or field.shape != (length,)
                or not (length and entry.stored)
                or entry.stored.pieces
            ):
                return None
            values = read_dataset(
                h5py.Dataset(scale.id), (slice(0, length, -(-length // netcdf.MOST_LABELS)),)
            )
            if field.dtype in TEXT_DTYPES:
                return Labels.of(values)
            values = values.astype(values.dtype.newbyteorder("="))
            return netcdf.coordinates(entry.unpack(values) if entry.unpack else values, field.meaning.units)
        except (SourceError, *LIBRARY_ERRORS) as error:  # Whoever uses the scale itself is told.
            if getattr(error, "errno", None):
                raise
            return None
