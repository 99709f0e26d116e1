"""Reads MATLAB files up to version 7.2 as `scipy.io.loadmat` gives them. Version 7.3 is HDF5."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from isal import isal_zlib

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms import limits
from transforms.sources.base import ReadOptions, Source
from transforms.sources.common.decoded import check_claimed_size, decoding, import_extra
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.sparse import sparse_rows
from transforms.sources.common.streams import open_decompressed
from transforms.sources.formats import is_matlab_4

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _LAST_NUMBER, _OPAQUE = 1, 2, 3, 4, 5, 15, 17
_COMPLEX = 0x800


def open_source(path: str, options: ReadOptions) -> Source:
    with open_decompressed(path) as stream:
        header = stream.read(_HEADER_BYTES)
        if header.startswith(b"MATLAB 7.3"):
            from transforms.sources.hdf5 import source

            return source.open_source(path, options)
        scipy_io = import_extra("scipy.io", "mat")
        size = storage.stat(path).size
        body = bytearray()
        while piece := stream.read(1 << 20):
            body += piece
            check_claimed_size(len(body), size)
    with decoding("MATLAB file"):
        if is_matlab_4(header):  # SciPy reads these in Python, so they need no screening.
            plain = io.BytesIO(header + body)
        elif 0 in header[:4] or header[124:] not in (b"\0\1IM", b"\1\0MI"):
            raise ValueError("it has no header of version 4 or 5")
        else:
            plain = _screened(header, memoryview(body), size)
        del body
        variables = scipy_io.loadmat(plain)
    named = (item for item in variables.items() if not item[0].startswith("__"))
    return MemorySource(dict(leaf for name, value in named for leaf in _leaves(name, value)))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield a struct's members by name, and a vector of cells as rows."""
    if hasattr(value, "tocsr"):
        yield name, sparse_rows(value.format, vars(value))
    elif type(value) is not np.ndarray:
        yield name, unreadable("it is a MATLAB object. Save its values as plain arrays.", (0,))
    elif value.dtype.names:
        for member in value.dtype.names:
            yield from _leaves(f"{name}/{member}", value[member].item() if value.size == 1 else value[member])
    elif value.dtype.kind == "O" and value.size in value.shape:
        yield name, [cell.item() if _is_one_text(cell) else cell for cell in value.flat]
    else:
        yield name, value


def _is_one_text(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size == 1


def _screened(header: bytes, body: memoryview, file_size: int) -> io.BytesIO:
    """Inflate a file and check its structure, since SciPy trusts it and can crash on damage."""
    order = "<" if header.endswith(b"IM") else ">"
    plain = io.BytesIO()
    plain.write(header)
    most = limits.most_expanded(file_size)
    for kind, data in _elements(body, order):
        if kind == _COMPRESSED:
            inflater = isal_zlib.decompressobj()
            inflated = inflater.decompress(data, 8)
            claimed = struct.unpack(f"{order}II", inflated)[1]
            check_claimed_size(plain.tell() + claimed, file_size)
            inflated += inflater.decompress(inflater.unconsumed_tail, min(claimed + 8, most))
            if not inflater.eof:
                raise ValueError("a compressed variable is cut short")
            [(kind, data)] = _elements(memoryview(inflated), order)
        if kind != _MATRIX:
            raise ValueError("it holds something that is no variable")
        _check_matrix(data, order, 0)
        plain.write(struct.pack(f"{order}II", kind, len(data)))
        plain.write(data)
    plain.seek(0)
    return plain


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, position)
        start, step = position + 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if kind >> 16:  # Up to four bytes share eight with their tag.
            kind, size, start, step = kind & 0xFFFF, kind >> 16, position + 4, 8
        if start + size > min(len(data), position + step):
            raise ValueError("it is cut short")
        yield kind, data[start : start + size]
        position += step


def _check_matrix(data: memoryview, order: str, depth: int) -> None:
    if depth > limits.NESTING:
        raise SourceError(f"its cells are nested more than {limits.NESTING} deep. Store them flatter.")
    if not len(data):
        return
    elements = list(_elements(data, order))
    values = [content for kind, content in elements if kind in _VALUE_TYPES]
    inner = [content for kind, content in elements[len(values) :] if kind == _MATRIX]
    flags, _ = struct.unpack(f"{order}II", values[0])
    kind = flags & 0xFF
    shape = [] if kind == _OPAQUE else np.frombuffer(values[1], f"{order}i4").tolist()
    count = math.prod(shape)
    if kind in (_STRUCT, _OBJECT):
        members = len(values[-1]) // struct.unpack(f"{order}i", values[-2])[0]
        check_claimed_size(8 * count, len(data))
        expected = 4 + (kind == _STRUCT) + 2 * (kind == _OBJECT), count * members
    elif _CHAR <= kind <= _LAST_NUMBER:
        if kind == _CHAR:
            check_claimed_size(4 * count, len(data))
        expected = (6 if kind == _SPARSE else 4) + bool(flags & _COMPLEX), 0
    else:
        expected = 3, count if kind == _CELL else 1
    sound_shape = kind == _OPAQUE or (len(shape) > 1 and min(shape) >= 0)
    if (len(values), len(inner)) != expected or sum(expected) != len(elements) or not sound_shape:
        raise ValueError("a variable's parts do not fit its header")
    for matrix in inner:
        _check_matrix(matrix, order, depth + 1)
