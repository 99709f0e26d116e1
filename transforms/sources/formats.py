"""Lists the source formats, and finds which of them a file has.

To add a format, write a module with `open_source(path, options) -> Source`, give it a row in FORMATS,
and add its name to `Format` in recipe/source.py.
"""

import functools
import importlib
import os
import posixpath
import re
import stat
import struct
from types import ModuleType
from typing import NamedTuple

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms.recipe.source import Format
from transforms.sources.base import ReadOptions, Source


class FormatSpec(NamedTuple):
    module: str  # In this package. It is imported when a file first needs it.
    suffixes: str  # With spaces between them.
    signatures: tuple[bytes, ...] = ()
    offsets: tuple[int, ...] = (0,)  # Where in a file a signature may stand.
    secondary: bool = False  # A folder or `*` takes it only where it holds no file of a primary format.
    has_conventions: bool = False  # Its arrays may be the parts of others, or packed.


_PICKLE_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# The first row whose signature matches wins. HDF5's may follow a block of the user's own, as in MATLAB files.
FORMATS: dict[Format, FormatSpec] = {
    "hdf5": FormatSpec(
        "hdf5.source",
        ".h5 .hdf5 .hdf .he5 .h5ad .nc .nc4 .mat .nxs",
        (b"\x89HDF\r\n\x1a\n",),
        (0, 512, 1024, 2048, 4096),
        has_conventions=True,
    ),
    "npy": FormatSpec("numpy.npy", ".npy", (b"\x93NUMPY",)),
    "npz": FormatSpec("numpy.npz", ".npz", (b"PK\x03\x04", b"PK\x05\x06"), has_conventions=True),
    "pickle": FormatSpec("pickle", ".pkl .pickle .pck .p .pklz", _PICKLE_PROTOCOLS),
    "csv": FormatSpec("csv.source", ".csv .tsv .tab"),
    "parquet": FormatSpec("parquet.source", ".parquet .pq", (b"PAR1\x15",)),
    "image": FormatSpec(
        "image",
        ".jpg .jpeg .jpe .jfif .png .gif .bmp .webp .ppm .pgm .pbm .pnm .jp2 .j2k .avif .heic .heif .jxl",
        (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a"),
        secondary=True,
    ),
    "tiff": FormatSpec(
        "tiff.source", ".tif .tiff .btf", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), secondary=True
    ),
    "nifti": FormatSpec("nifti", ".nii", (b"n+1\0", b"n+2\0"), (4, 344), secondary=True),
    # By its name, a `.mat` file is HDF5, as those of version 7.3 are.
    "mat": FormatSpec("matlab", "", (b"MATLAB 5.0 MAT-file",), secondary=True),
    "tfrecord": FormatSpec("tfrecord.source", ".tfrecord .tfrecords .tfrec", secondary=True),
}
_BY_SUFFIX = {suffix: format for format, spec in FORMATS.items() for suffix in spec.suffixes.split()}
_SHARD_NAME = re.compile(r"\.tfrec(ords?)?(-\d+(-of-\d+)?)?(\.(gz|gzip|zlib|zz|z))?$", re.IGNORECASE)
_ANNOTATION_SUFFIXES = (".txt", ".text", ".caption")
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_SNIFFED_BYTES = max(max(spec.offsets) + len(mark) for spec in FORMATS.values() for mark in spec.signatures)


def open_source(path: str, format: Format | None, options: ReadOptions) -> Source:
    if options.is_annotation and format in (None, "csv") and path.lower().endswith(_ANNOTATION_SUFFIXES):
        _head(path)
        annotation: Source = _module("csv.annotations").open_source(path, options)
        return annotation
    if format:
        _head(path)
    spec = FORMATS[format or detect_format(path)]
    source: Source = _module(spec.module).open_source(path, options)
    if not spec.has_conventions and not source.matrices:
        return source
    from transforms.sources.conventions import interpreted

    try:
        return interpreted(source, options, functools.partial(open_source, path, format, options))
    except BaseException:
        source.close()
        raise


def format_by_name(path: str, *, secondary: bool = False) -> Format | None:
    """Return the format that a file's suffix stands for. Secondary formats count only if asked for."""
    suffix = posixpath.splitext(_without_compression(path))[1].lower()
    found = _BY_SUFFIX.get(suffix) or ("tfrecord" if _SHARD_NAME.search(path) else None)
    return found if found and (secondary or not FORMATS[found].secondary) else None


def stem_of(path: str) -> str:
    """Return a file's name without its suffix, or its two suffixes if it is compressed."""
    return posixpath.splitext(posixpath.basename(_without_compression(path)))[0]


def detect_format(path: str) -> Format:
    """Find a file's format by its signature, else by its name. Plain text is taken for CSV."""
    head = _head(path)
    if found := _format_by_content(head):
        return found
    by_name = format_by_name(path, secondary=True)
    if not head and by_name != "tfrecord":  # A writer that got no record leaves an empty shard.
        raise SourceError("the file is empty. Fetch it again, or remove it.")
    if by_name:
        return "mat" if path.lower().endswith(".mat") and is_matlab_4(head) else by_name
    from shardwright.tfrecord.reader import holds_records
    from transforms.sources.common.streams import open_decompressed

    if holds_records(path):
        return "tfrecord"
    with open_decompressed(path) as stream:
        head = stream.read(_SNIFFED_BYTES)
    if found := _format_by_content(head):
        return found
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "csv"
    raise SourceError(
        "it is not HDF5, NPY, NPZ, pickle, CSV or Parquet, nor an image, TIFF, NIfTI, MATLAB or TFRecord "
        "file. Name its format in `source.format`, or read it with a function of your own in `source.loader`."
    )


def is_matlab_4(head: bytes) -> bool:
    """Tell a MATLAB file of version 4, which has no signature, by its first variable's type and name."""
    starts = (struct.unpack_from(f"{order}5I", head.ljust(20, b"\0")) for order in "<>")
    return any(kind < 2000 and imaginary < 2 and 0 < name < 256 for kind, _, _, imaginary, name in starts)


@functools.cache
def _module(name: str) -> ModuleType:
    return importlib.import_module(f"transforms.sources.{name}")


def _head(path: str) -> bytes:
    """Read the start of a file, and refuse what only stands in for one."""
    if not storage.is_remote(path) and stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise SourceError("it is a pipe or a device, and a source is read more than once. Save it to a file.")
    with storage.open_ranged(path) as file:
        head = bytes(file.read_at(0, _SNIFFED_BYTES))
    if head.startswith(b"version https://git-lfs."):
        raise SourceError("it is a Git LFS pointer, and not the data. Fetch that with `git lfs pull`.")
    return head


def _format_by_content(head: bytes) -> Format | None:
    for format, spec in FORMATS.items():
        for offset in spec.offsets:
            if head.startswith(spec.signatures, offset):
                return format
    return None


def _without_compression(path: str) -> str:
    return posixpath.splitext(path)[0] if path.lower().endswith(_COMPRESSED_SUFFIXES) else path
