"""Applies to a dataset what netCDF's attributes say of its values."""

from collections.abc import Collection

import h5py
import numpy as np

from transforms.sources.conventions import netcdf
from transforms.sources.hdf5.catalog import Entry, with_attributes
from transforms.sources.hdf5.library import LIBRARY_ERRORS, is_partly_unwritten, read_attribute
from transforms.sources.hdf5.links import Node

_NETCDF_ATTRIBUTES = {name.encode(): name for name in netcdf.ATTRIBUTES}
_LONGEST_ATTRIBUTE = 1024


def as_variable(
    entry: Entry, dataset: Node, names: Collection[bytes], decode: bool | None, in_netcdf: bool
) -> tuple[Entry, Entry | None]:
    """Return the entry with its units, missing values and unpacking, and for times also one of datetime64.

    `names` are those of the dataset's attributes.
    """
    found = {text: attribute(dataset, name) for name, text in _NETCDF_ATTRIBUTES.items() if name in names}
    attributes = {name: value for name, value in found.items() if value is not None}
    has_dimensions = b"DIMENSION_LIST" in names or b"CLASS" in names
    has_default_fill = b"_FillValue" not in names and _has_default_fill(dataset, in_netcdf, has_dimensions)
    return with_attributes(entry, attributes, decode, has_default_fill, in_netcdf or has_dimensions)


def _has_default_fill(dataset: Node, in_netcdf: bool, has_dimensions: bool) -> bool:
    dtype = dataset.id.dtype
    if not (in_netcdf or has_dimensions) or dtype.name not in netcdf.DEFAULT_FILLS:
        return False
    if dtype.itemsize == 1 and not is_partly_unwritten(dataset.id):  # 255 is a pixel, or a mask's class.
        return False
    # Files of netCDF before 4.4.1 do not say what they are.
    return in_netcdf or bool(h5py.Dataset(dataset.id).fillvalue == netcdf.DEFAULT_FILLS[dtype.name])


def attribute(node: Node, name: bytes) -> str | np.ndarray | None:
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


def attribute_text(node: Node, name: bytes) -> str:
    value = attribute(node, name)
    return value if isinstance(value, str) else ""


def as_text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
