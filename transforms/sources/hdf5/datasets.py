"""Finds the fields of one dataset or attribute, and the fastest safe way to read it."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import NO_MEANING, Meaning
from transforms import limits
from transforms.sources.api import Field
from transforms.sources.common.members import (
    MemberPath,
    codes_as_units,
    field_of,
    member,
    members_of,
    unreadable,
)
from transforms.sources.common.slices import Contiguous
from transforms.sources.hdf5.catalog import Entry, Location
from transforms.sources.hdf5.chunks import PIPELINES, SHUFFLE, Chunked
from transforms.sources.hdf5.library import filters_of, is_partly_unwritten, missing_filter, read_dataset
from transforms.sources.hdf5.links import Hdf5Object, LinkResolver

_SAMPLED_ROWS = 16
_REFERENCES = (
    "it holds references to other objects, as MATLAB's cell and struct arrays do, and no values of its own. "
    "Save the values as plain arrays, or follow the references in a function in `source.loader`."
)


def dataset_entries(
    node: Hdf5Object, links: LinkResolver, unwritten_zeros: bool = False
) -> dict[MemberPath, Entry]:
    """Make an entry for each member of a compound dataset, or one with the path () for any other."""
    dataset = node.id
    shape, dtype, properties = dataset.shape, dataset.dtype, dataset.get_create_plist()
    if shape is None:
        return {(): Entry(replace(unreadable("it has no values."), hidden=True))}
    chunks = properties.get_chunk() if properties.get_layout() == h5py.h5d.CHUNKED else ()
    try:
        stored = _stored(node, links, properties, dtype, shape, chunks)
    except SourceError as error:
        return {
            path: Entry(replace(entry.field, problem=str(error)))
            for path, entry in _entries(None, dtype, shape)
        }
    warning = ambiguity = None
    is_unwritten = False
    if not isinstance(stored.layout, Contiguous) and all(shape):
        is_unwritten = properties.get_layout() != h5py.h5d.VIRTUAL and _is_unwritten(dataset)
        if properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
            warning = "it was never written, so every value is its fill value." if is_unwritten else None
        elif not unwritten_zeros and (is_unwritten or is_partly_unwritten(dataset) or links.has_gaps(node)):
            ambiguity = (
                f"{'it was' if is_unwritten else 'parts of it were'} never written, and would give zeros. "
                "If its writer was cut short, write the file again, or put the array in `leave_out`. "
                "If zeros are meant, write `source: {unwritten: zeros}`."
            )
    meaning = Meaning(units=_enum_codes(dtype)) if dtype.metadata else NO_MEANING
    entries = {}
    for path, entry in _entries(stored, dtype, shape):
        if entry.field.problem and not shape:  # It could not have been a sample's, so it stops nothing.
            entry = replace(entry, field=replace(entry.field, hidden=True))
        nbytes = entry.field.nbytes
        if dtype.hasobject and shape and nbytes and not is_unwritten:
            nbytes = max(nbytes, _variable_bytes(dataset, entry.member_path))
        field = replace(
            entry.field, nbytes=nbytes, chunks=chunks, meaning=meaning, warning=warning, ambiguity=ambiguity
        )
        entries[path] = replace(entry, field=field)
    return entries


def attribute_entries(node: Hdf5Object, name: bytes) -> dict[MemberPath, Entry]:
    attribute = h5py.h5a.open(node.id, name)
    shape = attribute.shape
    if shape is None:
        return {}
    stored = Location(node.other_file, node.path or b"/", name, linked=node.linked)
    return dict(_entries(stored, attribute.dtype, shape))


def _stored(
    node: Hdf5Object,
    links: LinkResolver,
    properties: Any,
    dtype: np.dtype,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
) -> Location:
    stored = Location(node.other_file, node.path, linked=node.linked)
    kind = properties.get_layout()
    if kind == h5py.h5d.VIRTUAL:
        return replace(stored, linked=node.linked + links.virtual_files(node))
    if absent := missing_filter(properties):
        raise SourceError(
            f"it is compressed with the filter {absent}, which neither h5py nor hdf5plugin has. Rewrite it "
            "with gzip (for LZO: `ptrepack --complib=zlib`), or point HDF5_PLUGIN_PATH at that filter."
        )
    if chunks and properties.get_nfilters():
        _check_expansion(node.id, math.prod(chunks) * dtype.itemsize)
    # Types such as 12-bit integers or space-padded strings need the library's conversion.
    verbatim = not dtype.hasobject and node.id.get_type() == h5py.h5t.py_create(dtype, logical=True)
    whole = Contiguous(0, dtype.base, shape + dtype.shape)
    if properties.get_external_count():
        if not verbatim:
            raise SourceError("it has both external storage and an unusual type. Rewrite it with `h5repack`.")
        pieces = links.pieces(node, properties, whole.nbytes)
        return replace(stored, layout=whole, pieces=pieces, linked=node.linked + tuple(p[0] for p in pieces))
    if verbatim and kind == h5py.h5d.CONTIGUOUS and 0 < whole.nbytes == node.id.get_storage_size():
        return replace(stored, layout=replace(whole, offset=node.id.get_offset()))
    if verbatim and chunks and not dtype.shape and _has_plain_chunks(node.id, properties, dtype):
        filters = tuple(number for number, _, _ in filters_of(properties))
        return replace(stored, layout=Chunked(dtype, shape, chunks, filters))
    return stored


def _check_expansion(dataset: Any, chunk_bytes: int) -> None:
    if (
        chunk_bytes > limits.EXPANDED_BYTES
        and 0 < dataset.get_storage_size() * limits.EXPANSION_RATIO < chunk_bytes
    ):
        raise SourceError(
            f"each of its chunks would expand to {chunk_bytes:,} bytes in memory, and the limit is "
            f"{limits.EXPANDED_BYTES:,}. Give it smaller chunks with `h5repack -l CHUNK=...`."
        )


def _has_plain_chunks(dataset: Any, properties: Any, dtype: np.dtype) -> bool:
    filters = {number: settings for number, settings, _ in filters_of(properties)}
    unlimited = [length == h5py.h5s.UNLIMITED for length in dataset.get_space().get_simple_extent_dims(True)]
    return (
        tuple(filters) in PIPELINES
        and len(filters) == properties.get_nfilters()
        and filters.get(SHUFFLE, (dtype.itemsize,)) == (dtype.itemsize,)
        and math.prod(dataset.shape) < 2**63
        and hasattr(dataset, "chunk_iter")
        # Versions of HDF5 misreport where chunks are if only a later axis can grow, or after a user block.
        and (unlimited[0] or sum(unlimited) != 1)
        and not h5py.h5i.get_file_id(dataset).get_create_plist().get_userblock()
    )


def _enum_codes(dtype: np.dtype) -> str | None:
    codes = h5py.check_enum_dtype(dtype)
    return codes_as_units({code: name for name, code in codes.items()}) if codes else None


def _is_unwritten(dataset: Any) -> bool:
    if dataset.get_create_plist().get_layout() == h5py.h5d.CHUNKED and hasattr(dataset, "chunk_iter"):
        return not dataset.chunk_iter(lambda chunk: True)  # Stops at the first, where a size visits them all.
    return not dataset.get_storage_size()


def _entries(
    stored: Location | None, dtype: np.dtype, shape: tuple[int, ...]
) -> Iterator[tuple[MemberPath, Entry]]:
    for path, plain, whole_shape in members_of(dtype, shape):
        text, element = h5py.check_string_dtype(plain), h5py.check_vlen_dtype(plain)
        if text:
            name = "string" if text.encoding == "utf-8" else "bytes"
            yield path, Entry(Field(name, whole_shape, math.prod(whole_shape) * plain.itemsize), stored, path)
        elif element is not None:
            for inner, entry in _ragged_entries(np.dtype(element), whole_shape):
                yield path + inner, replace(entry, stored=stored, member_path=path)
        elif plain.hasobject:
            yield path, Entry(unreadable(_REFERENCES, whole_shape))
        else:
            yield path, Entry(field_of(plain, whole_shape), stored, path)


def _ragged_entries(element: np.dtype, shape: tuple[int, ...]) -> Iterator[tuple[MemberPath, Entry]]:
    for path, plain, inner_shape in members_of(element, ()):
        field = field_of(plain, inner_shape) if plain.kind not in "OV" and len(shape) == 1 else None
        if field is None:
            problem = (
                "it holds variable-length values that are not simply one list for each row. Store one "
                "list for each row, or read it with a function in `source.loader`."
            )
            yield path, Entry(unreadable(problem, shape))
        else:
            field = replace(field, shape=(*shape, None, *inner_shape), nbytes=shape[0] * field.nbytes)
            yield path, Entry(field, decode=functools.partial(_ragged_column, element, path))


def _ragged_column(element: np.dtype, path: MemberPath, rows: np.ndarray) -> Column:
    # h5py returns the bytes of big-endian numbers unswapped, yet labels them as native.
    return Column.stack(
        [member(row.view(element) if len(row) else np.empty(0, element), path) for row in rows]
    )


def _variable_bytes(dataset: Any, path: MemberPath) -> int:
    """Estimate the size of variable-length values from the first rows."""
    count = min(dataset.shape[0], _SAMPLED_ROWS)
    if math.prod(dataset.shape[1:]) * count > limits.FEATURES:
        return 0
    values = member(read_dataset(h5py.Dataset(dataset), (slice(0, count),)), path)
    if values.dtype.kind != "O":
        return 0
    total = sum(value.nbytes if isinstance(value, np.ndarray) else len(value) for value in values.flat)
    return int(total * dataset.shape[0] // count)
