"""Reads Zarr stores of version 2 and 3, with xarray's and OME's conventions."""

import base64
import functools
import json
import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.format.meaning import Axis, Labels, Placement
from shardwright.io import storage
from transforms import limits
from transforms.sources.api import (
    UNNAMED,
    ArraySource,
    Field,
    Format,
    ReadOptions,
    Slices,
    decoding,
    import_extra,
)
from transforms.sources.common.members import MemberPath, field_of, member, members_of, unreadable

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_DIMENSIONS = "_ARRAY_DIMENSIONS"  # Where xarray keeps their names in version 2.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    from transforms.sources.conventions.variables import Variable, Variables

    import_extra("zarr", "zarr")
    root = storage.join(path, options.group) if options.group else path
    variables, attributes = {}, {}
    with decoding("Zarr store"):
        nodes = dict(_nodes(root, "", 0))
        if not nodes:
            raise SourceError(f"it has none of {listed(_MARKERS)}. Copy it again, with its hidden files.")
        images = {name: ome for name, node in nodes.items() if (ome := _ome(node["attributes"]))}
        for name, node in nodes.items():
            own = attributes[name] = dict(node["attributes"])
            if "shape" not in node:
                continue
            try:
                array = _array(storage.join(root, name) if name else root, node)
            except SourceError as error:
                variables[name or UNNAMED] = Variable(
                    unreadable(str(error), tuple(node["shape"])), np.asarray
                )
                continue
            dimensions = () if images else node.get("dimension_names") or own.get(_DIMENSIONS) or ()
            if not images and (fill := _xarray_fill(array, own)) is not None:
                own["_FillValue"] = fill
            attributes[name or UNNAMED] = own
            for members, dtype, shape in members_of(array.dtype, array.shape):
                field = field_of(dtype, shape) if dtype.kind != "O" else Field("bytes", shape, 8 * array.size)
                variables["/".join(filter(None, (name, *members))) or UNNAMED] = Variable(
                    replace(field, chunks=array.chunks),
                    functools.partial(_read, name or UNNAMED, array, members),
                    tuple(dimensions) if len(dimensions) == len(shape) else (),
                )
        source = Variables(variables, attributes, options.decode)
        for group, ome in images.items():
            source.fields |= _pyramid(group, ome, source.fields)
    source.one_sample = bool(images)
    return source


def _nodes(folder: str, name: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the metadata of each group and array. Consolidated metadata may be stale, and is never read."""
    if depth > limits.NESTING:
        raise SourceError(f"its groups are nested more than {limits.NESTING} deep. Store them flatter.")
    node = next((found for each in _MARKERS if (found := _document(folder, each)) is not None), None)
    if node is not None:
        yield name, node | {"attributes": node.get("attributes") or _document(folder, ".zattrs") or {}}
        if "shape" in node:
            return
    for child in storage.list_names(folder):
        below = storage.join(folder, child)
        if child.startswith(".") or child in _MARKERS:
            continue
        if storage.is_folder(below):
            yield from _nodes(below, posixpath.join(name, child), depth + 1)
        elif child.replace(".", "").isdigit():
            raise SourceError(
                f"'{name or '.'}' has chunks, and no .zarray or zarr.json that describes them. "
                "Copy the store again, with its hidden files."
            )


def _document(folder: str, name: str) -> Any:
    try:
        return json.loads(storage.read_bytes(storage.join(folder, name)))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _array(folder: str, node: dict[str, Any]) -> Any:
    from transforms.sources.zarr.store import open_array

    codecs = json.dumps([node.get(key) for key in ("filters", "compressor", "codecs")])
    if "pickle" in codecs.lower():
        raise SourceError("it is stored with the codec pickle, which can run any code. Save it as text.")
    try:
        array = open_array(folder, node)
    except (ValueError, TypeError, KeyError) as error:
        raise SourceError(f"zarr cannot read it ({error}). Install its codec, or save it anew.") from error
    if (size := math.prod(array.chunks) * array.dtype.itemsize) > 2 * limits.EXPANDED_BYTES:
        raise SourceError(
            f"each of its chunks takes {size:,} bytes in memory, and the limit is "
            f"{2 * limits.EXPANDED_BYTES:,}. Save it with smaller chunks."
        )
    return array


def _read(name: str, array: Any, members: MemberPath, slices: Slices) -> np.ndarray:
    rows = f" in rows {slices[0].start} to {slices[0].stop - 1}" if slices else ""
    with decoding(f"Zarr store: '{name}' is damaged{rows}"):
        values = member(np.asarray(array[slices[: array.ndim] or ...]), members)
    return values[(slice(None),) * array.ndim + slices[array.ndim :]] if members else values


def _xarray_fill(array: Any, attributes: Mapping[str, Any]) -> Any:
    """Return the value that xarray masks. In other stores `fill_value` is only what empty chunks hold."""
    fill = attributes.get("_FillValue")
    if array.dtype.kind not in "iuf":
        return None
    if fill is None and array.metadata.zarr_format == 2 and _DIMENSIONS in attributes:
        fill = array.metadata.fill_value
    if isinstance(fill, str):
        fill = float(fill) if len(fill) != 12 else np.frombuffer(base64.b64decode(fill), "<f8")[0]
    return np.array(fill, array.dtype) if fill is not None and array.dtype.kind == "f" else fill


def _ome(attributes: Mapping[str, Any]) -> Mapping[str, Any] | None:
    ome = attributes.get("ome", attributes)
    scales = ome.get("multiscales") if isinstance(ome, dict) else None
    return ome if isinstance(scales, list) and scales and "datasets" in scales[0] else None


def _pyramid(group: str, ome: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Field]:
    """Describe the levels of an OME image. All but the first, which has every pixel, are hidden."""
    scales, found = ome["multiscales"][0], {}
    named = [each if isinstance(each, dict) else {"name": each} for each in scales.get("axes", "tczyx")]
    stains = [channel.get("label") for channel in ome.get("omero", {}).get("channels", ())]
    channels = Axis("c", Labels.of(stains) if stains and all(stains) else None, is_channels=True)
    axes = tuple(channels if a.get("type", a["name"]) in ("channel", "c") else Axis(a["name"]) for a in named)
    space = [number for number, axis in enumerate(named) if axis.get("type") == "space"]
    for number, level in enumerate(scales["datasets"]):
        name = posixpath.normpath(posixpath.join(group, level["path"]))
        if name not in fields and not number:
            raise SourceError(f"it lacks '{name}', which holds its image. Fetch it again.")
        if name not in fields:
            continue
        affine = np.eye(len(space) + 1)
        for step in (
            *level.get("coordinateTransformations", ()),
            *scales.get("coordinateTransformations", ()),
        ):
            affine[:-1] *= np.array(step.get("scale", [1] * len(axes)))[space, None]
            affine[:-1, -1] += np.array(step.get("translation", [0] * len(axes)))[space]
        meaning = replace(
            fields[name].meaning,
            axes=axes if len(axes) == len(fields[name].shape) else (),
            placement=Placement(tuple(map(tuple, affine.tolist()))) if space else None,
        )
        found[name] = replace(fields[name], hidden=number > 0, variable_shape=True, meaning=meaning)
    return found


FORMAT = Format(
    open=open_source, suffixes=(".zarr",), markers=_MARKERS, sorts_fields=True, has_conventions=True
)
