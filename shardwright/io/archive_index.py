"""Lists the members of a zip or tar archive, with the place of each. A damaged archive is refused."""

import functools
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardwright.errors import SourceError, printable
from shardwright.io.ranged_file import RangedFile

MOST_MEMBERS = 10_000_000
_MOST_HEADER_BYTES = 1 << 20  # Of a long name, or of a member's pax records.
_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_AGAIN = "Fetch it again."


class Member(NamedTuple):
    offset: int  # In a tar: of its bytes. In a zip: of its local header.
    size: int
    crc: int | None = None  # Only a zip has one.
    deflated_size: int | None = None
    problem: str | None = None  # Why it cannot be read.


def by_name(entries: Iterator[tuple[str, Member | str]]) -> dict[str, Member]:
    """Index members by their normalised names. A text in place of a member is the name that it links to."""
    members: dict[str, Member] = {}
    links = {}
    for written, member in entries:
        name = posixpath.normpath(written).lstrip("/") if "/" in written else written
        if ".." in written and ".." in written.split("/"):
            raise SourceError(f"the name {printable(written)} leads out of the archive. Pack it again.")
        if isinstance(member, str):
            if (target := posixpath.normpath(member).lstrip("/")) == name:  # tar was given the file twice.
                continue
            links[name] = target
            member = Member(0, 0, problem=f"it links to {printable(target)}, which is no file in the archive")
        if members.setdefault(name, member) is not member:
            raise SourceError(f"it holds {printable(name)} twice. Pack it again, with distinct names.")
        if len(members) > MOST_MEMBERS:
            raise SourceError(f"it has more than the limit of {MOST_MEMBERS:,} members. Divide it.")
    for name, target in links.items():
        members[name] = members.get(links.get(target, target), members[name])
    return members


def zip_entries(file: RangedFile) -> Iterator[tuple[str, Member]]:
    try:
        with zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise SourceError(f"the zip archive is cut short or damaged ({error}). {_AGAIN}") from None
    if min((info.header_offset for info in infos), default=0) != 0:  # zipfile sees only the last archive.
        raise SourceError(f"the zip archive is damaged, or is several joined into one file. {_AGAIN}")
    if sum(info.compress_size for info in infos) > file.size:
        raise SourceError(f"the zip archive is damaged: its members overlap. {_AGAIN}")
    for info in infos:
        name, problem = info.filename.replace("\\", "/"), None
        if not info.flag_bits & _UTF8_FLAG and not name.isascii():  # macOS and Info-ZIP set no flag.
            name = name.encode("cp437").decode(errors="surrogateescape")
        if info.flag_bits & _ENCRYPTED_FLAG:
            problem = "it is encrypted"
        elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            problem = f"it is compressed with method {info.compress_type}, and only deflate is read"
        elif info.external_attr >> 28 == 0o12:
            problem = "it is a symbolic link"
        if not name.endswith("/"):
            deflated = info.compress_size if info.compress_type else None
            yield name, Member(info.header_offset, info.file_size, info.CRC, deflated, problem)


def tar_entries(read: Callable[[int, int], bytes]) -> Iterator[tuple[str, Member | str]]:
    """Walk the headers of a tar, through `read(offset, size)`, which gives fewer bytes at the end.

    `tarfile` stops without an error at a damaged header, at a cut, and after the first of two joined
    archives. It also takes ten times as long, and the listing is not parallel.
    """
    offset, zeros = 0, 0
    extended: dict[bytes, bytes] = {}
    while len(header := read(offset, _BLOCK)) == _BLOCK:
        start, offset = offset, offset + _BLOCK
        if header == _ZEROS:
            zeros += 1
            continue
        try:
            # Adler-32's lower half is one more than the sum of the bytes, modulo 65521.
            if zeros == 1 or ((zlib.adler32(header) & 0xFFFF) - 1 - _expected_sum(header[148:156])) % 65521:
                raise ValueError
            zeros, kind, size = 0, header[156:157], _number(header[124:136])
            if kind in b"xgLK":
                if size > _MOST_HEADER_BYTES:
                    raise ValueError
                extended |= _extension(kind, read(offset, size))
                offset += size + -size % _BLOCK
                continue
            if (size := 0 if kind in b"123456" else int(extended.get(b"size", size))) < 0:
                raise ValueError
        except ValueError:
            raise SourceError(f"the tar archive has a damaged header at byte {start:,}. {_AGAIN}") from None
        name = _text(header[:100])
        if header[345] and header[257:263] == b"ustar\0":
            name = f"{_text(header[345:500])}/{name}"
        if extended:
            name = _text(extended.get(b"GNU.sparse.name") or extended.get(b"path", b"")) or name
        if kind == b"S" or (extended and any(key.startswith(b"GNU.sparse") for key in extended)):
            raise SourceError(f"it holds {printable(name)} as a sparse file. Pack it without --sparse.")
        if kind in b"12":
            target = _text(extended.get(b"linkpath") or header[157:257])
            yield name, target if kind == b"1" else posixpath.join(posixpath.dirname(name), target)
        elif kind in b"07\0" and not name.endswith("/"):
            yield name, tuple.__new__(Member, (offset, size, None, None, None))  # Quicker than `Member()`.
        offset += size + -size % _BLOCK
        extended = {}
    if not zeros or header.strip(b"\0"):
        raise SourceError(f"the tar archive is cut short. {_AGAIN}")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")


@functools.lru_cache(4096)
def _expected_sum(checksum: bytes) -> int:
    """Return the sum of the bytes of a header with this checksum, which counts its own field as spaces."""
    return _number(checksum) + sum(checksum) - 8 * ord(" ")


@functools.lru_cache(4096)
def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU tar writes sizes from 8 GiB in binary.
        return int.from_bytes(field[1:])
    return int(field.strip(b"\0 ").replace(b"-", b"x") or b"0", 8)


def _extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """Parse a header that is about the next member: a GNU long name or link, or pax records."""
    if kind != b"x":
        return {} if kind == b"g" else {b"path" if kind == b"L" else b"linkpath": data}
    records, start = {}, 0
    while start < len(data):  # Each is "<length> <key>=<value>\n".
        space = data.index(b" ", start)
        if (stop := start + int(data[start:space])) <= space:
            raise ValueError
        key, _, value = data[space + 1 : stop - 1].partition(b"=")
        records[key], start = value, stop
    return records
