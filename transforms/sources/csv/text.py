"""A CSV file as UTF-8 that can be read at any offset, whatever its encoding and compression."""

import codecs
import contextlib
import os
import re
import tempfile
from dataclasses import dataclass
from typing import BinaryIO

from shardwright.errors import SourceError
from shardwright.io import storage
from shardwright.io.ranged_file import LocalFile, RangedFile
from transforms.sources.common.streams import is_compressed, open_decompressed

UTF8 = "utf-8"

_CHUNK = 1 << 20
_HEAD = 4096
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: UTF8,
}
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip, bzip2 or xz",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"<!DOCTYPE html": "a web page, not the data. Fetch the raw file",
    b"<!doctype html": "a web page, not the data. Fetch the raw file",
}
# What other encodings look like in Windows-1252: runs of accents, or signs and capitals inside words.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{3}|[\xc2-\xdf][\x80-\x90\x95-\x9f\xa1-\xaa\xac-\xba\xbc-\xbf]|[a-z][\x8a\x8c\x8e\x9f\xc0-\xd6]"
    rb"|[\x81-\x83\x86-\x88\x8d\x8f\x90\x9d\xa4\xa6\xa8\xac\xaf\xb8]|[A-Za-z][\x84\x94\xb3\xb9\xbe\xbf][a-z]"
)


@dataclass(frozen=True)
class Text:
    """Where to find a file's text. Without a `copy`, one that needs decoding is decoded at each `open`."""

    path: str
    encoding: str
    compressed: bool
    copy: str | None

    def open(self) -> RangedFile:
        if not self.compressed and codecs.lookup(self.encoding).name in (UTF8, "utf-8-sig"):
            return storage.open_ranged(self.path)
        if self.copy is not None:
            if not storage.exists(self.copy):
                with storage.create(self.copy, durable=False) as file:
                    self._decode(file)
            return storage.open_ranged(self.copy)
        with tempfile.TemporaryDirectory(prefix="shardwright-", ignore_cleanup_errors=True) as folder:
            with open(os.path.join(folder, "text"), "wb") as file:
                self._decode(file)
            return LocalFile(file.name)

    def discard_copy(self) -> None:
        if self.copy is not None:
            storage.remove(self.copy)

    def _decode(self, target: BinaryIO) -> None:
        is_utf8 = codecs.lookup(self.encoding).name == UTF8
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line = 1
        with open_decompressed(self.path) as stream:
            try:
                while chunk := stream.read(_CHUNK):
                    if not is_utf8:
                        chunk = decoder.decode(chunk).encode()
                        line += chunk.count(b"\n")
                    target.write(chunk)
                target.write(decoder.decode(b"", final=True).encode())
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    with contextlib.suppress(UnicodeError):
                        line += error.object[: error.start].decode(self.encoding, "replace").count("\n")
                raise SourceError(f"line {line}: {not_encoded(self.encoding)}") from error


def find_text(path: str, encoding: str | None, copy: str | None) -> Text:
    """A byte order mark decides the encoding, then `encoding`. Else UTF-8 is tried first."""
    with storage.open_ranged(path) as file:
        head = bytes(file.read_at(0, _HEAD))
    if compressed := is_compressed(head):
        with open_decompressed(path) as stream:
            head = stream.read(_HEAD)
    for signature, what in _NOT_TEXT.items():
        if head.lstrip().startswith(signature):
            raise SourceError(f"it is {what}.")
    if head.startswith(b"ustar", 257):
        raise SourceError("it is a tar archive. Unpack it.")
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    return Text(path, marked or encoding or _unmarked_utf16(head) or UTF8, compressed, copy)


def looks_western(data: bytes | bytearray) -> bool:
    """Whether bytes that are not UTF-8 make plausible Windows-1252."""
    accented = re.findall(rb"[\x80-\xff]+", data)
    return len(_NOT_WESTERN.findall(data)) * 5 <= len(accented)


def not_encoded(encoding: str) -> str:
    return (
        f"the text is not {encoding}. Save the file as UTF-8, or name its encoding in "
        "`source.csv.encoding`, such as cp1252, cp1251, gb18030, shift_jis or mac_roman."
    )


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) * 8 > len(head) and min(even, odd) * 8 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
