"""Expands a pattern to sources, where a folder may be one source, and an archive is a folder of sources."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from shardwright.io import storage
from shardwright.io.storage import FileInfo, is_archive_name
from transforms.checks.file_kinds import format_by_content, is_note, named_format, never_data_test
from transforms.core.files import folder_info
from transforms.read.data_files import is_any_name, takes_any_name
from transforms.read.globbing import Matches, expand, key_start
from transforms.recipe.placeholders import compile_pattern
from transforms.recipe.source import SourceSpec
from transforms.sources.registry import formats


def expand_sources(pattern: str, source: SourceSpec) -> Matches:
    """Do as `expand` does, but give a folder that is one source in place of its files."""
    names = source.placeholders_of(pattern)
    if source.unit == "folder":
        return _matching_folders(pattern, names)
    if source.loader:
        return expand(pattern, names)
    last = posixpath.basename(pattern)
    matches = expand(pattern, names, deep=is_any_name(last, source))
    is_open = takes_any_name(pattern, matches, source)
    if (
        matches.kind == "glob"
        and not matches.files
        and not is_open
        and _leads_further(matches, pattern, names)
    ):
        matches = expand(pattern, names, deep=True)
    matches = _with_archives_entered(matches, source, is_open=is_open)
    if matches.kind == "folder" or (is_open and not source.placeholders_of(last)):
        matches = _with_folders_joined(matches, pattern, source)
    if not (matches.pattern and matches.unmatched):
        return matches
    start, is_match = key_start(matches.root), matches.pattern.fullmatch
    below = re.compile(f"{matches.pattern.pattern}/", re.DOTALL).match
    inner = [file for file in matches.unmatched if below(file.path, start)]
    found = {path: name for path, name in _format_folders(inner, start, source) if is_match(path, start)}
    if not found:
        return matches
    files = sorted([*matches.files, *(file for file in _joined(inner, found) if file.path in found)])
    misplaced = [file for file in _joined(matches.misplaced, found) if file.path not in found]
    return matches._replace(files=files, misplaced=misplaced, formats={**matches.formats, **found})


def _leads_further(matches: Matches, pattern: str, names: Sequence[str]) -> bool:
    """Tell whether the pattern may match folders. It spares a deep listing for a mistyped suffix."""
    first = compile_pattern(pattern[key_start(matches.root) :].partition("/")[0], names)
    return any(map(first.fullmatch, storage.list_names(matches.root)))


def _matching_folders(pattern: str, names: Sequence[str]) -> Matches:
    inner = expand(f"{pattern}/**", names)
    if inner.root == pattern:
        return Matches("file", storage.parent(pattern), [folder_info(pattern)] if inner.files else [])
    start = key_start(inner.root)
    compiled = compile_pattern(pattern[start:], names)
    folders = {folder for file in inner.files for folder in _folders_above(file.path, start)}
    found = _outermost([folder for folder in folders if compiled.fullmatch(folder, start)], start)
    return Matches("glob", inner.root, _joined(inner.files, set(found)), compiled)


def _with_archives_entered(matches: Matches, source: SourceSpec, *, is_open: bool) -> Matches:
    """Take the members of the archives that a pattern names, or that are all the data in a folder."""
    is_zipped = source.format and b"PK\3\4" in formats()[source.format].signatures  # As NPZ is.
    if is_zipped or (is_open and any(named_format(f.path) and not is_note(f.path) for f in matches.files)):
        return matches
    start, is_never_data = key_start(matches.root), never_data_test()
    members: dict[str, list[FileInfo]] = {}
    for path in (file.path for file in matches.files if is_archive_name(file.path)):
        if matches.kind == "file" or not is_never_data(path[start:]):
            inside = storage.list_files(path)
            is_npz = path.lower().endswith(".zip") and all(each.path.endswith(".npy") for each in inside)
            members |= {} if is_npz else {path: inside}
    if not members:
        return matches
    files = [each for file in matches.files for each in members.get(file.path, [file])]
    if matches.kind == "file":
        return Matches("folder", matches.files[0].path, files)
    pattern = matches.pattern and re.compile(f"{matches.pattern.pattern}(?:/.+)?", re.DOTALL)
    return matches._replace(kind="folder", files=files, pattern=pattern)


def _with_folders_joined(matches: Matches, pattern: str, source: SourceSpec) -> Matches:
    start = key_start(matches.root)
    if not (found := dict(_format_folders(matches.files, start, source))):
        return matches
    files = _joined(matches.files, found)
    if matches.root in found:
        files = [file for file in files if file.path == matches.root]
        return Matches("file", storage.parent(matches.root), files, formats=found)
    compiled = matches.pattern
    if matches.kind == "glob" and (head := posixpath.dirname(pattern[start:])):  # It may name the source.
        spelt = compile_pattern(head, source.placeholders_of(head)).pattern
        compiled = re.compile(f"{spelt}(?:/.+)?", re.DOTALL)
    return matches._replace(files=files, pattern=compiled, formats=found)


def _format_folders(files: Sequence[FileInfo], start: int, source: SourceSpec) -> Iterator[tuple[str, str]]:
    """Yield each folder that a format reads as one source, with that format's name."""
    usable = {name: format for name, format in formats().items() if source.format in (None, name)}
    markers = {f"/{marker}": name for name, format in usable.items() for marker in format.markers}
    ends = tuple(markers)
    marked = {
        folder: markers[f"/{name}"]
        for folder, _, name in (file.path.rpartition("/") for file in files if file.path.endswith(ends))
    }
    yield from ((folder, marked[folder]) for folder in _outermost(list(marked), start))
    if not (tests := {name: format.is_series for name, format in usable.items() if format.is_series}):
        return
    # Most files have the suffix of another format, and are ruled out by one comparison.
    others = tuple(end for name, format in formats().items() if name not in tests for end in format.suffixes)
    is_never_data, by_folder = never_data_test(), defaultdict(list)
    for path in (file.path for file in files if not file.path.endswith(others)):
        if not is_note(path) and not is_never_data(path[start:]) and named_format(path) in (None, *tests):
            by_folder[posixpath.dirname(path)].append(path)

    def series_format(folder: str) -> str | None:
        paths = by_folder[folder]
        if not marked.keys().isdisjoint(_folders_above(paths[0], start - 1)):
            return None
        name = named_format(paths[0]) or format_by_content(paths[0])
        return name if name in tests and tests[name](paths) else None

    names = storage.map_requests(files[0].path if files else "", series_format, by_folder)
    series = {folder: name for folder, name in zip(by_folder, names, strict=True) if name}
    # A series is all that its folder holds, so a folder with further series below it is none.
    above = {each for folder in series for each in _folders_above(folder, start - 1)}
    yield from ((folder, name) for folder, name in series.items() if folder not in above)


def _folders_above(path: str, start: int) -> Iterator[str]:
    """Yield the folders of a path whose names end at `start` or later, the outermost first."""
    while (start := path.find("/", start)) >= 0:
        yield path[:start]
        start += 1


def _outermost(folders: Sequence[str], start: int) -> list[str]:
    every = set(folders)
    return [folder for folder in folders if every.isdisjoint(_folders_above(folder, start - 1))]


def _joined(files: Sequence[FileInfo], folders: Container[str]) -> list[FileInfo]:
    """Replace the files below each of these folders by the folder."""

    def owner(file: FileInfo) -> str | None:
        return next((folder for folder in _folders_above(file.path, 0) if folder in folders), None)

    return [
        each
        for folder, members in itertools.groupby(files, owner)
        for each in (members if folder is None else [folder_info(folder, list(members))])
    ]
