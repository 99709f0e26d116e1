"""Expands files, folders and shell-style patterns, the same locally and on object stores."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from shardwright.io import storage
from shardwright.io.storage import FileInfo
from transforms.recipe.placeholders import PLACEHOLDER, WILDCARD, compile_pattern, placeholders_in


class Matches(NamedTuple):
    kind: Literal["file", "folder", "glob"]
    root: str  # The folder itself, a file's folder, or the part of a pattern before its first wildcard.
    files: list[FileInfo]
    pattern: re.Pattern[str] | None = None  # Of the paths below the root. Its groups are the placeholders.
    # Files that would match, if they did not lie deeper or less deep in a folder that a placeholder names.
    misplaced: Sequence[FileInfo] = ()


def expand(path: str, placeholders: Collection[str] = ()) -> Matches:
    """List the files that an absolute path names, sorted. A name that exists is never taken as a pattern.

    `**` spans any number of folders, none included. Hidden files are matched: callers decide about them.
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
    candidates = storage.list_files(root, None if loose or "**" in names else len(names))
    files = [file for file in candidates if pattern.fullmatch(file.path, start)]
    others = candidates if loose and len(files) < len(candidates) else []
    misplaced = [
        file
        for file in others
        if not pattern.fullmatch(file.path, start) and loose and loose.fullmatch(file.path, start)
    ]
    return Matches("glob", root, files, pattern, misplaced)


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
