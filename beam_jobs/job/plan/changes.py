"""Finds how the input files differ from those that a dataset was made of."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.checks.file_kinds import is_secondary
from transforms.core.files import GROUP_MARK, current_stamp, is_untouched
from transforms.read.fingerprints import (
    Prefix,
    content_of,
    has_same_content,
    is_compressed,
    prefixes,
    with_fingerprint,
)
from transforms.read.list_files import InputFile, Listing, with_distinct_keys
from transforms.read.path_values import partitions_in
from transforms.recipe.placeholders import SPLIT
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

    listing: Listing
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
        present = _with_present_partners(source, file)
        if self.listing.renew_joins:
            present = self.listing.renew_joins(present, file)
        links = compare_links(present, storage.parent(file.path))
        if links.gone:
            self.gone_links[source.key] = links.gone
        if links.changed:
            path, newer = next(iter(links.changed.items()))
            self.changed[source.key] = Change(path, newer, f"has changed, for {source.key}")
            return
        now = replace(source, stamp=stamp, linked=links.stamps)
        if file.path != source.path:
            now = replace(now, moved_to=file.path)
        if now != source:
            self.restamped.append(now)

    def note_changed(self, source: SourceFile, file: InputFile, what: str = "has changed") -> None:
        self.found[source.key] = file
        self.changed[source.key] = Change(file.path, file.stamp, what)


def compare(listing: Listing, recorded: Callable[[], Iterable[SourceFile]]) -> Changes:
    """Match the input files to the recorded sources. A file is opened only if size and time do not tell.

    `recorded` gives the sources one by one, since there may be too many to hold.
    """
    changes, missing = Changes(listing), []
    files = {file.path: file for file in with_distinct_keys(listing.files)}
    for source in recorded():
        if (file := files.pop(source.path, None)) is None:
            missing.append(source)
        elif not (source.linked or file.partners) and is_untouched(source.stamp, file.stamp):
            changes.found[source.key] = file  # As is usual, so it has to be quick.
        elif stamp := stamp_if_same(source.stamp, file.path, file.stamp):
            changes.note_same(source, file, stamp)
        else:
            changes.note_changed(source, file)
    new = _find_moved(missing, files.values(), changes) if missing else list(files.values())
    changes.new = _without_leftovers(new, recorded, listing)
    return changes


def _find_moved(sources: list[SourceFile], files: Iterable[InputFile], changes: Changes) -> list[InputFile]:
    """Note which of these missing sources are at new paths, and which have gone. Return the other files."""
    from beam_jobs.job.plan.missing_sources import MissingSources

    missing = MissingSources(sources, changes.listing)
    splits = {file.split for file in changes.listing.files if file.split}

    def note_moved(source: SourceFile, file: InputFile, stamp: Stamp) -> None:
        if _has_left_its_split(source, file, splits):
            changes.note_changed(source, file, f"was converted as {source.path}, for another split")
        elif name := _changed_value(source, file, changes.listing):
            changes.note_changed(source, file, f"was converted as {source.path}, with another '{name}'")
        else:
            changes.note_same(source, file, stamp)

    unknown, new = [], []
    for file in files:
        if source := missing.take_by_content(file):
            note_moved(source, file, _with_digests(file.stamp, source.stamp))
        else:
            unknown.append(file)
    for file, (source, start) in missing.take_by_start(unknown):
        if source and start and start.is_whole:
            note_moved(source, file, _stamp_of(file.path, file.stamp, start))
        elif source:
            changes.note_changed(source, file, f"was converted as {source.path}, and has grown")
        elif source := missing.take_by_name(file):
            is_unknown = is_compressed(source.path) and not source.stamp.decompressed
            how = "whose content an earlier release did not record" if is_unknown else "and differs from it"
            changes.note_changed(source, file, f"takes the place of {source.path}, {how}")
        else:
            new.append(file)
    changes.gone = {key: source.path for key, source in missing.by_key.items()}
    changes.doubts = {file.path: doubt for file in new if (doubt := missing.doubt_about(file))}
    return new


def still_withheld(listing: Listing, withheld: Iterable[SourceFile]) -> set[str]:
    """Return the listed paths that hold what a rollback took out, wherever they have moved."""
    uses: Counter[str] = Counter()
    rounds = defaultdict(list)  # Files of different rollbacks may share a key, and `compare` goes by keys.
    for source in withheld:
        rounds[uses[source.key]].append(source)
        uses[source.key] += 1
    return {
        file.path
        for changes in (compare(listing, sources.__iter__) for sources in rounds.values())
        for key, file in changes.found.items()
        if key not in changes.changed
    }


def is_unchanged(source: SourceFile, file: InputFile, listing: Listing) -> bool:
    """Tell whether a file has its recorded size and time, and its linked files their content."""
    changes = Changes(replace(listing, renew_joins=None))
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
        if stamp := stamp_if_same(recorded, path, now):
            links.stamps[name] = stamp
        else:
            links.changed[path] = now
    return links


def _linked_path(name: str, folder: str) -> str:
    if "/" not in name and name not in (".", ".."):  # As most partners are, and far quicker.
        return storage.join(folder, name)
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
    new: list[InputFile], recorded: Callable[[], Iterable[SourceFile]], listing: Listing
) -> list[InputFile]:
    """Leave out what stays behind when converted files are cleared away: their partners, and plots."""
    if any(file.problem for file in new):
        linked = {_linked_path(name, storage.parent(s.path)) for s in recorded() for name in s.linked}
        new = [file for file in new if not (file.problem and file.path in linked)]
    for folder in listing.secondary_folders if new else ():
        kinds = (is_secondary(source.key) for source in recorded() if storage.is_within(source.path, folder))
        if not next(kinds, True) and not any(kinds):  # It has given sources, and none of that kind.
            new = [file for file in new if not storage.is_within(file.path, folder)]
    return new


def _changed_value(source: SourceFile, file: InputFile, listing: Listing) -> str | None:
    """Name a placeholder whose value has changed in a move, as from cat/ to dog/."""
    if source.key == file.key:
        return None
    before, now = values_in(source.key, listing.patterns), values_in(file.key, listing.patterns)
    if file.group is not None and source.key.rpartition(GROUP_MARK)[2] != file.group:
        return "group"
    names = [*(value.name for value in file.values), SPLIT]
    return next((name for name in names if before.get(name) != now.get(name)), None)


def values_in(key: str, patterns: Sequence[re.Pattern[str]]) -> dict[str, str | None]:
    """Read the values in a key, which may have had folders put in front to make it distinct."""
    names = (key.rpartition(GROUP_MARK)[0] or key).split("/")
    ends = ("/".join(names[skip:]) for skip in range(len(names)))
    found = next(filter(None, (pattern.fullmatch(end) for end in ends for pattern in patterns)), None)
    return partitions_in("/".join(names[:-1])) | (found.groupdict() if found else {})


def stamp_if_same(recorded: Stamp, path: str, now: Stamp) -> Stamp | None:
    """Return the stamp to record for a file if it has the recorded content, however it is compressed."""
    if is_untouched(recorded, now) or has_same_content(recorded, path, now):
        return _with_digests(now, recorded)
    if recorded.decompressed or is_compressed(path):
        size, digest = content_of(recorded)
        start = next(prefixes(path, [size], etags=digest == recorded.etag), None)
        if start and start.is_whole and digest in start.digests:
            return _stamp_of(path, now, start)
    return None


def _with_digests(now: Stamp, recorded: Stamp) -> Stamp:
    return Stamp(now.size, now.mtime_ns, now.etag, recorded.fingerprint, recorded.decompressed)


def _stamp_of(path: str, now: Stamp, whole: Prefix) -> Stamp:
    content = (whole.size, whole.digests[0]) if is_compressed(path) else None
    return replace(with_fingerprint(path, now), decompressed=content)


def _has_left_its_split(source: SourceFile, file: InputFile, splits: set[str]) -> bool:
    """Tell whether a move took another split's name out of the file's path, and put its own in."""
    if file.split is None or file.path.count(file.split) <= source.path.count(file.split):
        return False
    return any(source.path.count(other) > file.path.count(other) for other in splits - {file.split})
