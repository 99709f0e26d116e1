"""Reads a NIfTI-1 or NIfTI-2 volume as nibabel gives it: in the file's own axes, and scaled."""

import functools
import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis, Meaning, Placement
from shardwright.io import storage
from transforms.sources.api import (
    UNNAMED,
    ArraySource,
    Field,
    Format,
    ReadOptions,
    Slices,
    check_claimed_size,
    decoding,
    import_extra,
)
from transforms.sources.common.members import field_of, sliced_column
from transforms.sources.common.slices import Contiguous, within
from transforms.sources.common.streams import is_compressed, open_decompressed

AFFINE = "@affine"
_HEADER_BYTES = 540  # Of NIfTI-2, which has the longer one.
_PIECE_BYTES = 1 << 20
_DIRECTIONS = dict(zip("RASLPI", ("left-right", "back-front", "down-up") * 2, strict=True))
_LATER_AXES = (Axis("time"), Axis("channel", is_channels=True), Axis(), Axis())

Scaling = tuple[float, float]  # Slope and intercept.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    with decoding("NIfTI file"), open_decompressed(path) as stream, storage.open_ranged(path) as file:
        header = _header(stream)
        shape, stored = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
        if not shape or min(shape) < 1:
            raise ValueError(f"its shape is {shape}")
        if stored.names:
            raise SourceError("its voxels are colours. Read it with a function in `source.loader`.")
        layout = Contiguous(header.get_data_offset(), stored, shape, fortran_order=True)
        check_claimed_size(layout.offset + layout.nbytes, file.size)
        in_place = not is_compressed(bytes(file.read_at(0, _HEADER_BYTES)))
        if in_place and layout.offset + layout.nbytes > file.size:
            raise ValueError("it is cut short")
        slope, intercept = header.get_slope_inter()
        scaling = slope or 1.0, intercept or 0.0
        dtype, affine = _scaled(np.zeros(1, stored), scaling).dtype, header.get_best_affine()
    is_placed = header["sform_code"] or header["qform_code"]
    meaning = _placed(affine) if is_placed and np.isfinite(affine).all() else Meaning((Axis(),) * 3)
    meaning = replace(meaning, axes=(*meaning.axes, *_LATER_AXES)[: len(shape)])
    fields = {
        UNNAMED: replace(field_of(dtype, shape), variable_shape=True, meaning=meaning),
        AFFINE: Field("float64", (4, 4), 128, hidden=True),
    }
    if in_place:
        # Its last axis is the outermost in the file, so a long row of tiles costs no more if read in parts.
        fields[UNNAMED] = replace(fields[UNNAMED], chunks=(1,) * len(shape))
        return _UncompressedVolume(path, fields, layout, scaling, affine)
    from transforms.sources.common.memory import MemorySource

    with decoding("NIfTI file"), open_decompressed(path) as stream:
        source = MemorySource({UNNAMED: _read_scaled(stream, layout, scaling), AFFINE: affine})
        while stream.read(_PIECE_BYTES):  # A compressed stream's checksum is at its end.
            pass
    source.fields = fields
    return source


FORMAT = Format(
    open=open_source,
    suffixes=(".nii",),
    signatures=(b"n+1\0", b"n+2\0"),
    offsets=(4, 344),
    one_sample=True,
    secondary=True,
)


class _UncompressedVolume(ArraySource):
    """Reads parts of a .nii file straight from their place in it."""

    def __init__(
        self, path: str, fields: Mapping[str, Field], layout: Contiguous, scaling: Scaling, affine: np.ndarray
    ) -> None:
        self.fields = fields
        self._path, self._layout, self._scaling, self._affine = path, layout, scaling, affine

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: sliced_column(name, self._read(name, slices), slices) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(
            _UncompressedVolume, self._path, self.fields, self._layout, self._scaling, self._affine
        )

    def _read(self, name: str, slices: Slices) -> np.ndarray:
        if name == AFFINE:
            return within(self._affine, slices)
        with storage.open_ranged(self._path) as file:
            return _scaled(self._layout.read(file, slices), self._scaling)


def _header(stream: BinaryIO) -> Any:
    nibabel = import_extra("nibabel", "nifti")
    head = stream.read(_HEADER_BYTES)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(head):
            header = kind(head[: kind.sizeof_hdr], check=False)
            if header["magic"] != kind.single_magic:
                raise SourceError("its voxels are in a separate .img file. Save both as one .nii file.")
            if header.get_data_offset() == 0:
                if any(head[kind.sizeof_hdr : kind.sizeof_hdr + 1]):
                    raise ValueError("it has header extensions, and does not say where its voxels start")
                header.set_data_offset(kind.single_vox_offset)
            # As nibabel.load repairs them: qfac is -1 or 1, and a voxel's size is positive.
            header["pixdim"][0] = -1 if header["pixdim"][0] == -1 else 1
            header["pixdim"][1:4] = [abs(size) or 1 for size in header["pixdim"][1:4]]
            if header.get_data_offset() < kind.single_vox_offset:
                raise ValueError("its voxels start inside its header")
            return header
    raise ValueError("it has no NIfTI header")


def _placed(affine: np.ndarray) -> Meaning:
    """Relate the first three axes to the body's, so that no scan is joined with a turned or mirrored one."""
    codes = import_extra("nibabel", "nifti").aff2axcodes(affine)
    return Meaning(
        tuple(Axis(_DIRECTIONS.get(code)) for code in codes),
        placement=Placement(tuple(map(tuple, affine.tolist()))),
        context=(("orientation", "".join(codes)),) if all(codes) else (),
    )


def _scaled(stored: np.ndarray, scaling: Scaling) -> np.ndarray:
    if scaling == (1.0, 0.0):
        return stored
    layout = Contiguous(0, stored.dtype, stored.shape)
    return _read_scaled(io.BytesIO(stored.tobytes("F")), layout, scaling)


def _read_scaled(stream: BinaryIO, layout: Contiguous, scaling: Scaling) -> np.ndarray:
    """Let nibabel read the voxels, since it chooses the dtype of the scaled values."""
    described = layout.shape, layout.dtype, layout.offset, *scaling
    return np.asarray(import_extra("nibabel.arrayproxy", "nifti").ArrayProxy(stream, described, mmap=False))
