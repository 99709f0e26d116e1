"""Notices attributes by which netCDF and MATLAB give values another meaning. It changes no value."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import h5py

from transforms.sources.base import Field
from transforms.sources.hdf5.library import LIBRARY_ERRORS, read_attribute
from transforms.sources.hdf5.links import Node

_PACKING = {
    b"_Unsigned": "read the integers as unsigned",
    b"_FillValue": "mask the fill value",
    b"missing_value": "mask the missing value",
    b"scale_factor": "multiply by the scale",
    b"add_offset": "add the offset",
}


def with_conventions(field: Field, node: Node, attributes: Collection[bytes], decode: bool | None) -> Field:
    warnings = [field.warning] if field.warning else []
    packing = {name: attribute_text(node, name) for name in _PACKING if name in attributes}
    packing = {
        name: value
        for name, value in packing.items()
        if (name, value.lower()) not in ((b"_FillValue", "nan"), (b"_Unsigned", "false"))
    }
    if packing and not decode:
        settings = ", ".join(f"{name.decode()} = {value}" for name, value in packing.items())
        warnings.append(
            f"it is written as stored, not decoded ({settings}). netCDF tools would "
            f"{', '.join(_PACKING[name] for name in packing)}: to have that done, set `source.decode: true`."
        )
    if b"MATLAB_class" in attributes:
        if b"MATLAB_empty" in attributes:
            return replace(field, hidden=True, problem="it is an empty MATLAB array, and has no values.")
        kind = attribute_text(node, b"MATLAB_class")
        if b"MATLAB_object_decode" in attributes:
            problem = f"it is a MATLAB object of class {kind}. Save its values as plain arrays."
            return replace(field, problem=problem)
        stored_as = {"char": ", and text is UTF-16 code units", "logical": ", and logicals are uint8"}
        field = replace(field, settled_by=None if warnings else "shape")
        warnings.append(
            f"it is written as stored: MATLAB shows its axes in reverse, as {field.shape[::-1]}, so samples "
            f"are taken along MATLAB's last axis{stored_as.get(kind, '')}. "
            "If that is meant, give the feature the `shape` of one sample."
        )
    is_coordinate = b"CLASS" in attributes and is_dimension_scale(node)
    if not warnings and not is_coordinate:
        return field
    return replace(field, warning=" Also, ".join(warnings) or None, hidden=field.hidden or is_coordinate)


def is_dimension_scale(node: Node) -> bool:
    return attribute_text(node, b"CLASS") == "DIMENSION_SCALE"


def dimensions_of(node: Node, scales: Mapping[Any, str]) -> tuple[str | None, ...]:
    """Name a dataset's axes after the dimension scales that are attached to them."""
    if node.id in scales:
        return (scales[node.id], *[None] * (node.id.rank - 1))
    try:
        names = tuple(
            scales.get(h5py.h5r.dereference(attached[0], node.id)) if len(attached) == 1 else None
            for attached in read_attribute(node.id, b"DIMENSION_LIST")
        )
    except LIBRARY_ERRORS:  # Copying a dataset to another file breaks these references.
        return ()
    return names if len(names) == node.id.rank else ()


def attribute_text(node: Node, name: bytes) -> str:
    try:
        values = list(read_attribute(node.id, name).flat)
    except (OSError, TypeError):  # It has no value, or one that NumPy has no type for.
        return ""
    return " ".join(
        value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values
    )
