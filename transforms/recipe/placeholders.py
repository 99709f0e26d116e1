"""Path patterns: their wildcards, and their `{name}` placeholders as opposed to braces in real names."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence

from shardwright.io import storage

SPLIT = "split"
PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
WILDCARD = re.compile(r"[*?\[]")
_TOKEN = re.compile(rf"\*+|\[!?+\]?+[^\]]*\]|{PLACEHOLDER.pattern}|.", re.DOTALL)


def placeholders_in(pattern: str, literal: Collection[str] = ()) -> list[str]:
    """List the names of a pattern's placeholders in order, each once. The `literal` ones are plain text."""
    names = dict.fromkeys(PLACEHOLDER.findall(pattern))
    return [name for name in names if name.isidentifier() and name not in literal]


def filled(pattern: str, values: Mapping[str, str | None]) -> str:
    """Put each value in the place of its placeholder. The others stay."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1]) or found[0], pattern)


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
    # A name may be empty, as in the object key a//b.
    parts = ["(?:[^/]*/)*?" if name == "**" else _TOKEN.sub(translate, name) + "/" for name in folders]
    return re.compile("".join(parts) + (".+" if last == "**" else _TOKEN.sub(translate, last)), re.DOTALL)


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
