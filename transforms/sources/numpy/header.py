"""Parses an NPY header. NumPy's own parser refuses wide tables, and lets many kinds of error through."""

import ast
import functools
import math
import re
import warnings
from typing import BinaryIO

import numpy as np

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.common.boxes import Contiguous

MAGIC = b"\x93NUMPY"

_MOST_AXES = 32
_PYTHON2_LONG = re.compile(r"(?<=\d)L(?=\s*[,)])")


def read_header(stream: BinaryIO) -> Contiguous:
    """Read where and how the array lies, and leave the stream at its first byte."""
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
        dtype, shape, fortran_order = _parse(header.decode("utf-8" if version == 3 else "latin-1"))
    except (
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
        OverflowError,
        RecursionError,
        MemoryError,
    ) as error:
        raise SourceError(f"its header is damaged ({str(error)[:200]}). Fetch it again.") from error
    return Contiguous(len(start) + width + size, dtype, shape, fortran_order and len(shape) > 1)


@functools.lru_cache(maxsize=16)  # Small files tend to have one header.
def _parse(text: str) -> tuple[np.dtype, tuple[int, ...], bool]:
    with warnings.catch_warnings(action="ignore"):
        return _evaluate(text)


def _evaluate(text: str) -> tuple[np.dtype, tuple[int, ...], bool]:
    try:
        header = ast.literal_eval(text)
    except SyntaxError:
        header = ast.literal_eval(_PYTHON2_LONG.sub("", text))
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise ValueError("it must have exactly descr, fortran_order and shape")
    shape, fortran_order = header["shape"], header["fortran_order"]
    if not isinstance(shape, tuple) or not all(type(length) is int and length >= 0 for length in shape):
        raise ValueError(f"{shape!r} is not a shape")
    if not isinstance(fortran_order, bool):
        raise ValueError("fortran_order is neither True nor False")
    dtype = np.lib.format.descr_to_dtype(header["descr"])
    if dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"no array has the type {dtype}")
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"no array has the shape {shape}")
    return dtype, shape, fortran_order


def _read(stream: BinaryIO, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise SourceError("it is cut short inside its header. Fetch it again.")
        data += more
    return data
