"""Keeps a loader's options, which may be passwords, out of the errors that it raises."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

_SHORTEST_SECRET = 4


def redacted(text: str, options: Mapping[str, Any]) -> str:
    """Replace each option's text, and each word of it such as the password in a URL, by the option's name."""
    names: dict[str, str] = {}
    for name, value in options.items():
        for leaf in _leaves(value):
            words = re.findall(rf"\w{{{_SHORTEST_SECRET},}}", leaf)
            names |= dict.fromkeys([leaf, repr(leaf)[1:-1], quote(leaf, safe=""), *words], f"<{name}>")
    spellings = [
        re.escape(each) if len(each) > 2 * _SHORTEST_SECRET else rf"(?<!\w){re.escape(each)}(?!\w)"
        for each in sorted(filter(str.strip, names), key=len, reverse=True)
    ]
    return re.sub("|".join(spellings), lambda found: names[found[0]], text) if spellings else text


def without_text(error: BaseException | None) -> OSError | None:
    """Replace an I/O error that quotes a secret by a blank ConnectionError, so that it is still retried."""
    seen = []
    while error and error not in seen:
        if isinstance(error, ConnectionError | TimeoutError) or (
            isinstance(error, OSError) and (error.errno or 0) > 0
        ):
            return ConnectionError()
        seen.append(error)
        error = error.__cause__ or error.__context__
    return None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in (*value, *value.values()) if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif isinstance(value, str) or len(str(value)) >= _SHORTEST_SECRET:
        yield str(value)
