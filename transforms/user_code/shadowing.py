"""Gives users' code its own `transforms.py`, although that name belongs to this package."""

import builtins
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

NAME = "transforms"
_ROOT = Path(__file__).parents[2]
OUR_PACKAGES = ("beam_jobs", NAME, "shardwright")
OUR_FOLDERS = tuple(f"{_ROOT / name}/" for name in OUR_PACKAGES)

_aliases: dict[str, str] = {}  # The name under which each folder's own module is imported.


@contextmanager
def users_imports() -> Iterator[None]:
    """Redirect users' imports of `transforms` while their code runs, and then restore `__import__`."""
    before = builtins.__import__
    if _aliases:
        _redirect_imports()
    try:
        yield
    finally:
        if _is_redirected():
            builtins.__import__ = before


def prefer_users_module(folder: str, imported: ModuleType | None = None) -> None:
    """If `folder` has a `transforms` of its own, make that the one which the code there imports."""
    spec = machinery.PathFinder.find_spec(NAME, [folder])
    if not spec or not spec.origin or Path(folder).resolve() == _ROOT.resolve():
        return
    _redirect_imports()
    alias = _aliases.setdefault(folder, f"{NAME}_{xxhash.xxh3_64_hexdigest(bytes(Path(folder)))}")
    if imported:
        imported.__name__ = alias
        sys.modules[alias] = imported


def _is_redirected() -> bool:
    return getattr(builtins.__import__, "func", None) is _import


def _redirect_imports() -> None:
    if not _is_redirected():
        builtins.__import__ = partial(_import, builtins.__import__)


def _import(
    plain_import: Callable[..., ModuleType],
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    if not level and name.partition(".")[0] == NAME and (folder := _folder_of(globals or {})):
        _load(folder)
        name = _aliases[folder] + name.removeprefix(NAME)
    return plain_import(name, globals, locals, fromlist, level)


def _folder_of(importer: Mapping[str, Any]) -> str | None:
    """Find the folder whose `transforms` a module means. Installed code below that folder means ours."""
    file = str(importer.get("__file__"))
    if file.startswith(OUR_FOLDERS) or "/site-packages/" in file:
        return None
    return max((folder for folder in _aliases if file.startswith(f"{folder}/")), key=len, default=None)


def _load(folder: str) -> None:
    alias = _aliases[folder]
    if alias in sys.modules:
        return
    found = machinery.PathFinder.find_spec(NAME, [folder])
    spec = found and util.spec_from_file_location(alias, found.origin)
    if not spec or not spec.loader:
        raise ModuleNotFoundError(f"{folder} no longer has a module '{NAME}'", name=NAME)
    sys.modules[alias] = module = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[alias]
        raise
