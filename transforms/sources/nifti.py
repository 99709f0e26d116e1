"""Reads a NIfTI-1 or NIfTI-2 volume as nibabel gives it: in the file's own axes, and scaled."""

import functools
import io
import math
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms.sources.base import UNNAMED, Field, ReadOptions, Source
from transforms.sources.common.decoded import DecodedSource, check_claimed_size, decoding, import_extra
from transforms.sources.common.members import field_of
from transforms.sources.common.streams import open_decompressed

AFFINE = "@affine"
_HEADER_BYTES = 540  # Of NIfTI-2, which has the longer one.
_PIECE_BYTES = 1 << 20


def open_source(path: str, options: ReadOptions) -> Source:
    with decoding("NIfTI file"), open_decompressed(path) as stream:
        header = _header(stream)
        shape, stored = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
        if not shape or min(shape) < 1:
            raise ValueError(f"its shape is {shape}")
        if stored.names:
            raise SourceError("its voxels are colours. Read it with a function in `source.loader`.")
        check_claimed_size(
            header.get_data_offset() + math.prod(shape) * stored.itemsize, storage.stat(path).size
        )
        scaled = _voxels(header, io.BytesIO(bytes(stored.itemsize)), (1,), 0).dtype
    fields = {
        UNNAMED: replace(field_of(scaled, shape), variable_shape=True),
        AFFINE: Field("float64", (4, 4), 128, hidden=True),
    }
    return DecodedSource(fields, functools.partial(_decode, path))


def _header(stream: BinaryIO) -> Any:
    nibabel = import_extra("nibabel", "nifti")
    head = stream.read(_HEADER_BYTES)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(head):
            header = kind(head[: kind.sizeof_hdr], check=False)
            if header["magic"] != kind.single_magic:
                raise SourceError("its voxels are in a separate .img file. Save both as one .nii file.")
            if header.get_data_offset() < kind.single_vox_offset:
                raise ValueError("its voxels start inside its header")
            return header
    raise ValueError("it has no NIfTI header")


def _decode(path: str) -> dict[str, np.ndarray]:
    with decoding("NIfTI file"), open_decompressed(path) as stream:
        header = _header(stream)
        stream.seek(0)
        voxels = _voxels(header, stream, header.get_data_shape(), header.get_data_offset())
        while stream.read(_PIECE_BYTES):  # A compressed stream's checksum is at its end.
            pass
        return {UNNAMED: voxels, AFFINE: header.get_best_affine()}


def _voxels(header: Any, stream: BinaryIO, shape: tuple[int, ...], offset: int) -> np.ndarray:
    slope, intercept = header.get_slope_inter()
    layout = shape, header.get_data_dtype(), offset, slope or 1.0, intercept or 0.0
    return np.asarray(import_extra("nibabel.arrayproxy", "nifti").ArrayProxy(stream, layout, mmap=False))
