"""Defines the errors whose text is meant for the user: the file, the place, the cause and the fix."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# In front of a worker's message, so that it is still a UsageError when it reaches the launcher as text.
USAGE_MARK = "[[usage]]"


class ShardwrightError(Exception):
    """Reports bad data or a failed run. The command line prints the text and exits with `exit_code`."""

    exit_code = 1


class UsageError(ShardwrightError):
    """Reports a bad flag, argument or recipe."""

    exit_code = 2


class OutputBusyError(ShardwrightError):
    """Another run holds the output."""

    exit_code = 75


class SourceError(ShardwrightError):
    """One source file cannot be converted. The job puts the file's path in front of the text."""


class DamageError(ShardwrightError):
    """Stored records or bookkeeping are not what was written."""


def printable(text: str) -> str:
    """Escape whatever could break a line or steer a terminal, as Python would write it."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listed(items: Iterable[object], most: int = 20) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (printable(", ".join(texts[:most])) or "none") + more


def natural_order(path: str) -> list[str | int]:
    """Return a sort key that puts chunk_2 before chunk_10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", path))]


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024:
            return f"{size:,.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} PiB"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Offer the nearest known name in a sentence with a leading space, or return "" if none is near."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
