"""Recognises converted sources under new paths: moved, renamed, compressed, grown or edited."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.core.files import GROUP_MARK, file_and_group
from transforms.core.parallel import map_in_order, usable_cores
from transforms.read.fingerprints import (
    Prefix,
    content_of,
    fingerprint,
    has_same_content,
    is_compressed,
    md5_etags,
    prefixes,
    without_compression,
)
from transforms.read.list_files import InputFile, Listing
from transforms.sources.common.streams import open_decompressed
from transforms.sources.registry import TEXT_FORMAT, format_by_name, formats


class MissingSources:
    """Matches input files to the recorded sources that are no longer at their recorded paths.

    Each `take_...` method removes the source that it finds from `by_key`. Those that remain have gone.
    """

    def __init__(self, sources: Iterable[SourceFile], listing: Listing) -> None:
        self.by_key = {source.key: source for source in sources}
        self._listing = listing
        self._by_name: dict[str, list[SourceFile]] = defaultdict(list)
        self._by_content: dict[tuple[int, str | None], list[SourceFile]] = defaultdict(list)
        self._fingerprinted_sizes, self._md5_sizes = set(), set()
        self._by_etag_alone: dict[int, list[SourceFile]] = defaultdict(list)  # By size.
        self._unhashed: dict[int, list[SourceFile]] = defaultdict(list)  # Those and the ones with an MD5.
        self._by_group: dict[str | None, list[SourceFile]] = defaultdict(list)  # By fingerprint.
        self._moves: set[tuple[str, str]] = set()  # Roots, from and to, as files of the same content show.
        for source in self.by_key.values():
            self._by_name[_bare_name(source.key)].append(source)
            if GROUP_MARK in source.key:
                self._by_group[source.stamp.fingerprint].append(source)
            for digest in filter(None, (source.stamp.etag, source.stamp.fingerprint)):
                self._by_content[source.stamp.size, digest].append(source)
            if not source.stamp.fingerprint and GROUP_MARK not in source.key:
                self._unhashed[source.stamp.size].append(source)
            if source.stamp.fingerprint:
                self._fingerprinted_sizes.add(source.stamp.size)
            elif "-" not in (source.stamp.etag or "-"):
                self._md5_sizes.add(source.stamp.size)
            else:  # The first release knew a multipart object by its etag alone.
                self._by_etag_alone[source.stamp.size].append(source)

    def take_by_content(self, file: InputFile) -> SourceFile | None:
        """Take the source that this file is a copy of, under the same name, or that was renamed to it."""
        for source in sorted(self._alike(file), key=lambda source: _root(file.path, source.key) is None):
            if source.key in self.by_key and _is_one_file(source.path, file.path):
                self._moves.add((_root(source.path, source.key) or "", _root(file.path, source.key) or ""))
                return self.by_key.pop(source.key)
        return None

    def take_by_start(
        self, files: list[InputFile]
    ) -> Iterator[tuple[InputFile, tuple[SourceFile | None, Prefix | None]]]:
        """Pair each file with the source whose content it starts with: compressed otherwise, or grown."""
        by_content = defaultdict(list)
        for source in (source for key, source in self.by_key.items() if GROUP_MARK not in key):
            by_content[content_of(source.stamp)].append(source)
        sizes = sorted({size for size, _ in by_content if size})
        unpacked_sizes = {s.stamp.decompressed[0] for s in self.by_key.values() if s.stamp.decompressed}

        def starts(file: InputFile) -> list[tuple[SourceFile, Prefix]]:
            may_grow = _may_grow(file.path)
            if file.group or not (may_grow or is_compressed(file.path) or file.stamp.size in unpacked_sizes):
                return []
            with contextlib.suppress(OSError):  # Then it counts as new, and is named as a bad file.
                return [
                    (source, start)
                    for start in prefixes(file.path, sizes, etags=bool(self._md5_sizes))
                    for digest in start.digests
                    for source in by_content.get((start.size, digest), ())
                    if start.is_whole or (may_grow and not _is_only_a_header(file.path, start.size))
                ]
            return []

        found = map_in_order(starts, files, usable_cores()) if sizes else ([] for _ in files)
        for file, pairs in zip(files, found, strict=True):
            free = (
                p for p in reversed(pairs) if p[0].key in self.by_key and _is_one_file(p[0].path, file.path)
            )
            if pair := next(free, None):
                del self.by_key[pair[0].key]
            yield file, pair or (None, None)

    def doubt_about(self, file: InputFile) -> str | None:
        """Say which multipart object a new file may be, where only an etag is known that does not compare."""
        for source in self._unhashed.get(file.stamp.size, ()) if file.group is None else ():
            may_be = _bare_name(source.key) == _bare_name(file.key) or _cannot_be_told_apart(
                source.stamp, file.stamp
            )
            if may_be and source.key in self.by_key and not _exists(source.path):
                return f"{file.path} may be {source.path}, which has gone, and of which only an etag is known"
        return None

    def take_by_name(self, file: InputFile) -> SourceFile | None:
        """Take the source that this file is an edited copy of. Added as new, it would double samples."""
        for source in self._by_name.get(_bare_name(file.key), ()):
            if source.key in self.by_key and self._has_moved(source, file):
                return self.by_key.pop(source.key)
        return None

    def _alike(self, file: InputFile) -> list[SourceFile]:
        if file.group is not None:  # Its size and etag are those of the whole file.
            return self._by_group.get(_fingerprint_if_readable(file.path), []) if self._by_group else []
        size = file.stamp.size
        alike = self._by_content.get((size, file.stamp.etag), [])
        if not alike and size in self._fingerprinted_sizes:
            alike = self._by_content.get((size, _fingerprint_if_readable(file.path)), [])
        if not alike and size in self._md5_sizes:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                etags = md5_etags(file.path, file.stamp)
                alike = [source for etag in etags for source in self._by_content.get((size, etag), [])]
        if not alike and (multipart := self._by_etag_alone.get(size)):
            alike = [s for s in multipart if has_same_content(s.stamp, file.path, file.stamp)]
        return alike

    def _has_moved(self, source: SourceFile, file: InputFile) -> bool:
        if without_compression(source.path) == without_compression(file.path):
            return not _exists(source.path)
        before, now = _root(source.path, source.key), _root(file.path, source.key)
        if before is None or now is None:
            return False
        if (before, now) in self._moves:
            return True
        if file.key != source.key or before in self._listing.folders:
            return False
        return not _exists(source.path) or _cannot_be_told_apart(source.stamp, file.stamp)


def _bare_name(path: str) -> str:
    return posixpath.basename(without_compression(path))


def _exists(path: str) -> bool:
    return storage.exists(file_and_group(path)[0])


def _root(path: str, key: str) -> str | None:
    return path.removesuffix(f"/{key}") if path.endswith(f"/{key}") else None


def _is_one_file(before: str, now: str) -> bool:
    """Tell whether two paths with the same content are one source, and not a source and its duplicate."""
    if _bare_name(before) == _bare_name(now) or not _exists(before):
        return True
    return not storage.is_remote(before) and os.path.realpath(before) == os.path.realpath(now)


def _cannot_be_told_apart(recorded: Stamp, now: Stamp) -> bool:
    """Tell whether the stamps show no difference. Etags compare only if uploaded in as many parts."""
    if recorded.fingerprint or recorded.size != now.size:
        return False
    return now.etag is None or now.etag.partition("-")[2] != (recorded.etag or "").partition("-")[2]


def _fingerprint_if_readable(path: str) -> str | None:
    try:
        return fingerprint(path)
    except (FileNotFoundError, PermissionError):  # Then it counts as new, and is named as a bad file.
        return None


def _may_grow(path: str) -> bool:
    """Tell whether rows can be added to a file with its start left as it is."""
    return formats()[format_by_name(path, secondary=True) or TEXT_FORMAT].appendable


def _is_only_a_header(path: str, size: int) -> bool:
    with open_decompressed(path) as stream:
        return format_by_name(path) == TEXT_FORMAT and len(stream.readline(size)) == size
