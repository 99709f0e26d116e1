"""Imports a user's function by its module or file, and keeps the neighbours of different files apart."""

import contextlib
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from shardwright.errors import UsageError, did_you_mean
from transforms.user_code.dependencies import is_users
from transforms.user_code.digest import definition_of, file_of, is_installed
from transforms.user_code.shadowing import OUR_PACKAGES, prefer_users_module

_searched_folders: set[str] = set()  # Those that `on_path` has added.


def find_function(reference: str) -> tuple[Callable[..., Any], ModuleType]:
    place, _, name = reference.rpartition(":")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:
        raise UsageError(
            f"cannot import {place} ({type(error).__name__}: {error}). "
            "Put it beside the recipe or install it, and check that it runs."
        ) from error
    function: Any = module
    for step in name.split("."):
        function = getattr(function, step, None)
    if not callable(function):
        raise UsageError(f"{place} has no function '{name}'.{did_you_mean(name, vars(module))}")
    return function, module


def _import_file(path: Path) -> ModuleType:
    """Run the file afresh, without hiding an installed module of the same name, such as our `transforms`."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    code = compile(path.read_bytes(), str(path), "exec")
    hidden = sys.modules.get(path.stem)
    _forget_namesakes(str(path.parent))
    sys.modules[path.stem] = module
    prefer_users_module(str(path.parent))
    try:
        with on_path(str(path.parent)):
            exec(code, vars(module))
    finally:
        del sys.modules[path.stem]
        if hidden is not None:
            sys.modules[path.stem] = hidden
    return module


@contextlib.contextmanager
def on_path(folder: str | None) -> Iterator[None]:
    """Let a loader import its neighbours within the block."""
    if folder is None or folder in sys.path:
        yield
        return
    _searched_folders.add(folder)
    sys.path.append(folder)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def _forget_namesakes(folder: str) -> None:
    """Unload the neighbours of earlier loaders that are named like the modules in this one's folder."""
    for name in (module.name for module in pkgutil.iter_modules([folder])):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if str(file.parents[1] if file.stem == "__init__" else file.parent) in _searched_folders - {folder}:
            for stale in [known for known in sys.modules if known.partition(".")[0] == name]:
                del sys.modules[stale]


def folder_of(function: Any) -> str | None:
    """Return the folder of the function's code, unless that is an installed one."""
    file = file_of(definition_of(function))
    return str(Path(file).parent) if is_users(file) else None


def modules_in(folder: str | None) -> list[ModuleType]:
    """List the user's imported modules in or below a folder."""
    return [
        module
        for name, module in list(sys.modules.items())
        if folder
        and isinstance(module, ModuleType)
        and (origin := str(vars(module).get("__file__"))).startswith(f"{folder}/")
        and origin.endswith(".py")
        and not is_installed(origin)
        and name == module.__name__
        and name.partition(".")[0] not in OUR_PACKAGES
    ]
