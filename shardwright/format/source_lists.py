"""Keeps a commit's long lists of source files out of its manifest, and reads them only when asked.

A list's file is gzip. Each line is a JSON object with up to 10,000 sources, as one array for each field.
"""

import array
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import xxhash
from isal import igzip

from shardwright.errors import DamageError
from shardwright.format.folder import Folder
from shardwright.format.manifest import LIST_KEYS, Commit, ListFile, SourceFile, Stamp, from_json, to_json
from shardwright.io import storage

MOST_INLINE = 10_000  # Sources in all of a version's manifests. They take some 40 ms to parse.
ALWAYS_INLINE = 16  # So short a list is not worth a file.
_SOURCES_PER_LINE = 10_000


@dataclass
class _Columns:
    root: list[str]
    key: list[str]
    size: Sequence[int]
    mtime_ns: Sequence[int]
    etag: list[str | None]
    fingerprint: list[str | None]
    moved_to: list[str | None]
    linked: dict[int, dict[str, Stamp]]  # By place in the line, for the sources that name other files.
    decompressed: dict[int, tuple[int, str]] = field(default_factory=dict)  # These too are by place.
    output_digest: dict[int, str] = field(default_factory=dict)
    row_digests: dict[int, str] = field(default_factory=dict)
    row_names: dict[int, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Sequence[SourceFile]) -> "_Columns":
        return cls(
            root=[source.root for source in sources],
            key=[source.key for source in sources],
            size=[source.stamp.size for source in sources],
            mtime_ns=[source.stamp.mtime_ns for source in sources],
            etag=[source.stamp.etag for source in sources],
            fingerprint=[source.stamp.fingerprint for source in sources],
            moved_to=[source.moved_to for source in sources],
            linked={place: source.linked for place, source in enumerate(sources) if source.linked},
            decompressed={p: s.stamp.decompressed for p, s in enumerate(sources) if s.stamp.decompressed},
            output_digest={p: s.output_digest for p, s in enumerate(sources) if s.output_digest},
            row_digests={p: s.row_digests for p, s in enumerate(sources) if s.row_digests},
            row_names={p: s.row_names for p, s in enumerate(sources) if s.row_names},
        )

    def source(self, place: int) -> SourceFile:
        stamp = Stamp(self.size[place], self.mtime_ns[place], self.etag[place], self.fingerprint[place])
        linked = self.linked.get(place, {})
        source = SourceFile(self.root[place], self.key[place], stamp, linked, None, self.moved_to[place])
        if self.decompressed or self.output_digest or self.row_digests or self.row_names:
            stamp.decompressed = self.decompressed.get(place)
            source.output_digest = self.output_digest.get(place)
            source.row_digests = self.row_digests.get(place)
            source.row_names = self.row_names.get(place)
        return source


class StoredSources(Sequence[SourceFile]):
    """Reads a list's file on first use, and holds it as columns, in less than half the memory."""

    def __init__(self, folder: Folder, file: ListFile) -> None:
        self._path, self.file = folder.source_list(file.name), file

    def __len__(self) -> int:
        return self.file.count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        line, place = divmod(range(len(self))[index], len(self.lines[0].key))
        return self.lines[line].source(place)

    def __iter__(self) -> Iterator[SourceFile]:
        for line in self.lines:
            yield from map(line.source, range(len(line.key)))

    @cached_property
    def lines(self) -> list[_Columns]:
        with igzip.open(io.BytesIO(self.checked_bytes())) as file:
            return [_compact(from_json(line, _Columns)) for line in file]

    def checked_bytes(self) -> bytes:
        try:
            data = storage.read_bytes(self._path)
        except FileNotFoundError:
            raise DamageError(
                f"{self._path}: this list of sources is missing. If the dataset was rebuilt or compacted "
                "just now, open it again. Else restore the list from a copy."
            ) from None
        if xxhash.xxh3_64_hexdigest(data) != self.file.checksum:
            raise DamageError(f"{self._path}: this list of sources is damaged. Restore it from a copy.")
        return data


def column(sources: Sequence[SourceFile], name: str) -> Iterator[Any]:
    """Yield one field of each source, such as `key` or `fingerprint`, without building the sources."""
    if not isinstance(sources, StoredSources):
        in_stamp = hasattr(Stamp, name)
        yield from (getattr(source.stamp if in_stamp else source, name) for source in sources)
        return
    for line in sources.lines:
        yield from getattr(line, name)


def with_stored_lists(folder: Folder, commit: Commit) -> Commit:
    """Give a commit that was just parsed the lists that its manifest points to."""
    lists: dict[str, Any] = {key: StoredSources(folder, file) for key, file in commit.lists.items()}
    if commit.carried:
        lists["carried"] = [with_stored_lists(folder, each) for each in commit.carried]
    return replace(commit, **lists) if lists else commit


def store_long_lists(folder: Folder, commit: Commit, kept: Sequence[Commit]) -> Commit:
    """Write the commit's lists to files of their own, if the dataset would else be slow to open."""
    total = sum(len(getattr(each, key)) for each in (*kept, commit) for key in LIST_KEYS)

    def stored(each: Commit) -> Commit:
        lists = {
            key: sources.file if isinstance(sources, StoredSources) else _store(folder, commit, key, sources)
            for key in LIST_KEYS
            if isinstance(sources := getattr(each, key), StoredSources)
            or (total > MOST_INLINE and len(sources) > ALWAYS_INLINE)
        }
        return replace(each, lists=lists, carried=list(map(stored, each.carried)))

    return stored(commit)


def _store(folder: Folder, commit: Commit, key: str, sources: Sequence[SourceFile]) -> ListFile:
    buffer = io.BytesIO()
    with igzip.IGzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as file:
        for start in range(0, len(sources), _SOURCES_PER_LINE):
            line = _Columns.of(sources[start : start + _SOURCES_PER_LINE])
            file.write(to_json(line, _Columns, exclude_defaults=True) + b"\n")
    data = buffer.getvalue()
    checksum = xxhash.xxh3_64_hexdigest(data)
    # With the checksum in the name, a rival for this version cannot replace the list.
    name = f"{commit.version:06d}-{key}-{checksum}.jsonl.gz"
    storage.write_bytes(folder.source_list(name), data, temporary_folder=folder.staging_of(commit).path)
    return ListFile(name, len(sources), checksum)


def _compact(line: _Columns) -> _Columns:
    roots = {root: root for root in line.root}
    return replace(line, root=[roots[root] for root in line.root], size=array.array("q", line.size))
