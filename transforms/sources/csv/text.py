"""Presents a CSV file as UTF-8 that can be read at any offset, whatever its encoding and compression."""

import codecs
import contextlib
import re
import tempfile
from dataclasses import dataclass
from typing import IO

from shardwright.errors import SourceError
from shardwright.io import storage
from shardwright.io.ranged_file import LocalFile, RangedFile
from transforms.sources.common.streams import is_compressed, open_decompressed

UTF8, WESTERN = "utf-8", "cp1252"

_CHUNK = 1 << 20
_HEAD = 4096
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # The names for text with a byte order mark.
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip, bzip2 or xz",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"<!DOCTYPE html": "a web page, not the data. Fetch the raw file",
    b"<!doctype html": "a web page, not the data. Fetch the raw file",
}


@dataclass(frozen=True)
class Text:
    """Opens a file's text as UTF-8. Without a `copy`, one that needs decoding is decoded at each `open`."""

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
        with tempfile.NamedTemporaryFile(prefix="shardwright-") as nameless:
            self._decode(nameless)
            nameless.flush()
            return LocalFile(nameless.name)

    def discard_copy(self) -> None:
        if self.copy is not None:
            storage.remove(self.copy)

    def _decode(self, target: IO[bytes]) -> None:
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
    """Judge a file by its start. A byte order mark overrules `encoding`; only the scan can rule out UTF-8."""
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
    # The mark is judged alone, so that it holds for damaged text too. Other wide text has zero bytes.
    if not head[:1].isascii() and (marked := detect_encoding(head[:4])) in _MARKED:
        encoding = marked.removesuffix("-sig")
    elif (
        encoding is None and b"\0" in head and (wide := detect_encoding(head * (_HEAD // len(head)))) in _WIDE
    ):
        encoding = wide
    return Text(path, encoding or UTF8, compressed, copy)


def detect_encoding(data: bytes | bytearray) -> str:
    """Name the encoding of some bytes; empty if they are no text."""
    import chardet  # It takes 0.1 s to load, which ASCII and unmarked UTF-8 need not pay.

    among = [UTF8, *_MARKED, *_WIDE, WESTERN]
    found = chardet.detect(data, max_bytes=len(data), include_encodings=among, compat_names=False)
    return found["encoding"] or ""


def refuse_damaged_utf8(path: str) -> None:
    """Refuse a file in which most of what is not ASCII is sound UTF-8. As cp1252 that would be garbled."""
    decoder = codecs.getincrementaldecoder(UTF8)("replace")
    line, beyond_ascii, bad = 1, 0, 0
    with open_decompressed(path) as stream:
        while chunk := stream.read(_CHUNK):
            text = decoder.decode(chunk)
            if not bad:
                line += text.partition("\ufffd")[0].count("\n")
            bad += text.count("\ufffd")
            beyond_ascii += len(text) - len(text.encode("ascii", "ignore"))
    if beyond_ascii >= 2 * max(1, bad):
        raise SourceError(f"line {line}: {not_encoded('UTF-8')} If it is UTF-8 elsewhere, correct this line.")


def western_warning(file: RangedFile) -> str:
    """Show the first accented word of a decoded file, since no detector can tell cp1252 from its kin."""
    chunks = (file.read_at(offset, _CHUNK) for offset in range(0, file.size, _CHUNK))
    text = next((chunk for chunk in chunks if not chunk.isascii()), b"").decode(errors="ignore")
    word = re.search(r"\w{0,20}[^\0-\x7f](?:\w|[^\0-\x7f]){0,20}", text)
    return (
        f"the text is not UTF-8, so it is read as cp1252, which gives {word[0] if word else ''!r}. "
        "Set `source.csv.encoding` to cp1252 if that is right, or else to the file's encoding."
    )


def not_encoded(encoding: str) -> str:
    return (
        f"the text is not {encoding}. Save the file as UTF-8, or name its encoding in "
        "`source.csv.encoding`, such as cp1252, cp1251, gb18030, shift_jis or mac_roman."
    )
