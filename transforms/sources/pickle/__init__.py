"""Reads pickles without running any code that they name."""

import importlib
from typing import Any

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.pickle.contents:open_source",
    suffixes=(".pkl", ".pickle", ".pck", ".p", ".pklz"),
    signatures=(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    appendable=True,
    holds_gil=True,
)


def __getattr__(name: str) -> Any:
    """Import the readers only when they are asked for, since every run imports this package."""
    if name not in ("load_pickle", "object_arrays", "object_source", "open_source"):
        raise AttributeError(name)
    module = "unpickler" if name == "load_pickle" else "contents"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
