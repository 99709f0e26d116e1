"""Recognises the files that samples were deleted from, so that no later run brings those samples back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from beam_jobs.job.changes import Changes, compare, starts_with
from shardwright.format.index import pack_positions, unpack_positions
from shardwright.format.manifest import Deletion, SourceFile
from transforms.core.files import InputFile
from transforms.read.content import content_of
from transforms.read.list_files import Listing


def digest(name: str) -> str:
    return xxhash.xxh3_128_hexdigest(name.encode(errors="surrogateescape"))


def deletion_of(source: SourceFile, positions: np.ndarray | None = None) -> Deletion:
    packed = None if positions is None else pack_positions(positions)
    return Deletion(digest(source.key), digest(source.path), source.stamp, packed)


class DeletedFiles:
    """Matches input files to a dataset's deletions: by a digest of the name, or else by content.

    With `forgets`, a file that has only the name of such a source is taken as any other.
    """

    def __init__(
        self, deletions: Sequence[Deletion], listing: Listing, changes: Changes, forgets: bool
    ) -> None:
        self._deletions, self._forgets = deletions, forgets
        self._keys = {file.path: key for key, file in changes.found.items()} if deletions else {}
        self._by_name: defaultdict[str | None, list[Deletion]] = defaultdict(list)
        for each in deletions:
            for name in {each.path, each.key if each.positions else each.path}:
                self._by_name[name].append(each)
        self._by_content = self._moved(listing, changes.new) if deletions else {}
        self._forgotten: set[Deletion] = set()
        self.keeps_positions = True  # Else a file that comes back stays out whole.
        self.whole: set[str] = set()  # The paths of the files that stay out,
        self.edited: list[str] = []  # and those of them that have other content by now.
        for file in changes.new if deletions else ():
            same, other = ([d for d in found if not d.positions] for found in self._matches(file))
            if same or other:
                self.whole.add(file.path)
                self.edited += [] if same else [file.path]

    def rows_of(self, files: Iterable[InputFile]) -> tuple[dict[str, np.ndarray], list[str]]:
        """Return each file's deleted positions, and the files in which an edit may have moved them."""
        rows, edited = {}, []
        for file in files if any(each.positions for each in self._deletions) else ():
            same, other = ([d.positions for d in found if d.positions] for found in self._matches(file))
            if other:
                edited.append(file.path)
            elif same:
                rows[file.path] = np.unique(np.concatenate(list(map(unpack_positions, same))))
        return rows, edited

    def after(self, converted: Sequence[SourceFile], rows: Mapping[str, np.ndarray]) -> list[Deletion]:
        """List the deletions for a commit of these sources, which may have other names than before."""
        if not self._deletions:
            return []
        names = {
            digest(name) for source in converted for name in (source.path, self._keys.get(source.path, ""))
        }
        result = [
            replace(d, key=None, path=None) if d in self._forgotten and names & {d.key, d.path} else d
            for d in self._deletions
        ]
        result = result if self.keeps_positions else [replace(each, positions=None) for each in result]
        renewed = (deletion_of(source, rows[source.path]) for source in converted if source.path in rows)
        return list(dict.fromkeys([*result, *renewed]))

    def _matches(self, file: InputFile) -> tuple[list[Deletion], list[Deletion]]:
        """Return the deletions whose content the file starts with, and those that only its name fits."""
        names = [file.path, *([self._keys[file.path]] if file.path in self._keys else [])]
        same, other = list(self._by_content.get(file.path, ())), list[Deletion]()
        for each in dict.fromkeys(d for name in names for d in self._by_name.get(digest(name), ())):
            (same if starts_with(each.stamp, file) else other).append(each)
        if self._forgets:
            self._forgotten.update(other)
        return same, [] if self._forgets else other

    def _moved(self, listing: Listing, new: Sequence[InputFile]) -> dict[str, list[Deletion]]:
        """Find the new files that are renamed, copied, recompressed or grown sources."""
        by_content = defaultdict(list)
        for each in (each for each in self._deletions if each.stamp.size):
            by_content[digest(repr(content_of(each.stamp)))].append(each)
        sources = [SourceFile("/", name, own[0].stamp) for name, own in by_content.items()]
        files, found = [file for file in new if digest(file.path) not in self._by_name], {}
        # A round finds one file for each content.
        while files and (matches := compare(replace(listing, files=files), sources).found):
            found |= {file.path: by_content[name] for name, file in matches.items()}
            sources = [source for source in sources if source.key in matches]
            files = [file for file in files if file.path not in found]
        return found
