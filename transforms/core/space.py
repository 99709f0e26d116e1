"""Refusing, from metadata alone, what cannot fit on the disk."""

from shardwright.errors import ShardwrightError
from shardwright.io import storage

_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")
# Less than this is not worth asking the disk about, once for each of a million files.
_ALWAYS_TRIED = 64 << 20


def shortage(folder: str, needed: int, what: str) -> str | None:
    """Say how much room `what` needs and how much there is, if that is too little."""
    free = storage.free_bytes(folder) if needed > _ALWAYS_TRIED else None
    if free is None or needed <= free:
        return None
    return f"{what} would take at least {in_units(needed)}, and {folder} has {in_units(free)} free."


def check_space(folder: str, needed: int, what: str, fix: str) -> None:
    if problem := shortage(folder, needed, what):
        raise ShardwrightError(f"{problem} {fix}")


def in_units(size: int) -> str:
    power = min(len(_UNITS) - 1, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:,.{min(1, power)}f} {_UNITS[power]}"
