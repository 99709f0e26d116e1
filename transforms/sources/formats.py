"""The source formats, and which of them a file has. A format's module is imported when it is first needed."""

import importlib
import posixpath

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms.recipe.model import Format
from transforms.sources.base import ReadOptions, Source

# Each module has `open_source(path: str, options: ReadOptions) -> Source`.
_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".mat", ".nxs"),
    "npy": (".npy",),
    "npz": (".npz",),
    "pickle": (".pkl", ".pickle", ".pck", ".p", ".pklz"),
    "csv": (".csv", ".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
}
_MODULES = {"npy": "numpy.npy", "npz": "numpy.npz", "parquet": "parquet.source"}
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC: dict[bytes, Format] = {
    _HDF5_MAGIC: "hdf5",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"PAR1\x15": "parquet",
    **{bytes([0x80, protocol]): "pickle" for protocol in (2, 3, 4, 5)},
}
_SNIFFED_BYTES = 4096 + len(_HDF5_MAGIC)


def open_source(path: str, format: Format | None, options: ReadOptions) -> Source:
    format = format or detect_format(path)
    module = importlib.import_module(f"transforms.sources.{_MODULES.get(format, format)}")
    source: Source = module.open_source(path, options)
    return source


def format_by_name(path: str) -> Format | None:
    suffix = posixpath.splitext(_without_compression(path))[1].lower()
    return next((format for format, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def stem_of(path: str) -> str:
    """A file's name without its suffix, or its two suffixes if it is compressed."""
    return posixpath.splitext(posixpath.basename(_without_compression(path)))[0]


def detect_format(path: str) -> Format:
    """By the content where it has a signature, else by the name; plain text is taken for CSV."""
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
    # An HDF5 file may start with a block of the user's own, as MATLAB's do.
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in (512, 1024, 2048, 4096)):
        return "hdf5"
    return next((format for magic, format in _MAGIC.items() if head.startswith(magic)), None)


def _without_compression(path: str) -> str:
    return posixpath.splitext(path)[0] if path.lower().endswith(_COMPRESSED_SUFFIXES) else path
