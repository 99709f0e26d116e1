"""Reads the arrays of MATLAB 7.3, which HDF5 holds with their axes in reverse."""

from dataclasses import replace

import numpy as np

from transforms.sources.api import ReadOptions
from transforms.sources.hdf5.catalog import Entry
from transforms.sources.hdf5.links import Hdf5Object
from transforms.sources.hdf5.variables import attribute_text


def with_class(entry: Entry, dataset: Hdf5Object, attributes: list[bytes]) -> Entry:
    field, kind = entry.field, attribute_text(dataset, b"MATLAB_class")
    if b"MATLAB_empty" in attributes:
        problem = "it is an empty MATLAB array, and has no values."
        return replace(entry, field=replace(field, hidden=True, problem=problem))
    if b"MATLAB_object_decode" in attributes:
        problem = f"it is a MATLAB object of class {kind}. Save its values as plain arrays."
        return replace(entry, field=replace(field, hidden=True, problem=problem))
    field = replace(field, ambiguity=None, warning=None)  # What `matfile` has not written is zeros.
    if kind == "logical" and field.dtype == "uint8":
        return replace(entry, field=replace(field, dtype="bool"), unpack=_as_bools)
    if kind == "char":
        field = replace(field, warning="it is MATLAB text, and is written as its UTF-16 code units.")
    return replace(entry, field=field)


def oriented(arrays: dict[str, Entry], options: ReadOptions) -> dict[str, Entry]:
    """Choose each array's order of axes. A label that is a vector tells which axis the samples lie along.

    Where nothing tells, the array is ambiguous. `NAME/transposed` always has MATLAB's order.
    """
    arrays = {name: entry for name, entry in arrays.items() if not entry.field.problem}
    names = arrays if "" in options.label_names else options.label_names
    labels = (arrays[name].field.shape for name in names if name in arrays)
    samples = next((n for shape in labels if _long_axes(shape) == 1 for n in shape if n != 1), None)
    entries = {}
    for name, entry in arrays.items():
        shape, transposed = entry.field.shape, _transposed(entry)
        if len(shape) < 2 or not _long_axes(shape):
            continue
        entries[f"{name}/transposed"] = replace(transposed, field=replace(transposed.field, hidden=True))
        is_vector = _long_axes(shape) == 1
        if options.by_rows and shape[-1] == samples != shape[0]:
            meaning = replace(transposed.field.meaning, decoding="MATLAB orders its axes")
            entries[name] = replace(transposed, field=replace(transposed.field, meaning=meaning))
        elif options.by_rows and shape[0] == samples != shape[-1]:
            continue
        elif not is_vector or (options.by_rows and shape[0] == 1):
            sample = list(shape[1:] if options.by_rows else shape)
            ambiguity = (
                f"MATLAB shows it with the shape {shape[::-1]}, and the file holds it as {shape}. "
                f"For MATLAB's order, write `features: {{{name}: {{from: {name}/transposed}}, ...}}`. "
                f"For the file's, write `features: {{{name}: {{shape: {sample}}}, ...}}`."
            )
            entries[name] = replace(
                entry, field=replace(entry.field, ambiguity=ambiguity, settled_by="shape")
            )
    return entries


def _long_axes(shape: tuple[int | None, ...]) -> int:
    return sum(length != 1 for length in shape)


def _transposed(entry: Entry) -> Entry:
    field = replace(entry.field, shape=entry.field.shape[::-1], chunks=entry.field.chunks[::-1])
    return replace(entry, field=field, is_transposed=True)


def _as_bools(stored: np.ndarray) -> np.ndarray:
    return stored.astype(bool)
