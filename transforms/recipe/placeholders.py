"""Finds the `{name}` placeholders of a path, and tells them from braces in the names of real files."""

import re
from collections.abc import Collection, Sequence

from shardwright.io import storage

SPLIT = "split"
PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
WILDCARD = re.compile(r"[*?\[]")


def placeholders_in(pattern: str, literal: Collection[str] = ()) -> list[str]:
    """List the names of a pattern's placeholders in order, each once. The `literal` ones are plain text."""
    names = dict.fromkeys(PLACEHOLDER.findall(pattern))
    return [name for name in names if name.isidentifier() and name not in literal]


def from_first_placeholder(pattern: str, literal: Collection[str]) -> str:
    """Return the end of a pattern, which decides its values. The start says only where the files lie."""
    names = placeholders_in(pattern, literal)
    return pattern[pattern.index(f"{{{names[0]}}}") :] if names else ""


def with_each_split(pattern: str, names: Sequence[str] | None) -> dict[str | None, str]:
    """Put each of the named splits in the place of {split}."""
    if not names or "{split}" not in pattern:
        return {None: pattern}
    return {name: pattern.replace("{split}", name) for name in names}


def literal_names(pattern: str) -> set[str]:
    """Find the names in braces that files or folders really have, at that place of an absolute pattern."""
    literal: set[str] = set()
    for name in placeholders_in(pattern, [SPLIT]):
        if not _is_on_disk(pattern, f"{{{name}}}"):
            break
        literal.add(name)
    return literal


def _is_on_disk(pattern: str, text: str) -> bool:
    end = pattern.find("/", pattern.index(text))
    path = pattern if end < 0 else pattern[:end]
    try:
        if storage.exists(path):
            return True
        if not WILDCARD.search(path):
            return False
        folder = storage.parent(path)
        while WILDCARD.search(folder) and folder != storage.parent(folder) and not storage.is_folder(folder):
            folder = storage.parent(folder)
        if folder == storage.parent(path):
            return any(text in name for name in storage.list_names(folder))
        depth = None if "**" in pattern else pattern[len(folder) :].count("/") + 1
        return any(text in file.path[len(folder) :] for file in storage.list_files(folder, depth))
    except OSError:  # Listing the sources meets the same error, and reports it.
        return False
