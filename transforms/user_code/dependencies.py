"""Finds what a user's function depends on beyond its own code: modules, opened files, random generators."""

import ast
import contextlib
import functools
import gc
import os
import random
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from transforms.user_code.digest import file_of, is_installed, is_ours

_listening = threading.local()


def is_users(file: str) -> bool:
    return bool(file) and not (is_installed(file) or is_ours(file))


def imported_files(source: str, file: str) -> dict[str, Path]:
    """Find the user's modules that some code of `file` imports, at any depth and also inside functions.

    Nothing is run. The names are the modules' paths below the folder in which Python finds them.
    """
    folders = [str(Path(file).parent), *map(os.path.abspath, sys.path)]
    roots = [Path(folder) for folder in dict.fromkeys(folders) if is_users(f"{folder}/")]
    found: dict[str, Path] = {}
    pending: list[tuple[str | bytes, Path]] = [(source, Path(file))]
    for text, importer in pending:
        for level, steps in _imports(text):
            places = importer.parents[level - 1 : level] if level else roots
            name = "/".join(steps)
            options = (root / each for root in places for each in (f"{name}/__init__.py", f"{name}.py"))
            path = next(filter(Path.is_file, options), None)
            if path and is_users(str(path)) and path not in (Path(file), *found.values()):
                root = next((root for root in roots if path.is_relative_to(root)), path.parent)
                found[str(path.relative_to(root))] = path
                pending.append((path.read_bytes(), path))
    return found


def _imports(source: str | bytes) -> Iterator[tuple[int, list[str]]]:
    """Yield each name that may be an imported module or package, with its number of leading dots."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing it is going to say so.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, start = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
            for alias in node.names:
                steps = f"{start}.{alias.name}".strip(".").split(".")
                yield from ((level, steps[: count + 1]) for count in range(len(steps)))


@contextlib.contextmanager
def files_read() -> Iterator[list[str]]:
    """Yield a list, which is filled after the block with the data files that this thread opened to read."""
    _install_hook()
    outer, opened, read = getattr(_listening, "opened", None), dict[str, bool](), list[str]()
    _listening.opened = opened
    try:
        yield read
    finally:
        _listening.opened = outer
    read += (
        path
        for path, was_written in opened.items()
        if not was_written and not path.endswith((".py", ".pyc")) and is_users(path) and os.path.isfile(path)
    )


@functools.cache
def _install_hook() -> None:
    """Python cannot remove an audit hook. Outside `files_read` this one does nothing."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := getattr(_listening, "opened", None)) is not None:
            file, _, flags = arguments
            if not isinstance(file, int):
                path = os.path.abspath(os.fsdecode(file))
                opened[path] = opened.get(path, False) or bool(flags & (os.O_WRONLY | os.O_RDWR))

    sys.addaudithook(hook)


def generators_of(start: Any) -> list[Any]:
    """Find the random generators that outlive a call: in a user's globals, closures and objects."""
    own_file = file_of(start)
    shared = np.random.random.__self__, random.random.__self__  # type: ignore[attr-defined]
    seen, pending, found = {id(start), *map(id, shared)}, [start], []
    for value in pending:
        if isinstance(value, np.random.BitGenerator | random.Random):
            found += [] if isinstance(value, random.SystemRandom) else [value]
            continue
        parts = gc.get_referents(value)
        if type(value) is dict and "__spec__" in value:  # An import hook can lead to all in the process.
            parts = [part for name, part in value.items() if name not in ("__loader__", "__spec__")]
        if isinstance(value, FunctionType | ModuleType | type):
            file = file_of(value)
            is_typed_in = not file and getattr(value, "__module__", None) not in sys.stdlib_module_names
            if not (
                is_users(file)
                or (file and file == own_file)
                or (is_typed_in and not isinstance(value, ModuleType))
            ):
                parts = [getattr(value, "__closure__", None)] if isinstance(value, FunctionType) else []
        for part in parts:
            is_container = isinstance(part, dict | tuple) or gc.is_tracked(part)
            if is_container and id(part) not in seen and part is not sys.modules:
                seen.add(id(part))
                pending.append(part)
    return found


@contextlib.contextmanager
def reseeded(generator: "np.random.BitGenerator | random.Random", number: int) -> Iterator[None]:
    """Within the block, give a generator a stream that depends only on its present state and `number`."""
    if isinstance(generator, random.Random):
        state = generator.getstate()
        generator.seed(generator.getrandbits(128) ^ number)
        try:
            yield
        finally:
            generator.setstate(state)
        return
    before = generator.state
    generator.state = type(generator)([*generator.random_raw(4).tolist(), number]).state
    try:
        yield
    finally:
        generator.state = before
