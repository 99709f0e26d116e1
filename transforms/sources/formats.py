"""Declares the formats that do not yet do so in their own modules."""

import struct
from collections.abc import Mapping
from typing import Any

from transforms.sources.api import Format
from transforms.sources.registry import detect_format, format_by_name, formats, open_source, stem_of

__all__ = ["detect_format", "format_by_name", "open_source", "stem_of"]


def __getattr__(name: str) -> Mapping[str, Any]:
    if name == "FORMATS":
        return formats()
    raise AttributeError(name)


def is_matlab_4(head: bytes) -> bool:
    """Tell a MATLAB file of version 4, which has no signature, by its first variable's type and name."""
    starts = (struct.unpack_from(f"{order}5I", head.ljust(20, b"\0")) for order in "<>")
    return any(kind < 2000 and imaginary < 2 and 0 < name < 256 for kind, _, _, imaginary, name in starts)


def _holds_records(path: str, head: bytes) -> bool:
    from shardwright.tfrecord.reader import holds_records

    return holds_records(path)


NPY = Format(open="transforms.sources.numpy.npy:open_source", suffixes=(".npy",), signatures=(b"\x93NUMPY",))

NPZ = Format(
    open="transforms.sources.numpy.npz:open_source",
    suffixes=(".npz",),
    signatures=(b"PK\x03\x04", b"PK\x05\x06"),
    has_conventions=True,
)

PICKLE = Format(
    open="transforms.sources.pickle.contents:open_source",
    suffixes=(".pkl", ".pickle", ".pck", ".p", ".pklz"),
    signatures=(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    appendable=True,
    holds_gil=True,
)

CSV = Format(
    open="transforms.sources.csv.source:open_source",
    suffixes=(".csv", ".tsv", ".tab"),
    is_table=True,
    appendable=True,
)

PARQUET = Format(
    open="transforms.sources.parquet.source:open_source",
    suffixes=(".parquet", ".pq"),
    signatures=(b"PAR1\x15",),
    is_table=True,
)

IMAGE = Format(
    open="transforms.sources.image:open_source",
    suffixes=(
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".ppm", ".pgm", ".pbm", ".pnm"),
        *(".jp2", ".j2k", ".avif", ".heic", ".heif", ".jxl"),
    ),
    signatures=(b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a"),
    one_sample=True,
    secondary=True,
)

TIFF = Format(
    open="transforms.sources.tiff.source:open_source",
    suffixes=(".tif", ".tiff", ".btf"),
    signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    one_sample=True,
    secondary=True,
)

NIFTI = Format(
    open="transforms.sources.nifti:open_source",
    suffixes=(".nii",),
    signatures=(b"n+1\0", b"n+2\0"),
    offsets=(4, 344),
    one_sample=True,
    secondary=True,
)

MAT = Format(
    open="transforms.sources.matlab:open_source",
    suffixes=(".mat",),  # Shared with HDF5, which version 7.3 is.
    signatures=(b"MATLAB 5.0 MAT-file",),
    recognises=lambda path, head: path.lower().endswith(".mat") and is_matlab_4(head),
    secondary=True,
)

TFRECORD = Format(
    open="transforms.sources.tfrecord.source:open_source",
    suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
    name_pattern=r"\.tfrec(ords?)?(-\d+(-of-\d+)?)?(\.(gz|gzip|zlib|zz|z))?$",
    recognises=_holds_records,
    secondary=True,
    sorts_fields=True,
    appendable=True,
    may_be_empty=True,  # A writer that got no record leaves an empty shard.
)
