"""Reads an NPY header with NumPy's parser, and refuses sizes and types that no array can have."""

import functools
import io
import math
import warnings
from typing import BinaryIO

import numpy as np

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.common.boxes import Contiguous

MAGIC = b"\x93NUMPY"

_MOST_AXES = 32


def read_header(stream: BinaryIO) -> Contiguous:
    """Return the array's offset, dtype, shape and order. The stream is left at the array's first byte."""
    start = _read(stream, len(MAGIC) + 2)
    if not start.startswith(MAGIC):
        raise SourceError("it does not start as an NPY file does. Fetch it again, or check `source.format`.")
    version = start[-2]
    if version not in (1, 2, 3):
        raise SourceError(f"it is in version {version} of the NPY format, which is unknown. Save it again.")
    width = 2 if version == 1 else 4
    size = int.from_bytes(_read(stream, width), "little")
    if size > limits.NPY_HEADER_BYTES:
        raise SourceError(
            f"its header claims {size:,} bytes, and the limit is {limits.NPY_HEADER_BYTES:,}. "
            "Fetch it again, or save fewer columns in one array."
        )
    header = _read(stream, size)
    try:
        # Version 3 differs from 2 only in being UTF-8, and NumPy has no public parser for it.
        text = header.decode().encode("latin-1", "backslashreplace") if version == 3 else header
        shape, fortran_order, dtype = _parse(text)
    except Exception as error:  # The header is a Python literal, so damage raises errors of many kinds.
        raise SourceError(f"its header is damaged ({str(error)[:200]}). Fetch it again.") from error
    return Contiguous(len(start) + width + size, dtype, shape, fortran_order and len(shape) > 1)


@functools.lru_cache(maxsize=16)  # Small files tend to have one header.
def _parse(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    with warnings.catch_warnings(action="ignore"):
        stream = io.BytesIO(len(text).to_bytes(4, "little") + text)
        shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream, len(text))
    if dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"no array has the type {dtype}")
    is_shape = len(shape) <= _MOST_AXES and all(type(length) is int and length >= 0 for length in shape)
    if not is_shape or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"no array has the shape {shape}")
    return shape, fortran_order, dtype


def _read(stream: BinaryIO, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise SourceError("it is cut short inside its header. Fetch it again.")
        data += more
    return data
