"""Lists the source formats, and finds which of them a file has.

To add a format, write a module with `open_source(path, options) -> Source`, give it a row in FORMATS,
and add its name to `Format` in recipe/source.py.
"""

import importlib
import posixpath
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


_PICKLE_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# The first row whose signature matches wins. HDF5's may follow a block of the user's own, as in MATLAB files.
FORMATS: dict[Format, FormatSpec] = {
    "hdf5": FormatSpec(
        "hdf5.source",
        ".h5 .hdf5 .hdf .he5 .h5ad .nc .nc4 .mat .nxs",
        (b"\x89HDF\r\n\x1a\n",),
        (0, 512, 1024, 2048, 4096),
    ),
    "npy": FormatSpec("numpy.npy", ".npy", (b"\x93NUMPY",)),
    "npz": FormatSpec("numpy.npz", ".npz", (b"PK\x03\x04", b"PK\x05\x06")),
    "pickle": FormatSpec("pickle", ".pkl .pickle .pck .p .pklz", _PICKLE_PROTOCOLS),
    "csv": FormatSpec("csv.source", ".csv .tsv .tab"),
    "parquet": FormatSpec("parquet.source", ".parquet .pq", (b"PAR1\x15",)),
}
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_SNIFFED_BYTES = max(max(spec.offsets) + len(mark) for spec in FORMATS.values() for mark in spec.signatures)


def open_source(path: str, format: Format | None, options: ReadOptions) -> Source:
    module = importlib.import_module(f"transforms.sources.{FORMATS[format or detect_format(path)].module}")
    source: Source = module.open_source(path, options)
    return source


def format_by_name(path: str) -> Format | None:
    suffix = posixpath.splitext(_without_compression(path))[1].lower()
    return next((format for format, spec in FORMATS.items() if suffix in spec.suffixes.split()), None)


def stem_of(path: str) -> str:
    """Return a file's name without its suffix, or its two suffixes if it is compressed."""
    return posixpath.splitext(posixpath.basename(_without_compression(path)))[0]


def detect_format(path: str) -> Format:
    """Find a file's format by its signature, else by its name. Plain text is taken for CSV."""
    from transforms.sources.common.streams import open_decompressed

    with storage.open_ranged(path) as file:
        head = bytes(file.read_at(0, _SNIFFED_BYTES))
    if not head:
        raise SourceError("the file is empty. Fetch it again, or remove it.")
    if found := _format_by_content(head) or format_by_name(path):
        return found
    with open_decompressed(path) as stream:
        head = stream.read(_SNIFFED_BYTES)
    if found := _format_by_content(head):
        return found
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "csv"
    raise SourceError(
        "it is not HDF5, NPY, NPZ, pickle, CSV or Parquet. Name its format in `source.format`, "
        "or read it with a function of your own in `source.loader`."
    )


def _format_by_content(head: bytes) -> Format | None:
    for format, spec in FORMATS.items():
        if any(head.startswith(spec.signatures, offset) for offset in spec.offsets):
            return format
    return None


def _without_compression(path: str) -> str:
    return posixpath.splitext(path)[0] if path.lower().endswith(_COMPRESSED_SUFFIXES) else path
