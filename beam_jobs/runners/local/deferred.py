"""Puts off loading the libraries that a package imports at its top and seldom uses."""

import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any


@contextmanager
def deferring(modules: Sequence[str], importer: str) -> Iterator[None]:
    """Within the block, an import of one of `modules`, or of a name from it, gives a stand-in.

    When one is first used after the block, the library is loaded, and replaces all its stand-ins in the
    modules of the package `importer`. A library that is loaded already is left alone.
    """
    names = [name for name in modules if name.partition(".")[0] not in sys.modules]
    sys.modules.update({name: _StandIn(name, importer) for name in names})
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


class _StandIn(ModuleType):
    """Stands for the module, class or function that has this dotted name."""

    def __init__(self, name: str, importer: str) -> None:
        super().__init__(name)
        self._library, self._importer = name.partition(".")[0], importer

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # The import system and `inspect` probe for these.
            raise AttributeError(name)
        if isinstance(sys.modules.get(self._library), _StandIn):
            return _StandIn(f"{self.__name__}.{name}", self._importer)
        return getattr(self._load(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._load()(*arguments, **options)

    def _load(self) -> Any:
        for package, module in list(sys.modules.items()):
            if package.partition(".")[0] == self._importer and module:
                for name, value in list(vars(module).items()):
                    if type(value) is _StandIn and value._library == self._library:
                        setattr(module, name, pkgutil.resolve_name(value.__name__))
        return pkgutil.resolve_name(self.__name__)
