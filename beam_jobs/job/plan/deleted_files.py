"""Recognises the files that samples were deleted from, so that no later run brings those samples back."""

import base64
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from beam_jobs.job.plan.changes import Changes, stamp_if_same
from shardwright.format.index import pack_positions, unpack_positions
from shardwright.format.manifest import Deletion, SourceFile, Stamp, name_digests
from transforms.core.context import DeletedRows
from transforms.core.files import ROWS_MARK, InputFile, current_stamp
from transforms.read.fingerprints import content_of, is_compressed, prefixes, row_digest, with_content


def digest(name: str) -> str:
    return xxhash.xxh3_128_hexdigest(name.encode(errors="surrogateescape"))


def deletions_of(source: SourceFile, rows: DeletedRows | None = None) -> list[Deletion]:
    """Record that some rows of a source are deleted, or else all."""
    # An empty file, or a table of paths, only names its samples. An equal one may name others.
    is_telling = source.stamp.size and not (source.row_digests or source.row_names)
    content = _content([source.stamp, *source.linked.values()]) if is_telling else None
    whole = Deletion(digest(source.key), digest(source.path), content, source.stamp)
    return [replace(whole, positions=pack_positions(rows[s]), split=s) for s in rows] if rows else [whole]


def without_links_of(source: SourceFile, deleted: DeletedRows, recipe: Mapping[str, Any]) -> SourceFile:
    """Forget the files that a table's deleted rows load: keep those that another row is known to load."""
    if not any(spec.get("load") for spec in recipe.get("features", {}).values()):
        return source
    positions = np.concatenate(list(deleted.values()))

    def cleared(column: str) -> tuple[str, set[bytes], set[bytes]]:
        """Zero the deleted rows in a column of digests. Return it, with the digests that stay and that go."""
        rows = np.frombuffer(base64.b64decode(column), "V8").copy()
        own = positions[positions < len(rows)]
        gone, rows[own] = set(rows[own].tolist()), bytes(8)
        return base64.b64encode(rows.tobytes()).decode(), set(rows.tolist()), gone

    contents, kept_contents, gone_contents = cleared(source.row_digests or "")
    kept_contents -= gone_contents  # Such content does not tell a deleted row's file from another's.
    columns = [cleared(column) for column in source.row_names or ()]
    names, kept_names = [each[0] for each in columns], set[bytes]().union(*(each[1] for each in columns))
    partners = len(recipe.get("source", {}).get("files", ())) - 1
    linked = {
        name: stamp
        for place, (name, stamp) in enumerate(source.linked.items())
        if place < partners
        or (stamp.fingerprint or "").startswith(ROWS_MARK)
        or row_digest([stamp]) in kept_contents
        or base64.b64decode(name_digests([name])) in kept_names
    }
    return replace(source, linked=linked, row_digests=contents or None, row_names=names or None)


def _content(members: Iterable[Stamp]) -> str:
    return digest(" ".join(content_of(stamp)[1] for stamp in members))


class DeletedFiles:
    """Matches input files to a dataset's deletions: by a digest of the name, or else by content.

    With `forgets`, a file that has only the name of such a source is taken as any other.
    """

    def __init__(self, deletions: Sequence[Deletion], changes: Changes, forgets: bool) -> None:
        self._deletions, self._forgets = deletions, forgets
        self._keys = {file.path: key for key, file in changes.found.items()}
        self._by_name: defaultdict[str | None, list[Deletion]] = defaultdict(list)
        for each in deletions:
            for name in {each.path, each.key}:
                self._by_name[name].append(each)
        self._by_content = self._moved(changes.new)
        self._forgotten: set[Deletion] = set()
        self.keeps_positions = True  # Else a file that comes back stays out whole.
        self.whole: set[str] = set()  # The paths of the files that stay out.
        self.edited: list[str] = []  # Those of them that may hold other samples by now.
        for file in changes.new:
            same, other = ([d for d in found if not d.positions] for found in self._matches(file))
            if same or other:
                self.whole.add(file.path)
                if not any(stamp_if_same(each.stamp, file.path, file.stamp) for each in same):
                    self.edited.append(file.path)

    def rows_of(self, files: Iterable[InputFile]) -> tuple[dict[str, dict[str, np.ndarray]], list[str]]:
        """Return each file's deleted positions, and the files in which an edit may have moved them."""
        rows: dict[str, dict[str, np.ndarray]] = {}
        edited = []
        for file in files if any(each.positions for each in self._deletions) else ():
            same, other = self._matches(file)
            edited += [file.path] if any(each.positions for each in other) else []
            for each in same:
                if each.positions and each.split:
                    own, positions = rows.setdefault(file.path, {}), unpack_positions(each.positions)
                    own[each.split] = np.union1d(own.get(each.split, positions), positions)
        return rows, edited

    def after(
        self, converted: list[SourceFile], rows: Mapping[str, DeletedRows], recipe: Mapping[str, Any]
    ) -> tuple[list[SourceFile], list[Deletion]]:
        """Return the sources and the deletions to commit. The sources may have other names than before."""
        names = {digest(name) for s in converted for name in (s.path, s.key, self._keys.get(s.path, ""))}
        result = [
            replace(d, key=None, path=None) if d in self._forgotten and names & {d.key, d.path} else d
            for d in self._deletions
        ]
        result = result if self.keeps_positions else [replace(each, positions=None) for each in result]
        renewed = (d for s in converted if s.path in rows for d in deletions_of(s, rows[s.path]))
        sources = [without_links_of(s, rows[s.path], recipe) if s.path in rows else s for s in converted]
        return sources, list(dict.fromkeys([*result, *renewed]))

    def _matches(self, file: InputFile) -> tuple[list[Deletion], list[Deletion]]:
        """Return the deletions whose content the file starts with, and those that only its name fits."""
        same, other = list(self._by_content.get(file.path, ())), list[Deletion]()
        path, key = digest(file.path), digest(self._keys.get(file.path, file.key))
        for each in dict.fromkeys([*self._by_name.get(path, ()), *self._by_name.get(key, ())]):
            if each.path == path or (each.positions and file.path in self._keys):
                (same if _starts_with(each.stamp, file) else other).append(each)
            elif each not in same and each.stamp.size and _starts_with(each.stamp, file):
                # Its root may have moved. But what it loads or is paired with may be another's.
                is_alone = each.content == _content([each.stamp]) and not file.partners
                (same if is_alone else other).append(each)
        if self._forgets:
            self._forgotten.update(other)
        return same, [] if self._forgets else other

    def _moved(self, new: Sequence[InputFile]) -> dict[str, list[Deletion]]:
        """Find the new files that are such a source, renamed, copied or compressed otherwise."""
        by_content, found = defaultdict(list), {}
        for each in (each for each in self._deletions if each.content):
            by_content[each.content].append(each)
        sizes = {content_of(own[0].stamp)[0] for own in by_content.values()}
        for file in (file for file in new if sizes and digest(file.path) not in self._by_name):
            if file.stamp.size in sizes or file.group or is_compressed(file.path):
                with contextlib.suppress(OSError):  # Then it is named as a bad file.
                    members = dict.fromkeys([file.path, *file.partners])
                    content = _content(with_content(path, current_stamp(path)) for path in members)
                    found[file.path] = by_content.get(content, [])
        return found


def _starts_with(recorded: Stamp, file: InputFile) -> bool:
    """Tell whether a file has the recorded content, and at most some more at its end."""
    if stamp_if_same(recorded, file.path, file.stamp):
        return True
    if file.group or file.is_folder:
        return False
    size, content = content_of(recorded)
    return any(
        content in start.digests for start in prefixes(file.path, [size], etags=content == recorded.etag)
    )
