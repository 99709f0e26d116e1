"""Loads the native kernel, which is built from the C files in this folder.

`native` is None where it was not built. Each caller then runs Python code that gives the same result.
The extension is a top-level module, so that a checkout, which shadows the installed package, finds it too.
"""

from importlib import import_module
from typing import Any

native: Any
try:
    native = import_module("_shardwright_kernel")
except ImportError:
    native = None
