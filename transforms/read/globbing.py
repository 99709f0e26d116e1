"""Expands files, folders and shell-style patterns, the same locally and on object stores."""

import fnmatch
import functools
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from shardwright.io import storage
from shardwright.io.storage import FileInfo
from transforms.recipe.placeholders import PLACEHOLDER, WILDCARD, placeholders_in

_TOKEN = re.compile(rf"\*+|\[!?+\]?+[^\]]*\]|{PLACEHOLDER.pattern}|.", re.DOTALL)


class Matches(NamedTuple):
    kind: Literal["file", "folder", "glob"]
    root: str  # The folder itself, a file's folder, or the part of a pattern before its first wildcard.
    files: list[FileInfo]
    pattern: re.Pattern[str] | None = None  # Of the paths below the root. Its groups are the placeholders.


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
    candidates = storage.list_files(root, None if "**" in names else len(names))
    return Matches(
        "glob", root, [file for file in candidates if pattern.fullmatch(file.path, start)], pattern
    )


@functools.lru_cache(maxsize=64)
def key_start(root: str) -> int:
    """Return the position at which the part below `root` starts in a path."""
    return len(storage.join(root, ""))


def compile_pattern(pattern: str, placeholders: Collection[str]) -> re.Pattern[str]:
    """Translate a relative pattern. A placeholder takes all it can, and a wildcard as little as it must."""
    seen: set[str] = set()

    def translate(token: re.Match[str]) -> str:
        text, name = token[0], token[1]
        if name in seen:
            return f"(?P={name})"
        if name in placeholders:
            seen.add(name)
            return f"(?P<{name}>[^/]+)"
        if text.startswith("*"):
            return "[^/]*?"
        return f"(?!/){fnmatch.translate(text)[:-2]}" if WILDCARD.match(text) else re.escape(text)

    *folders, last = pattern.split("/")
    parts = ["(?:[^/]+/)*?" if name == "**" else _TOKEN.sub(translate, name) + "/" for name in folders]
    return re.compile("".join(parts) + (".+" if last == "**" else _TOKEN.sub(translate, last)), re.DOTALL)
