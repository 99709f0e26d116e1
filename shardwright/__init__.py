"""Read the datasets that Shardwright writes. Start with `open_dataset`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwright.errors import DamageError, OutputBusyError, ShardwrightError, UsageError

if TYPE_CHECKING:
    from shardwright.reader.dataset import Dataset, open_dataset

__all__ = ["DamageError", "Dataset", "OutputBusyError", "ShardwrightError", "UsageError", "open_dataset"]


def __getattr__(name: str) -> Any:
    # On first use, since the command line imports this package before it prints its help.
    if name in ("Dataset", "open_dataset"):
        return getattr(import_module("shardwright.reader.dataset"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
