"""Reads NPZ files, which are zip archives of NPY files."""

import contextlib
import errno
import functools
import io
import lzma
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from isal import igzip_lib, isal_zlib

from shardwright.errors import SourceError, listed
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms import limits
from transforms.sources.api import UNNAMED, ArraySource, ReadOptions
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.streams import InflateError, is_compressed
from transforms.sources.numpy.npy import Npy, NpySource, check_size, read_header

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x41
_FETCH_BYTES = range(4 << 10, 1 << 20)
_ZIP_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, EOFError, struct.error)
_SPARSE_PARTS = {"format", "shape", "data"}  # What `scipy.sparse.save_npz` always writes.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    arrays: dict[str, Npy] = {}
    others: dict[str, Any] = {}
    with storage.open_ranged(path) as file:
        for name, info in _members(file).items():
            try:
                with _member_stream(file, info) as stream:
                    layout = read_header(stream)
                    if layout.dtype.hasobject:
                        from transforms.sources.pickle.contents import object_arrays

                        others |= object_arrays(name, stream, min(info.compress_size, file.size), options)
                        continue
                check_size(layout, info.file_size)
            except SourceError as error:
                raise SourceError(f"'{name}': {error}") from error
            # A remote member is streamed too: to check it and then read it in parts would fetch it twice.
            in_place = info.compress_type == zipfile.ZIP_STORED and not storage.is_remote(path)
            start = _data_start(file, info) if in_place else None
            crc32 = info.CRC if info.file_size == layout.offset + layout.nbytes else None
            arrays[name] = Npy(layout, functools.partial(_open_member, path, info), start, in_place, crc32)
    source = NpySource(path, arrays, MemorySource(others) if others else None)
    return _as_sparse(source) if _is_sparse(source) else source


def _members(file: RangedFile) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (*_ZIP_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # Not a seek to before the start.
            raise
        if is_compressed(bytes(file.read_at(0, 16))):
            raise SourceError(
                "an NPZ cannot be read while it is compressed again. Decompress it first."
            ) from error
        raise SourceError(f"it is cut short, damaged or not an NPZ ({error}). Fetch it again.") from error
    members = {
        info.filename.removesuffix(".npy"): info
        for info in infos
        if info.filename.endswith(".npy") and not info.filename.startswith("__MACOSX/")
    }
    names = Counter(info.filename for info in infos)
    if twice := [name for name in members if names[f"{name}.npy"] > 1]:
        raise SourceError(
            f"it holds '{twice[0]}' more than once, and NumPy would read only the last. Save it again, "
            "with a name for each array."
        )
    if infos and not members:
        raise SourceError(
            f"it is a zip archive with no NPY file, only {listed((info.filename for info in infos), 3)}. "
            "Unpack it, or read it with a function in `source.loader`."
        )
    if len(members) > limits.FEATURES:
        raise SourceError(f"it has more than {limits.FEATURES:,} arrays. Stack those that are samples.")
    return members


def _is_sparse(source: ArraySource) -> bool:
    names = source.fields.keys() - {"_is_array"}
    return names - _SPARSE_PARTS in ({"indices", "indptr"}, {"row", "col"}) and names >= _SPARSE_PARTS


def _as_sparse(source: ArraySource) -> ArraySource:
    from transforms.sources.common.sparse import sparse_rows

    with source:
        parts = {}
        for name, field in source.fields.items():
            if field.problem or None in field.shape:
                raise SourceError(f"'{name}' cannot be read: {field.problem or 'it is ragged.'}")
            column = source.read({name: field.dtype}, tuple(slice(0, n) for n in field.shape[:1]))[name]
            parts[name] = column.values.to_pylist() if column.is_text else column.values
    kind = b"".join(parts["format"]).decode(errors="replace") if isinstance(parts["format"], list) else ""
    return MemorySource({UNNAMED: sparse_rows(kind, parts)})


def _data_start(file: RangedFile, info: zipfile.ZipInfo) -> int:
    header = (
        file.read_at(info.header_offset, _LOCAL_HEADER.size) if 0 <= info.header_offset < file.size else b""
    )
    if len(header) == _LOCAL_HEADER.size:
        signature, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        start = info.header_offset + len(header) + int(name_size + extra_size)
        whole = info.compress_type != zipfile.ZIP_STORED or info.compress_size == info.file_size
        if signature == b"PK\x03\x04" and start + info.compress_size <= file.size and whole:
            return start
    raise _damaged(info, "it is not where the archive says")


@contextlib.contextmanager
def _open_member(path: str, info: zipfile.ZipInfo) -> Iterator[BinaryIO]:
    with storage.open_ranged(path) as file, _member_stream(file, info) as stream:
        yield stream


@contextlib.contextmanager
def _member_stream(file: RangedFile, info: zipfile.ZipInfo) -> Iterator[BinaryIO]:
    if info.flag_bits & _ENCRYPTED:
        raise SourceError("it is encrypted. Unpack the archive with its password.")
    start = _data_start(file, info)
    if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield cast(BinaryIO, _Member(file, info, start))
        return
    try:
        with zipfile.ZipFile(file) as archive, archive.open(info) as stream:
            yield cast(BinaryIO, stream)
    except (*_ZIP_ERRORS, OSError, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise _damaged(info, str(error)) from error


class _Member(io.RawIOBase):
    """Reads a stored or deflated member with ISA-L, which is 2 to 5 times as fast as `zipfile`."""

    def __init__(self, file: RangedFile, info: zipfile.ZipInfo, start: int) -> None:
        self._file = file
        self._info = info
        self._position, self._end = start, start + info.compress_size
        self._left = info.file_size
        self._crc = 0
        deflated = info.compress_type == zipfile.ZIP_DEFLATED
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE) if deflated else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: self._left]
        if not len(view):
            return 0
        if self._inflater:
            data = self._inflate(self._inflater, len(view))
            view = view[: len(data)]
            view[:] = data
        else:
            self._file.gather([(self._position, view)])
            self._position += len(view)
        self._crc = isal_zlib.crc32(view, self._crc)
        self._left -= len(view)
        if not self._left and self._crc != self._info.CRC:
            raise _damaged(self._info, "it fails its checksum")
        return len(view)

    def _inflate(self, inflater: Any, size: int) -> bytes:
        while not inflater.eof:
            compressed = bytearray()
            if inflater.needs_input:
                wanted = min(max(size, _FETCH_BYTES.start), _FETCH_BYTES.stop, self._end - self._position)
                compressed = self._file.read_at(self._position, wanted)
                self._position += wanted
            try:
                if data := inflater.decompress(compressed, size):
                    return bytes(data)
            except InflateError as error:
                raise _damaged(self._info, str(error)) from error
            if not compressed and self._position == self._end:
                break
        raise _damaged(self._info, "it ends early")


def _damaged(info: zipfile.ZipInfo, cause: str) -> SourceError:
    return SourceError(f"{info.filename} in the archive is damaged: {cause}. Fetch the file again.")
