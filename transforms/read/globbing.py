"""Expands files, folders and shell-style patterns, the same locally and on object stores."""

import functools
import itertools
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

from shardwright.io import storage
from shardwright.io.storage import FileInfo, is_archive_name
from transforms.recipe.placeholders import PLACEHOLDER, WILDCARD, compile_pattern, placeholders_in


class Matches(NamedTuple):
    kind: Literal["file", "folder", "glob"]
    root: str  # The folder itself, a file's folder, or the part of a pattern before its first wildcard.
    files: list[FileInfo]
    pattern: re.Pattern[str] | None = None  # Of the paths below the root. Its groups are the placeholders.
    # Files that would match, if they did not lie deeper or less deep in a folder that a placeholder names.
    misplaced: Sequence[FileInfo] = ()
    unmatched: Sequence[FileInfo] = ()  # The other files below the root, if all were listed.
    formats: Mapping[str, str] = MappingProxyType({})  # Of those among `files` that are folders, by path.


def expand(path: str, placeholders: Collection[str] = (), *, deep: bool = False) -> Matches:
    """List the files that an absolute path names, sorted. A name that exists is never taken as a pattern.

    `**` spans any number of folders, none included. Hidden files are matched: callers decide about them.
    A pattern leads into the archives whose suffix it spells out. `deep` lists the root to any depth.
    """

    def has_placeholder(text: str) -> bool:
        return any(name in placeholders for name in placeholders_in(text))

    def is_pattern(folder: str) -> bool:
        return has_placeholder(folder) or bool(WILDCARD.search(folder) and not storage.is_folder(folder))

    try:
        if not placeholders:
            return Matches("file", storage.parent(path), [storage.stat(path)])
    except IsADirectoryError:
        return Matches("folder", path, storage.list_files(path))
    except (FileNotFoundError, NotADirectoryError):
        pass
    root = storage.parent(path)
    while root != storage.parent(root) and is_pattern(root):
        root = storage.parent(root)
    below = path[len(root) :].strip("/")
    if not WILDCARD.search(below) and not has_placeholder(below):
        return Matches("file", root, [])
    names, pattern, start = below.split("/"), compile_pattern(below, placeholders), key_start(root)
    loose = _at_any_depth(names, placeholders)
    deep = deep or bool(loose) or "**" in names
    candidates = storage.list_files(root, None if deep else len(names))
    for depth in (depth for depth, name in enumerate(names[:-1], 1) if is_archive_name(name)):
        is_archive = compile_pattern("/".join(names[:depth]), placeholders).fullmatch
        is_hidden = re.compile(r"(.*/)?\.").match
        archives = [f.path for f in candidates if is_archive(f.path, start) and not is_hidden(f.path, start)]
        candidates = sorted(itertools.chain(candidates, *map(storage.list_files, archives)))
    is_match = [pattern.fullmatch(file.path, start) is not None for file in candidates]
    files = list(itertools.compress(candidates, is_match))
    others = list(itertools.compress(candidates, map(operator.not_, is_match))) if deep else []
    misplaced = [file for file in others if loose.fullmatch(file.path, start)] if loose else []
    return Matches("glob", root, files, pattern, misplaced, others)


def _at_any_depth(names: list[str], placeholders: Collection[str]) -> re.Pattern[str] | None:
    """Loosen a pattern such as {split}/{label}/*.jpg to {split}/**/*.jpg, if a placeholder names a folder."""
    *folders, last = names
    named = [n for n, folder in enumerate(folders) if set(placeholders_in(folder)) & set(placeholders)]
    if not named or "**" in names or not ("*" in last or placeholders_in(last)):
        return None
    while len(folders) > named[0] + 1 and (folders[-1] == "*" or PLACEHOLDER.fullmatch(folders[-1])):
        folders.pop()
    return compile_pattern("/".join([*folders, "**", last]), placeholders)


@functools.lru_cache(maxsize=64)
def key_start(root: str) -> int:
    """Return the position at which the part below `root` starts in a path."""
    return len(storage.join(root, ""))
