"""Finds how the input files differ from those that a dataset was made of."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.core.files import current_stamp, fingerprint, has_same_content, is_untouched
from transforms.read.list_files import InputFile, Listing, with_distinct_keys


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
    gone_links: dict[str, list[str]] = field(default_factory=dict)
    restamped: list[SourceFile] = field(default_factory=list)  # Moved or touched, with the same content.

    def note_same(self, source: SourceFile, file: InputFile) -> None:
        """Record that the file has the source's content, and compare the files that it names."""
        self.found[source.key] = file
        links = compare_links(source, storage.parent(file.path))
        if links.gone:
            self.gone_links[source.key] = links.gone
        if links.changed:
            self.changed[source.key] = Change(*next(iter(links.changed.items())))
            return
        stamp = replace(file.stamp, fingerprint=source.stamp.fingerprint)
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
    at_new_paths = []
    for file in with_distinct_keys(listing.files):
        if (source := unfound.pop(file.path, None)) is None:
            at_new_paths.append(file)
        elif _is_same(source.stamp, file.path, file.stamp):
            changes.note_same(source, file)
        else:
            changes.note_changed(source, file)
    missing = _MissingSources(unfound.values(), listing)
    splits = {file.split for file in listing.files if file.split}
    unknown = []
    for file in at_new_paths:
        if (source := missing.take_by_content(file)) is None:
            unknown.append(file)
        elif _has_left_its_split(source, file, splits):
            changes.note_changed(source, file, f"was converted as {source.path}, for another split")
        else:
            changes.note_same(source, file)
    for file in unknown:
        if source := missing.take_by_name(file):
            changes.note_changed(source, file, f"takes the place of {source.path}, and differs from it")
        else:
            changes.new.append(file)
    changes.gone = {key: source.path for key, source in missing.by_key.items()}
    return changes


def compare_links(source: SourceFile, folder: str) -> Links:
    links = Links({}, [], dict(source.linked))
    for name, recorded in source.linked.items():
        path = storage.absolute(name if "://" in name else f"./{name}", folder)
        try:
            now = current_stamp(path)
        except FileNotFoundError:
            links.gone.append(path)
            continue
        if _is_same(recorded, path, now):
            links.stamps[name] = replace(now, fingerprint=recorded.fingerprint)
        else:
            links.changed[path] = now
    return links


def _is_same(recorded: Stamp, path: str, now: Stamp) -> bool:
    return is_untouched(recorded, now) or has_same_content(recorded, path, now)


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
        self._fingerprinted_sizes = set()
        self._moves: set[tuple[str, str]] = set()  # Roots, from and to, as files of the same content show.
        for source in self.by_key.values():
            self._by_name[posixpath.basename(source.key)].append(source)
            for digest in filter(None, (source.stamp.etag, source.stamp.fingerprint)):
                self._by_content[source.stamp.size, digest].append(source)
            if source.stamp.fingerprint:
                self._fingerprinted_sizes.add(source.stamp.size)

    def take_by_content(self, file: InputFile) -> SourceFile | None:
        """Take the source that this file is a copy of, under the same name, or that was renamed to it."""
        size = file.stamp.size
        alike = self._by_content.get((size, file.stamp.etag), [])
        if not alike and size in self._fingerprinted_sizes:
            alike = self._by_content.get((size, _fingerprint_if_readable(file.path)), [])
        for source in sorted(alike, key=lambda source: _root(file.path, source.key) is None):
            if source.key in self.by_key and _is_one_file(source.path, file.path):
                self._moves.add((_root(source.path, source.key) or "", _root(file.path, source.key) or ""))
                return self.by_key.pop(source.key)
        return None

    def take_by_name(self, file: InputFile) -> SourceFile | None:
        """Take the source that this file is an edited copy of. Added as new, it would double samples."""
        for source in self._by_name.get(posixpath.basename(file.key), ()):
            if source.key in self.by_key and self._has_moved(source, file):
                return self.by_key.pop(source.key)
        return None

    def _has_moved(self, source: SourceFile, file: InputFile) -> bool:
        before, now = _root(source.path, source.key), _root(file.path, source.key)
        if before is None or now is None:
            return False
        if (before, now) in self._moves:
            return True
        if file.key != source.key or before in self._listing.folders:
            return False
        return not storage.exists(source.path) or _cannot_be_told_apart(source.stamp, file.stamp)


def _root(path: str, key: str) -> str | None:
    return path.removesuffix(f"/{key}") if path.endswith(f"/{key}") else None


def _is_one_file(before: str, now: str) -> bool:
    """Tell whether two paths with the same content are one source, and not a source and its duplicate."""
    if posixpath.basename(before) == posixpath.basename(now) or not storage.exists(before):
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
