"""Refusing, from metadata alone, what cannot fit on the disk."""

from shardwright.errors import ShardwrightError, size_text
from shardwright.io import storage

# Less than this is not worth asking the disk about, once for each of a million files.
_ALWAYS_TRIED = 64 << 20


def shortage(folder: str, needed: int, what: str) -> str | None:
    """Say how much room `what` needs and how much there is, if that is too little."""
    free = storage.free_bytes(folder) if needed > _ALWAYS_TRIED else None
    if free is None or needed <= free:
        return None
    return f"{what} would take at least {size_text(needed)}, and {folder} has {size_text(free)} free."


def check_space(folder: str, needed: int, what: str, fix: str) -> None:
    if problem := shortage(folder, needed, what):
        raise ShardwrightError(f"{problem} {fix}")
