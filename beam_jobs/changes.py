"""How the files on offer differ from those that a dataset was made of."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from shardwright import storage
from shardwright.manifest import SourceFile, Stamp
from transforms.listing import InputFile
from transforms.stamps import current_stamp, fingerprint, has_same_content, is_untouched


@dataclass
class Changes:
    """Recorded sources are named by their keys."""

    new: list[InputFile] = field(default_factory=list)
    found: dict[str, InputFile] = field(default_factory=dict)  # Where each recorded source is now.
    changed: dict[str, str] = field(default_factory=dict)  # The path that differs: its own, or one it names.
    gone: list[SourceFile] = field(default_factory=list)
    gone_links: list[str] = field(default_factory=list)  # Files that a source names.
    restamped: list[SourceFile] = field(default_factory=list)  # Moved or touched, with the same content.


def compare(files: Sequence[InputFile], recorded: Iterable[SourceFile]) -> Changes:
    """A file is opened only if its size and time do not tell, to compare its content."""
    changes = Changes()
    unfound = {source.path: source for source in recorded}
    strangers = []
    for file in files:
        if source := unfound.pop(file.path, None):
            same = is_untouched(source.stamp, file.stamp) or has_same_content(
                source.stamp, file.path, file.stamp
            )
            _note(changes, source, file, same)
        else:
            strangers.append(file)
    elsewhere = _Elsewhere(unfound.values())
    unknown = []
    for file in strangers:
        if source := elsewhere.take_by_content(file):
            _note(changes, source, file, True)
        else:
            unknown.append(file)
    for file in unknown:
        # The same name below another root, and the first one gone: moved and edited, so not new.
        source = elsewhere.by_key.get(file.key)
        if source and not storage.exists(source.path):
            _note(changes, elsewhere.by_key.pop(file.key), file, False)
        else:
            changes.new.append(file)
    changes.gone = list(elsewhere.by_key.values())
    return changes


def changed_links(source: SourceFile, folder: str) -> tuple[list[str], list[str], dict[str, Stamp]]:
    """Of the files that a source names: those that changed, those that have gone, and the present stamps."""
    changed, gone, stamps = [], [], dict(source.linked)
    for name, recorded in source.linked.items():
        path = storage.absolute(name if "://" in name else f"./{name}", folder)
        try:
            now = current_stamp(path)
        except FileNotFoundError:
            gone.append(path)
            continue
        if is_untouched(recorded, now) or has_same_content(recorded, path, now):
            stamps[name] = replace(now, fingerprint=recorded.fingerprint)
        else:
            changed.append(path)
    return changed, gone, stamps


def _note(changes: Changes, source: SourceFile, file: InputFile, same: bool) -> None:
    changes.found[source.key] = file
    changed, gone, links = changed_links(source, storage.parent(file.path)) if same else ([file.path], [], {})
    changes.gone_links += gone
    if changed:
        changes.changed[source.key] = changed[0]
        return
    stamp = replace(file.stamp, fingerprint=source.stamp.fingerprint)
    now = replace(source, stamp=stamp, linked=links)
    if file.path != source.path:
        now = replace(now, moved_to=file.path)
    if now != source:
        changes.restamped.append(now)


class _Elsewhere:
    """Recorded sources that are not at their recorded place among the inputs."""

    def __init__(self, sources: Iterable[SourceFile]) -> None:
        self.by_key = {source.key: source for source in sources}
        self._by_content: dict[tuple[int, str | None], list[SourceFile]] = defaultdict(list)
        self._fingerprinted_sizes = set()
        for source in self.by_key.values():
            for digest in filter(None, (source.stamp.etag, source.stamp.fingerprint)):
                self._by_content[source.stamp.size, digest].append(source)
            if source.stamp.fingerprint:
                self._fingerprinted_sizes.add(source.stamp.size)

    def take_by_content(self, file: InputFile) -> SourceFile | None:
        """The source that this file is a copy of, under the same name, or that was renamed to it."""
        size = file.stamp.size
        alike = self._by_content.get((size, file.stamp.etag), [])
        if not alike and size in self._fingerprinted_sizes:
            alike = self._by_content.get((size, fingerprint(file.path)), [])
        name = posixpath.basename(file.path)
        for source in sorted(alike, key=lambda source: not file.path.endswith(f"/{source.key}")):
            if source.key in self.by_key and (
                posixpath.basename(source.path) == name or not storage.exists(source.path)
            ):
                return self.by_key.pop(source.key)
        return None
