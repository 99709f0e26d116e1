"""Files, folders and shell-style patterns, the same locally and on object stores."""

import fnmatch
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from shardwright.io import storage
from shardwright.io.storage import FileInfo

_WILDCARD = re.compile(r"[*?\[]")


class Matches(NamedTuple):
    kind: Literal["file", "folder", "glob"]
    root: str  # The folder itself, a file's folder, or the part of a pattern before its first wildcard.
    files: list[FileInfo]


def expand(path: str) -> Matches:
    """The files that an absolute path names, sorted. A name that exists is never taken as a pattern.

    `**` spans any number of folders, none included. Hidden files are matched: callers decide about them.
    """
    try:
        return Matches("file", storage.parent(path), [storage.stat(path)])
    except IsADirectoryError:
        return Matches("folder", path, storage.list_files(path))
    except (FileNotFoundError, NotADirectoryError):
        pass
    root = storage.parent(path)
    while _WILDCARD.search(root) and root != storage.parent(root) and not storage.is_folder(root):
        root = storage.parent(root)
    pattern = path[len(root) :].strip("/").split("/")
    if not _WILDCARD.search("".join(pattern)):
        return Matches("file", root, [])
    candidates = storage.list_files(root, None if "**" in pattern else len(pattern))
    files = [file for file in candidates if _fits(file.path[len(root) :].strip("/").split("/"), pattern)]
    return Matches("glob", root, files)


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern or not names:
        return not pattern and not names
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_fits(names[skip:], pattern[1:]) for skip in range(len(names)))
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])
