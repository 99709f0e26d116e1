"""Puts off two costs of importing: libraries that are seldom used, and the methods of dataclasses."""

import builtins
import dataclasses
import importlib
import pkgutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any


@contextmanager
def deferring(libraries: Collection[str], importer: str, compiled: str) -> Iterator[None]:
    """Within the block, the modules of the package `importer` get stand-ins for what they import of these.

    When one is first used after the block, or called, its library is loaded and replaces all its stand-ins.
    Any other package gets the library itself. `compiled` names the one that the package's compiled modules
    import: they bypass `__import__`, and find its stand-in in `sys.modules`.
    """
    plain_import = builtins.__import__

    def deferring_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        library = name.partition(".")[0]
        is_deferred = library in libraries or (fromlist and name in libraries)
        if not is_deferred or level or not (globals or {}).get("__name__", "").startswith(importer):
            return plain_import(name, globals, locals, fromlist, level)
        if not fromlist:
            return _StandIn(name, library, importer)
        return SimpleNamespace(**{item: _StandIn(name, f"{name}.{item}", importer) for item in fromlist})

    builtins.__import__, _StandIn.are_lazy = deferring_import, True
    stand_in: Any = _StandIn(compiled, compiled, importer)
    sys.modules.setdefault(compiled, stand_in)
    try:
        yield
    finally:
        if sys.modules[compiled] is stand_in:
            del sys.modules[compiled]
        builtins.__import__, _StandIn.are_lazy = plain_import, False


class _StandIn:
    """Stands for the module, class or function with this dotted `name`, which needs `module` imported."""

    are_lazy = False  # While modules load, they name attributes only for annotations and base classes.

    def __init__(self, module: str, name: str, importer: str) -> None:
        self._module, self._name, self._importer = module, name, importer

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `inspect` and `typing` probe for these.
            raise AttributeError(name)
        if self.are_lazy:
            return _StandIn(self._module, f"{self._name}.{name}", self._importer)
        return getattr(self._replace_all(), name)

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return ()  # Beam derives only from gRPC's abstract interceptors, and a local job has no channel.

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._replace_all()(*arguments, **options)

    def _load(self) -> Any:
        importlib.import_module(self._module)
        return pkgutil.resolve_name(self._name)

    def _replace_all(self) -> Any:
        """Put the library's own objects in place: a stand-in cannot serve in an `except` clause."""
        library = self._module.partition(".")[0]
        for package, module in list(sys.modules.items()):
            for name, value in (
                list(vars(module).items()) if module and package.startswith(self._importer) else ()
            ):
                if type(value) is _StandIn and value._module.partition(".")[0] == library:
                    setattr(module, name, value._load())
        return self._load()


def defer_dataclass_methods(packages: Collection[str]) -> None:
    """Compile `__eq__`, `__repr__` and the like of these packages' dataclasses only when they are called.

    Before 3.13, Python compiles each on its own as the class is defined, and a job calls few of them.
    """
    if not (create := getattr(dataclasses, "_create_fn", None)):
        return

    def create_later(name: str, *code: Any, **scope: Any) -> Any:
        package = (scope.get("globals") or {}).get("__name__", "").partition(".")[0]
        if name == "__init__" or package not in packages:
            return create(name, *code, **scope)
        compiled = None

        def method(*arguments: Any) -> Any:
            nonlocal compiled
            compiled = compiled or create(name, *code, **scope)
            return compiled(*arguments)

        method.__name__ = name
        return method

    dataclasses._create_fn = create_later  # type: ignore[attr-defined]
