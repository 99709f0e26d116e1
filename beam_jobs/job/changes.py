"""Finds how the input files differ from those that a dataset was made of."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.core.files import (
    current_stamp,
    fingerprint,
    has_same_content,
    is_untouched,
    md5_etags,
    with_fingerprint,
)
from transforms.core.groups import GROUP_MARK, file_and_group
from transforms.core.parallel import map_in_order, usable_cores
from transforms.read.content import Prefix, content_of, is_compressed, prefixes, without_compression
from transforms.read.data_files import is_secondary
from transforms.read.list_files import InputFile, Listing, with_distinct_keys
from transforms.read.path_values import partitions_in
from transforms.recipe.placeholders import SPLIT
from transforms.sources.common.streams import open_decompressed
from transforms.sources.formats import format_by_name
from transforms.sources.path_columns import relative_name


class Change(NamedTuple):
    path: str  # The source's own, or that of a file which it names.
    stamp: Stamp
    what: str = "has changed"


class Links(NamedTuple):
    """Holds the present state of the files that a source names."""

    changed: dict[str, Stamp]
    gone: list[str]
    stamps: dict[str, Stamp]  # To record.


@dataclass
class Changes:
    """Sorts the files into new, changed, gone and moved. Recorded sources are named by their keys."""

    new: list[InputFile] = field(default_factory=list)
    found: dict[str, InputFile] = field(default_factory=dict)  # Where each recorded source is now.
    changed: dict[str, Change] = field(default_factory=dict)
    gone: dict[str, str] = field(default_factory=dict)  # Where each was last seen.
    doubts: dict[str, str] = field(default_factory=dict)  # By a new file's path: why it may be an old one.
    gone_links: dict[str, list[str]] = field(default_factory=dict)
    restamped: list[SourceFile] = field(default_factory=list)  # Moved or touched, with the same content.

    def note_same(self, source: SourceFile, file: InputFile, stamp: Stamp) -> None:
        """Record that the file has the source's content, with this stamp. Compare its linked files."""
        self.found[source.key] = file
        if len(set(file.partners)) > len(source.linked):
            self.note_changed(source, file, "was converted without its label, which is there now")
            return
        links = compare_links(_with_present_partners(source, file), storage.parent(file.path))
        if links.gone:
            self.gone_links[source.key] = links.gone
        if links.changed:
            self.changed[source.key] = Change(*next(iter(links.changed.items())))
            return
        now = replace(source, stamp=stamp, linked=links.stamps)
        if file.path != source.path:
            now = replace(now, moved_to=file.path)
        if now != source:
            self.restamped.append(now)

    def note_changed(self, source: SourceFile, file: InputFile, what: str = "has changed") -> None:
        self.found[source.key] = file
        self.changed[source.key] = Change(file.path, file.stamp, what)


def compare(listing: Listing, recorded: Iterable[SourceFile]) -> Changes:
    """Match the input files to the recorded sources. A file is opened only if size and time do not tell."""
    changes = Changes()
    unfound = {source.path: source for source in recorded}
    recorded = list(unfound.values())
    at_new_paths = []
    for file in with_distinct_keys(listing.files):
        if not unfound or (source := unfound.pop(file.path, None)) is None:
            at_new_paths.append(file)
        elif stamp := _if_same(source.stamp, file.path, file.stamp):
            changes.note_same(source, file, stamp)
        else:
            changes.note_changed(source, file)
    if not unfound:  # As is usual, so no new file need be looked at.
        changes.new = _without_leftovers(at_new_paths, recorded, listing)
        return changes
    missing = _MissingSources(unfound.values(), listing)
    splits = {file.split for file in listing.files if file.split}

    def note_moved(source: SourceFile, file: InputFile, stamp: Stamp) -> None:
        if _has_left_its_split(source, file, splits):
            changes.note_changed(source, file, f"was converted as {source.path}, for another split")
        elif name := _changed_value(source, file, listing):
            changes.note_changed(source, file, f"was converted as {source.path}, with another '{name}'")
        else:
            changes.note_same(source, file, stamp)

    unknown = []
    for file in at_new_paths:
        if source := missing.take_by_content(file):
            was = source.stamp
            note_moved(
                source, file, replace(file.stamp, fingerprint=was.fingerprint, decompressed=was.decompressed)
            )
        else:
            unknown.append(file)
    for file, (source, start) in missing.take_by_start(unknown):
        if source and start and start.is_whole:
            note_moved(source, file, _stamp_of(file.path, file.stamp, start))
        elif source:
            changes.note_changed(source, file, f"was converted as {source.path}, and has grown")
        elif source := missing.take_by_name(file):
            changes.note_changed(source, file, f"takes the place of {source.path}, and differs from it")
        else:
            changes.new.append(file)
    changes.new = _without_leftovers(changes.new, recorded, listing)
    changes.gone = {key: source.path for key, source in missing.by_key.items()}
    changes.doubts = {file.path: doubt for file in changes.new if (doubt := missing.doubt_about(file))}
    return changes


def is_unchanged(source: SourceFile, file: InputFile) -> bool:
    """Tell whether a file has its recorded size and time, and its linked files their content."""
    changes = Changes()
    if is_untouched(source.stamp, file.stamp):
        changes.note_same(source, file, source.stamp)
    return bool(changes.found) and not changes.changed and not changes.gone_links


def compare_links(source: SourceFile, folder: str) -> Links:
    links = Links({}, [], dict(source.linked))
    for name, recorded in source.linked.items():
        path = _linked_path(name, folder)
        try:
            now = current_stamp(path)
        except FileNotFoundError:
            links.gone.append(path)
            continue
        if stamp := _if_same(recorded, path, now):
            links.stamps[name] = stamp
        else:
            links.changed[path] = now
    return links


def _linked_path(name: str, folder: str) -> str:
    return storage.absolute(name if "://" in name else f"./{name}", folder)


def _with_present_partners(source: SourceFile, file: InputFile) -> SourceFile:
    """Point the first links, which are the source's partners, to the files that the patterns match now."""
    if not file.partners:
        return source
    names = dict.fromkeys(relative_name(path, storage.parent(file.path)) for path in file.partners)
    links = list(source.linked.items())
    partners = {name: stamp for name, (_, stamp) in zip(names, links, strict=False)}
    return replace(source, linked=partners | dict(links[len(names) :]))


def _without_leftovers(
    new: list[InputFile], recorded: Collection[SourceFile], listing: Listing
) -> list[InputFile]:
    """Leave out what stays behind when converted files are cleared away: their partners, and plots."""
    if any(file.problem for file in new):
        linked = {_linked_path(name, storage.parent(s.path)) for s in recorded for name in s.linked}
        new = [file for file in new if not (file.problem and file.path in linked)]
    for folder in listing.secondary_folders if new else ():
        before = [source.key for source in recorded if storage.is_within(source.path, folder)]
        if before and not any(map(is_secondary, before)):
            new = [file for file in new if not storage.is_within(file.path, folder)]
    return new


def _changed_value(source: SourceFile, file: InputFile, listing: Listing) -> str | None:
    """Name a placeholder whose value has changed in a move, as from cat/ to dog/."""
    if source.key == file.key:
        return None
    before, now = _values_in(source.key, listing), _values_in(file.key, listing)
    if file.group is not None and source.key.rpartition(GROUP_MARK)[2] != file.group:
        return "group"
    names = [*(value.name for value in file.values), SPLIT]
    return next((name for name in names if before.get(name) != now.get(name)), None)


def _values_in(key: str, listing: Listing) -> dict[str, str | None]:
    """Read the values in a key, which may have had folders put in front to make it distinct."""
    names = (key.rpartition(GROUP_MARK)[0] or key).split("/")
    ends = ("/".join(names[skip:]) for skip in range(len(names)))
    found = next(filter(None, (pattern.fullmatch(end) for end in ends for pattern in listing.patterns)), None)
    return partitions_in("/".join(names[:-1])) | (found.groupdict() if found else {})


def _if_same(recorded: Stamp, path: str, now: Stamp) -> Stamp | None:
    """Return the stamp to record for a file if it has the recorded content, however it is compressed."""
    if is_untouched(recorded, now) or has_same_content(recorded, path, now):
        return replace(now, fingerprint=recorded.fingerprint, decompressed=recorded.decompressed)
    if recorded.decompressed or is_compressed(path):
        size, digest = content_of(recorded)
        start = next(prefixes(path, [size], etags=digest == recorded.etag), None)
        if start and start.is_whole and digest in start.digests:
            return _stamp_of(path, now, start)
    return None


def _stamp_of(path: str, now: Stamp, whole: Prefix) -> Stamp:
    content = (whole.size, whole.digests[0]) if is_compressed(path) else None
    return replace(with_fingerprint(path, now), decompressed=content)


def _may_grow(path: str) -> bool:
    """Tell whether rows can be added to a file with its start left as it is."""
    return format_by_name(path, secondary=True) in (None, "csv", "tfrecord", "pickle")


def _is_only_a_header(path: str, size: int) -> bool:
    with open_decompressed(path) as stream:
        return format_by_name(path) == "csv" and len(stream.readline(size)) == size


def _has_left_its_split(source: SourceFile, file: InputFile, splits: set[str]) -> bool:
    """Tell whether a move took another split's name out of the file's path, and put its own in."""
    if file.split is None or file.path.count(file.split) <= source.path.count(file.split):
        return False
    return any(source.path.count(other) > file.path.count(other) for other in splits - {file.split})


class _MissingSources:
    """Matches input files to the recorded sources that are no longer at their recorded paths."""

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
