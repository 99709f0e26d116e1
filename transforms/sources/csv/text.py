"""Presents a CSV file as UTF-8 that can be read at any offset, and refuses what only passes for CSV."""

import codecs
import contextlib
import json
import re
import tempfile
from dataclasses import dataclass
from typing import IO

from shardwright.errors import SourceError
from shardwright.io import storage
from shardwright.io.ranged_file import LocalFile, RangedFile
from transforms.sources.common.streams import is_compressed, open_decompressed

UTF8 = "utf-8"

_CHUNK = 1 << 20
_HEAD = 4096
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # The names for text with a byte order mark.
_SHOWN_BYTES = 40  # On each side of a byte that cannot be decoded.
_SURELY_UTF8 = 8  # So many characters of a multi-byte encoding are not valid UTF-8 by chance.
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip, bzip2 or xz",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"<!DOCTYPE html": "a web page, not the data. Fetch the raw file",
    b"<!doctype html": "a web page, not the data. Fetch the raw file",
}
_JUDGED_BYTES = 16 << 10
_NUMBER = r"[-+]?+[\d.]++(?:[eE][-+]?\d++)?+"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:,{_NUMBER})*+(?:\s++(?:qid|\d++):{_NUMBER})*+\s*+(?:#.*)?")
_LIBSVM_PAIR = re.compile(r"\s(?!\d\d?:[0-5]\d(?!\S))\d++:")  # But not a time of day.
_JUDGED_LINES = 20
_LONGEST_WORD = len("-Infinity")  # In JSON, as Python writes it.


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
                raise SourceError(f"line {line}: {not_encoded(self.encoding, error)}") from error


def find_text(path: str, encoding: str | None, copy: str | None) -> Text:
    """Choose a file's encoding. `encoding` is for the files that are neither marked nor UTF-8."""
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
    unicode_form: str = json.detect_encoding(head)  # By the byte order mark, or the zero bytes of wide text.
    if unicode_form not in _MARKED and not head[:4].decode(unicode_form, "replace").isascii():
        unicode_form = UTF8  # The zero bytes tell the byte order only in ASCII characters.
    if encoding is None and unicode_form == UTF8 and re.match(rb"[^\n]*(\0\n|\n\0)", head):
        raise SourceError(
            "line 1 ends in a zero byte, as in UTF-16 without a byte order mark. "
            "Set `source.csv.encoding` to utf-16-le, utf-16-be or utf-8, whichever it is."
        )
    if unicode_form in _MARKED or encoding is None:
        encoding = unicode_form.removesuffix("-sig")
    elif codecs.lookup(encoding).name != UTF8 and b"\0" not in head and _is_utf8(path, encoding):
        encoding = UTF8
    return Text(path, encoding, compressed, copy)


def decoded_text(path: str, encoding: str | None) -> str:
    """Return all of a small file's text, without the white space around it."""
    with find_text(path, encoding, None).open() as file:
        data = bytes(file.read_at(0, file.size))
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"line {line}: {not_encoded('UTF-8', error)}") from None


def not_encoded(encoding: str, error: UnicodeError) -> str:
    shown = ""
    if isinstance(error, UnicodeDecodeError):
        before = error.object[max(0, error.start - _SHOWN_BYTES) : error.start].rpartition(b"\n")[2]
        after = error.object[error.start : error.start + _SHOWN_BYTES].splitlines()[0]
        shown = f": {repr(bytes(before + after))[1:]}"
    return (
        f"the text is not {encoding}{shown}. Save the file as UTF-8, or name its encoding with "
        "--csv-encoding or in the recipe, as in `source.csv.encoding: cp1252` for Western Europe. Others "
        "are cp1250, cp1251, gb18030, shift_jis and mac_roman."
    )


def _is_utf8(path: str, otherwise: str) -> bool:
    """Tell whether a file among those of another encoding is UTF-8, and would be garbled by that one."""
    decoder, beyond_ascii = codecs.getincrementaldecoder(UTF8)(), 0
    with open_decompressed(path) as stream:
        try:
            while chunk := stream.read(_CHUNK):
                text = decoder.decode(chunk)
                beyond_ascii += len(text) - len(text.encode("ascii", "ignore"))
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    is_single_byte = len(bytes(range(256)).decode(otherwise, "replace")) == 256
    return beyond_ascii >= (1 if is_single_byte else _SURELY_UTF8)


def refuse_other_formats(file: RangedFile, start: int) -> None:
    """Stop at a text format that would be read as a table of wrong values."""
    if found := _other_format(file.read_at(start, _JUDGED_BYTES)):
        name, way = found
        fix = f"Give it the suffix {way}" if way[0] == "." else f"Read it with {way} in a `source.loader`"
        fix += ", or set `source.csv.separator` if it is CSV"
        raise SourceError(f"it is in the {name} format, not CSV. {fix}.")


def _other_format(head: bytes | bytearray) -> tuple[str, str] | None:
    """Name the format that a file's start is in, and the function or suffix with which it can be read."""
    first = head.splitlines()[:_JUDGED_LINES]
    if len(head) == _JUDGED_BYTES and first[1:]:
        first.pop()  # It may be cut short.
    lines = [text for line in first if (text := line.decode(errors="replace").strip())[:1] not in ("", "#")]
    if not lines:
        return None
    if lines[0].lower().startswith("%%matrixmarket"):
        return "Matrix Market", "scipy.io.mmread"
    if next((line for line in lines if line[0] != "%"), "").lower().startswith("@relation"):
        return "ARFF", "scipy.io.arff.loadarff"
    if all(line.startswith('{"') and line.endswith("}") for line in lines):
        return "JSON Lines", ".jsonl"
    if lines[0][0] in "[{" and _is_json(head):
        return "JSON", ".json"
    # A row may be longer than the head, so each is judged without its last pair.
    starts = (line.rpartition(" ")[0] if len(line) > 1000 else line for line in lines)
    if all(map(_LIBSVM_ROW.fullmatch, starts)) and any(map(_LIBSVM_PAIR.search, lines)):
        return "libsvm (SVMlight)", "sklearn.datasets.load_svmlight_file"
    return None


def _is_json(head: bytes | bytearray) -> bool:
    """Tell whether a file's start is one JSON document, or would be but for where it is cut."""
    try:
        json.loads(text := head.decode(errors="replace"), parse_int=str)
    except RecursionError:
        return False
    except json.JSONDecodeError as error:
        is_at_the_cut = error.pos + _LONGEST_WORD >= len(text) or error.msg.startswith("Unterminated")
        return len(head) == _JUDGED_BYTES and is_at_the_cut and not error.msg.startswith("Extra")
    return True
