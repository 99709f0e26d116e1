"""Reads the object headers of a simple HDF5 file from memory, in a fiftieth of the time that the walk takes.

Simple is what h5py writes by default: the oldest version of each structure, hard links, and uncompressed
arrays of numbers, with no dimension scales. Any other file, or a damaged one, is left to the HDF5 library.
The structures have the names of the HDF5 File Format Specification.
"""

import functools
import math
import struct
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from transforms import limits
from transforms.sources.api import Field, changed
from transforms.sources.common.members import field_of
from transforms.sources.common.slices import Contiguous
from transforms.sources.conventions import netcdf
from transforms.sources.hdf5.catalog import Catalog, Entry, Location, with_attributes

_SUPERBLOCK_START = b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08"  # Version 0, with addresses of 8 bytes.
_NO_ADDRESS = 2**64 - 1
_SUPERBLOCK = struct.Struct("<24xQ8xQQ8xQ").unpack_from  # Base, end of file, driver block, root header.
_OBJECT_HEADER = struct.Struct("<BxH4xI").unpack_from  # Version, number of messages, size.
_MESSAGE = struct.Struct("<HHB").unpack_from  # Type, size, flags.
_ATTRIBUTE_SIZES = struct.Struct("<BxHHH").unpack_from  # Version, and sizes of name, datatype, dataspace.
_NODE = struct.Struct("<6sH").unpack_from  # Signature with type or version, and number of entries.
_HEAP = struct.Struct("<5s3xQ8xQ").unpack_from  # Signature with version, and size and address of its data.
_SYMBOL = struct.Struct("<QQI").unpack_from  # Offset of the name, header address, cache type.
_ADDRESS, _TWO_ADDRESSES = struct.Struct("<Q").unpack_from, struct.Struct("<QQ").unpack_from

_DATASPACE, _DATATYPE, _LAYOUT, _ATTRIBUTE, _CONTINUATION, _SYMBOL_TABLE = 1, 3, 8, 12, 16, 17
_IGNORED = {0, 4, 5, 13, 14, 18}  # Padding, fill values, a comment, and times of modification.
_INTEGER, _FIXED_TEXT, _VARIABLE_LENGTH = 0x10, 0x13, 0x19  # A datatype's first byte: version 1, and class.
_IS_SHARED, _SOFT_LINK = 2, 2
# Attributes that start so make the walk look at other objects, or at values.
_STRUCTURAL = ("CLASS", "DIMENSION_", "REFERENCE_LIST", "MATLAB_", "pandas_type", "_NCProperties")
_CONVENTIONS = tuple(map(str.encode, _STRUCTURAL + netcdf.NAMING_AUXILIARIES))
_READ_ATTRIBUTES = frozenset(map(str.encode, netcdf.ATTRIBUTES))
_KEPT_CATALOGS = 256


class _Messages(NamedTuple):
    """Holds the undecoded messages that describe a dataset or an attribute."""

    path: bytes
    attribute: bytes | None
    datatype: bytes
    dataspace: bytes
    offset: int  # Of its values.
    size: int  # The room that they have.
    value: bytes | None = None  # Of an attribute that gives its dataset a meaning.


class _NotSimple(ValueError):
    """The file needs the HDF5 library."""


def simple_catalog(data: bytes, decode: bool | None = None) -> Catalog | None:
    """Return what `walk` would for a file with these bytes, or None if it is not simple."""
    try:
        base, end, driver, root = _SUPERBLOCK(data)
        if not data.startswith(_SUPERBLOCK_START) or base or driver != _NO_ADDRESS or end > len(data):
            return None
        arrays: list[tuple] = []
        _visit(data[:end], root, b"", arrays, set())
        return _catalog(tuple(arrays), decode)
    except (ValueError, LookupError, OverflowError, struct.error):
        return None


def _visit(data: bytes, address: int, path: bytes, arrays: list[tuple], seen: set[int]) -> None:
    """Add an object's attributes to `arrays`, and then itself or all that lies below it."""
    version, count, size = _OBJECT_HEADER(data, address)
    if version != 1 or address in seen or path.count(b"/") > limits.NESTING:
        raise _NotSimple
    seen.add(address)
    messages, blocks = {}, [(address + 16, size)]
    for at, size in blocks:
        stop = at + size
        while at < stop:
            kind, size, flags = _MESSAGE(data, at)
            start, at, count = at + 8, at + 8 + size, count - 1
            if count < 0 or at > stop or flags & _IS_SHARED or kind in messages:
                raise _NotSimple
            if kind == _ATTRIBUTE:
                arrays.append(_attribute(data, start, at, path))
            elif kind == _CONTINUATION:
                blocks.append(_TWO_ADDRESSES(data, start))
            elif kind not in _IGNORED:
                messages[kind] = data[start:at]
    if count or len(messages) != (1 if _SYMBOL_TABLE in messages else 3):
        raise _NotSimple
    if _SYMBOL_TABLE in messages:
        for name, child in _links(data, *_TWO_ADDRESSES(messages[_SYMBOL_TABLE])):
            _visit(data, child, path + b"/" + name, arrays, seen)
        return
    offset, size = _TWO_ADDRESSES(messages[_LAYOUT], 2)
    if messages[_LAYOUT][:2] != b"\3\1" or not path or offset + size > len(data):  # Version 3, contiguous.
        raise _NotSimple
    arrays.append((path, None, messages[_DATATYPE], messages[_DATASPACE], offset, size, None))


def _attribute(data: bytes, start: int, stop: int, path: bytes) -> tuple:
    version, name_size, type_size, space_size = _ATTRIBUTE_SIZES(data, start)
    datatype = start + 8 + (name_size + 7 & ~7)  # Each part is padded to 8 bytes.
    dataspace = datatype + (type_size + 7 & ~7)
    values = dataspace + (space_size + 7 & ~7)
    if version != 1 or stop > len(data):
        raise _NotSimple
    name = data[start + 8 : start + 7 + name_size]
    value = None
    if name in _READ_ATTRIBUTES:
        value = _in_global_heap(data, values) if data[datatype] == _VARIABLE_LENGTH else data[values:stop]
    return path, name, data[datatype:dataspace], data[dataspace:values], values, stop - values, value


def _in_global_heap(data: bytes, reference: int) -> bytes:
    """Return the variable-length string that a reference points to."""
    length, heap, wanted = struct.unpack_from("<IQI", data, reference)
    mark, size = struct.unpack_from("<5s3xQ", data, heap)
    at = heap + 16
    while mark == b"GCOL\1" and at < heap + size:
        index, stored = struct.unpack_from("<H6xQ", data, at)
        if (index, stored) == (wanted, length) and index:
            return data[at + 16 : at + 16 + length]
        at += 16 + (stored + 7 & ~7)
    raise _NotSimple


def _links(data: bytes, tree: int, heap: int) -> list[tuple[bytes, int]]:
    """List the name and header address of each member of a group whose B-tree has one level."""
    (tree_mark, nodes), (heap_mark, heap_size, names) = _NODE(data, tree), _HEAP(data, heap)
    if tree_mark != b"TREE\0\0" or heap_mark != b"HEAP\0":
        raise _NotSimple
    links, earlier = [], b""
    for child in range(tree + 32, tree + 32 + 16 * nodes, 16):
        (node,) = _ADDRESS(data, child)
        node_mark, symbols = _NODE(data, node)
        for symbol in range(node + 8, node + 8 + 40 * symbols, 40):
            offset, address, cache_type = _SYMBOL(data, symbol)
            name = data[names + offset : data.index(0, names + offset, names + heap_size)]
            if node_mark != b"SNOD\1\0" or cache_type == _SOFT_LINK or name <= earlier or b"/" in name:
                raise _NotSimple
            links.append((earlier := name, address))
    return links


@functools.lru_cache(_KEPT_CATALOGS)
def _catalog(arrays: tuple[tuple, ...], decode: bool | None) -> Catalog | None:
    entries: dict[str, Entry] = {}
    attributes: defaultdict[bytes, dict[str, str | np.ndarray]] = defaultdict(dict)
    for array in map(_Messages._make, arrays):
        name, entry, times = array.path[1:].decode(), _entry(array), None
        if array.attribute is not None:
            name += f"@{array.attribute.decode()}"
            if array.value is not None:
                attributes[array.path][array.attribute.decode()] = _value(array, entry)
        else:
            entry, times = with_attributes(entry, attributes[array.path], decode, False, False)
        is_matlab = b"/#" in array.path  # It hides groups such as #refs#.
        if name in entries or is_matlab or (array.attribute or b"").startswith(_CONVENTIONS):
            return None
        entries |= {name: entry, f"{name}/datetime": times} if times else {name: entry}
    return Catalog(entries) if len(entries) <= limits.FEATURES else None


def _value(array: _Messages, entry: Entry) -> str | np.ndarray:
    """Decode an attribute: one text as str, and numbers as a flat array."""
    assert array.value is not None and entry.stored is not None
    if isinstance(layout := entry.stored.layout, Contiguous):
        numbers = np.frombuffer(array.value[: layout.nbytes], layout.dtype)
        return numbers.astype(layout.dtype.newbyteorder("="))
    text = (
        array.value[: entry.field.nbytes].rstrip(b"\0") if array.datatype[0] == _FIXED_TEXT else array.value
    )
    if entry.field.shape or b"\0" in text or text.endswith(b" "):  # The library knows how these are padded.
        raise _NotSimple
    return text.decode()


def _entry(array: _Messages) -> Entry:
    version, rank = array.dataspace[:2]
    shape = struct.unpack_from(f"<{rank}Q", array.dataspace, 8)
    count, stored = math.prod(shape), Location(None, array.path or b"/", array.attribute)
    if version != 1 or not count:
        raise _NotSimple
    kind, first_bits, second_bits, size = struct.unpack_from("<BBBxI", array.datatype)
    is_fixed_text, is_variable_text = kind == _FIXED_TEXT, kind == _VARIABLE_LENGTH and first_bits & 15 == 1
    if array.attribute is not None and (is_fixed_text or is_variable_text):  # The library reads those.
        dtype_name = {0: "bytes", 1: "string"}[first_bits >> 4 if is_fixed_text else second_bits & 15]
        return Entry(Field(dtype_name, shape, count * (size if is_fixed_text else 8), hidden=True), stored)
    dtype = _number_types()[array.datatype[: 12 if kind == _INTEGER else 20]]
    layout, field = Contiguous(array.offset, dtype, shape), field_of(dtype, shape)
    if layout.nbytes > array.size or (layout.nbytes < array.size and array.attribute is None):
        raise _NotSimple
    return Entry(changed(field, hidden=array.attribute is not None), changed(stored, layout=layout))


@functools.cache
def _number_types() -> dict[bytes, np.dtype]:
    """Return NumPy's integers and floats in either byte order, by their datatype messages."""
    types = {}
    for is_big, code in ((is_big, code) for is_big in (0, 1) for code in "bhiqBHIQefd"):
        dtype = np.dtype(code).newbyteorder(">" if is_big else "<")
        size, bits = dtype.itemsize, 8 * dtype.itemsize
        if dtype.kind == "f":
            info = np.finfo(dtype)
            parts = info.nmant, info.nexp, 0, info.nmant, info.maxexp - 1
            types[struct.pack("<BBBxIHH4BI", 0x11, 0x20 | is_big, bits - 1, size, 0, bits, *parts)] = dtype
        else:
            types[struct.pack("<BBxxIHH", 0x10, 8 * (dtype.kind == "i") | is_big, size, 0, bits)] = dtype
    return types
