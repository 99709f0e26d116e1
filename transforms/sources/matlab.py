"""Reads MATLAB files up to version 7.2 with SciPy; 7.3 is HDF5. An array gets the dtype of its class."""

import io
import itertools
import math
import struct
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from isal import isal_zlib

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms import limits
from transforms.sources.api import (
    ArraySource,
    Format,
    ReadOptions,
    check_claimed_size,
    decoding,
    import_extra,
)
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import Annotated, MemorySource
from transforms.sources.common.sparse import sparse_rows
from transforms.sources.common.streams import open_decompressed

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE = 1, 2, 3, 4, 5  # The classes of arrays.
_SINGLE, _LAST_NUMBER, _FUNCTION, _OPAQUE = 7, 15, 16, 17
_COMPLEX = 0x800
_FOUR_BYTE_TYPES, _DOUBLE_TYPE = {5: "i4", 6: "u4", 7: "f4"}, 9
_AN_OBJECT = replace(
    unreadable("it is a MATLAB string, table, function or other object. Save its values as plain arrays."),
    hidden=True,
)


def open_source(path: str, options: ReadOptions) -> ArraySource:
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
        if _is_version_4(header):  # SciPy reads these in Python, so they need no check.
            variables = scipy_io.loadmat(io.BytesIO(header + body))
        elif 0 in header[:4] or header[124:] not in (b"\0\1IM", b"\1\0MI"):
            raise ValueError("it has no header of version 4 or 5")
        else:
            checked = _CheckedCopy(header, memoryview(body), size)
            del body
            variables = checked.load(scipy_io.loadmat)
    named = (item for item in variables.items() if not item[0].startswith("__"))
    arrays = dict(leaf for name, value in named for leaf in _leaves(name, value))
    transposed = {
        name: Annotated(stored.T, hidden=True)
        for name in options.wanted_names
        if name not in arrays
        and isinstance(stored := arrays.get(name.removesuffix("/transposed")), np.ndarray)
    }
    if options.by_rows:
        arrays |= _vectors(arrays, options.label_names)
        arrays |= _with_samples_first(arrays, options.label_names)
    return MemorySource(arrays | transposed)


def _with_samples_first(arrays: dict[str, Any], label_names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Move the last axis to the front where that is the only way to pair the labels with any array.

    MATLAB users often stack samples along the last axis, as in SVHN's X of (32, 32, 3, N).
    """
    shapes = {name: _shape_of(array) for name, array in arrays.items()}
    labels = [shapes.pop(name) for name in label_names if name in shapes]
    samples = next((shape[0] for shape in labels if shape and shape[0] == math.prod(shape) > 1), None)
    if samples is None or any(shape[:1] == (samples,) for shape in shapes.values()):
        return {}
    return {
        name: np.moveaxis(arrays[name], -1, 0)
        for name, shape in shapes.items()
        if isinstance(arrays[name], np.ndarray) and shape[-1:] == (samples,)
    }


def _shape_of(array: Any) -> tuple[int, ...]:
    return (len(array),) if isinstance(array, list) else array.shape


def _vectors(arrays: dict[str, Any], label_names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Take the axis of length 1 off the row vectors that have a value for each sample, and off the scalars.

    MATLAB has no arrays of fewer than two axes. Other row vectors, such as a file's one signal, stay a row.
    """
    shapes = {name: _shape_of(array) for name, array in arrays.items()}
    rows = {
        name: shape[1]
        for name, shape in shapes.items()
        if isinstance(arrays[name], np.ndarray) and len(shape) == 2 and shape[0] == 1
    }
    counts = {shape[0] for shape in shapes.values() if shape}
    single_rows = {shape for shape in shapes.values() if shape[:1] == (1,) and math.prod(shape) > 1}
    if len(single_rows) == 1:  # Else the label may be that of one sample, such as a one-hot row.
        counts.update(length for name, length in rows.items() if name in label_names or "" in label_names)
    vectors = {name: arrays[name][0] for name, length in rows.items() if length in counts - {0, 1}}
    return vectors and vectors | {name: arrays[name].reshape(()) for name in rows if rows[name] == 1}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield a struct's members by name, and a vector of cells as rows."""
    if hasattr(value, "tocsr"):
        # Whole numbers are stored in a small type, and a sparse matrix of numbers is always double.
        value = value.astype(np.float64) if value.dtype.kind in "iu" else value
        yield name, sparse_rows(value.format, vars(value))
    elif type(value) is not np.ndarray:
        yield name, _AN_OBJECT
    elif value.dtype.names:
        for member in value.dtype.names:
            yield from _leaves(f"{name}/{member}", value[member].item() if value.size == 1 else value[member])
    elif value.dtype.kind == "O" and value.size in value.shape:
        yield name, [cell.item() if _is_one_text(cell) else cell for cell in value.flat]
    else:
        yield name, value


def _is_one_text(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size == 1


class _CheckedCopy:
    """An inflated copy of a file whose structure has been validated. SciPy can crash on a damaged one."""

    def __init__(self, header: bytes, body: memoryview, file_size: int) -> None:
        self._order = order = "<" if header.endswith(b"IM") else ">"
        self._objects: list[str] = []
        self._has_complex = False
        self._plain = plain = io.BytesIO()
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
            values = [content for _, content in itertools.islice(_elements(data, order), 3)]
            kind = struct.unpack(f"{order}II", values[0])[0] & 0xFF
            if kind in (_FUNCTION, _OPAQUE):  # SciPy gives no values of these, nor always their names.
                self._objects.append(bytes(values[1 if kind == _OPAQUE else 2]).decode("latin-1"))
            else:
                self._write_matrix(data, 0)

    def load(self, loadmat: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            variables = loadmat(self._plain, mat_dtype=True)
        if self._has_complex:  # `mat_dtype` drops imaginary parts.
            stored = loadmat(self._plain)
            variables = {name: _with_imaginary(value, stored[name]) for name, value in variables.items()}
        return variables | dict.fromkeys(self._objects)

    def _write_matrix(self, data: memoryview, depth: int) -> None:
        order, plain = self._order, self._plain
        elements = list(_elements(data, order))
        flags = _checked_flags(elements, len(data), order, depth) if elements else 0
        self._has_complex |= bool(flags & _COMPLEX)
        start = plain.tell()
        plain.write(bytes(8))
        for number, (kind, content) in enumerate(elements):
            if kind == _MATRIX:
                self._write_matrix(content, depth + 1)
                continue
            is_real_part = flags & _COMPLEX and number == len(elements) - 2
            if is_real_part and kind in _FOUR_BYTE_TYPES and flags & 0xFF != _SINGLE:
                # SciPy would round both parts to complex64.
                doubles = np.frombuffer(content, order + _FOUR_BYTE_TYPES[kind]).astype(f"{order}f8")
                kind, content = _DOUBLE_TYPE, memoryview(doubles.tobytes())
            tag = struct.pack(f"{order}II", kind, len(content))
            plain.writelines([tag, content, bytes(-len(content) % 8)])
        end = plain.tell()
        plain.seek(start)
        plain.write(struct.pack(f"{order}II", _MATRIX, end - start - 8))
        plain.seek(end)


def _with_imaginary(typed: Any, stored: Any) -> Any:
    """Put the complex arrays of `stored` into `typed`, which has their real parts in their class's dtype."""
    if type(stored) is not np.ndarray:
        return typed
    if stored.dtype.kind == "c":
        return stored.astype(np.complex64 if typed.dtype.name == "float32" else np.complex128)
    for member in stored.dtype.names or ():
        _with_imaginary(typed[member], stored[member])
    for place in np.ndindex(stored.shape) if stored.dtype.kind == "O" else ():
        typed[place] = _with_imaginary(typed[place], stored[place])
    return typed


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


def _checked_flags(elements: list[tuple[int, memoryview]], size: int, order: str, depth: int) -> int:
    """Check that a matrix has the elements of its class, and return the flags that hold that class."""
    if depth > limits.NESTING:
        raise SourceError(f"its cells are nested more than {limits.NESTING} deep. Store them flatter.")
    values = [content for kind, content in elements if kind in _VALUE_TYPES]
    inner = [content for kind, content in elements[len(values) :] if kind == _MATRIX]
    flags, _ = struct.unpack(f"{order}II", values[0])
    kind = flags & 0xFF
    shape = [] if kind == _OPAQUE else np.frombuffer(values[1], f"{order}i4").tolist()
    count = math.prod(shape)
    if kind in (_STRUCT, _OBJECT):
        members = len(values[-1]) // struct.unpack(f"{order}i", values[-2])[0]
        check_claimed_size(8 * count, size)
        expected = 4 + (kind == _STRUCT) + 2 * (kind == _OBJECT), count * members
    elif _CHAR <= kind <= _LAST_NUMBER:
        if kind == _CHAR:
            check_claimed_size(4 * count, size)
        expected = (6 if kind == _SPARSE else 4) + bool(flags & _COMPLEX), 0
    else:
        expected = 3 + (kind == _OPAQUE), count if kind == _CELL else 1
    sound_shape = kind == _OPAQUE or (len(shape) > 1 and min(shape) >= 0)
    if (len(values), len(inner)) != expected or sum(expected) != len(elements) or not sound_shape:
        raise ValueError("a variable's parts do not fit its header")
    return int(flags)


def _is_version_4(head: bytes) -> bool:
    """Recognise version 4, which has no signature, by the header of its first variable."""
    starts = (struct.unpack_from(f"{order}5I", head.ljust(20, b"\0")) for order in "<>")
    return any(kind < 2000 and imaginary < 2 and 0 < name < 256 for kind, _, _, imaginary, name in starts)


FORMAT = Format(
    open=open_source,
    suffixes=(".mat",),  # Shared with HDF5, which version 7.3 is.
    signatures=(b"MATLAB 5.0 MAT-file",),
    recognises=lambda path, head: path.lower().endswith(".mat") and _is_version_4(head),
    secondary=True,
)
