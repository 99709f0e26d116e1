"""Finds a user's loader or handler by name, records its code, and carries it to the workers by value."""

import ast
import contextlib
import functools
import importlib
import inspect
import pickle
import pkgutil
import sys
import sysconfig
import textwrap
import traceback
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import xxhash

from shardwright.errors import ShardwrightError, SourceError, UsageError, did_you_mean
from transforms.recipe.model import Recipe

_OWN_PACKAGES = ("beam_jobs", "transforms", "shardwright")
_in_this_process: "weakref.WeakValueDictionary[str, UserFunction]" = weakref.WeakValueDictionary()
_offered_folders: set[str] = set()


class UserFunction:
    """Wraps a user's function. A manifest records its `name` and `digest`, but never causes an import."""

    def __init__(self, function: str | Callable[..., Any]) -> None:
        if isinstance(function, str):
            self.function, module = _find(function)
            self.name = f"{module.__name__}:{function.rpartition(':')[2]}"
            # Ours change with each release, and keep their results.
            code = "" if module.__name__.partition(".")[0] in _OWN_PACKAGES else _code_of(module)
        else:
            self.function = function
            inner = function.func if isinstance(function, functools.partial) else function
            named = inner if hasattr(inner, "__qualname__") else type(inner)
            self.name = f"{named.__module__}:{named.__qualname__}"
            code = _code_of(named) + _bound_values(function)
        self.digest = xxhash.xxh3_64_hexdigest(code.encode())
        self._token = uuid.uuid4().hex
        _in_this_process[self._token] = self

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._token, self.name, self.digest, self._pickled)

    @contextlib.contextmanager
    def catch_errors(self, place: str = "") -> Iterator[None]:
        """Report what the function raises with the line that raised it, in place of a traceback."""
        try:
            yield
        except ShardwrightError:
            raise
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            frames = traceback.extract_tb(error.__traceback__)
            own_file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
            frame = next((frame for frame in reversed(frames) if frame.filename == own_file), frames[-1])
            raise SourceError(
                f"{place}{self.name} raised {type(error).__name__}: {error} "
                f"({frame.filename}, line {frame.lineno})."
            ) from error

    @property
    def can_travel(self) -> bool:
        return isinstance(self._pickled, bytes)

    @functools.cached_property
    def _pickled(self) -> bytes | str:
        """Return the function with the code that workers cannot import, or why that failed."""
        modules = [module for module in _modules_beside(self.function) if module.__name__ != "__main__"]
        added = [m for m in modules if m.__name__ not in cloudpickle.list_registry_pickle_by_value()]
        try:
            for module in added:
                cloudpickle.register_pickle_by_value(module)
            return bytes(cloudpickle.dumps(self.function))
        except Exception as error:  # No fault unless it has to leave this process.
            return str(error)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


def as_user_function(function: str | Callable[..., Any]) -> UserFunction:
    return function if isinstance(function, UserFunction) else UserFunction(function)


def with_user_functions(recipe: Recipe) -> Recipe:
    """Import the recipe's loader and handlers. This is done once, where the job is launched."""
    source = recipe.source
    functions = {
        "loader": source.loader and as_user_function(source.loader),
        "handlers": {name: as_user_function(handler) for name, handler in source.handlers.items()},
    }
    return recipe.model_copy(update={"source": source.model_copy(update=functions)})


def _arrive(token: str, name: str, digest: str, pickled: bytes | str) -> UserFunction:
    if known := _in_this_process.get(token):
        return known

    def load() -> Any:
        try:
            if isinstance(pickled, str):
                raise pickle.PicklingError(pickled)
            return pickle.loads(pickled)
        except Exception as error:
            raise ShardwrightError(
                f"{name} cannot be run on a worker ({error}). Install what it imports on the workers, "
                "and open files and connections inside the function."
            ) from error

    arrived = UserFunction.__new__(UserFunction)
    loaded = functools.cache(load)
    arrived.function = lambda *arguments, **options: loaded()(*arguments, **options)
    vars(arrived).update(name=name, digest=digest, _token=token, _pickled=pickled)
    return arrived


def _find(reference: str) -> tuple[Callable[..., Any], ModuleType]:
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
    sys.modules[path.stem] = module
    _offer_neighbours(str(path.parent))
    try:
        exec(code, vars(module))
    finally:
        del sys.modules[path.stem]
        if hidden is not None:
            sys.modules[path.stem] = hidden
    return module


def _offer_neighbours(folder: str) -> None:
    """Let a file import its own neighbours, now or when it is called, and not those of an earlier recipe."""
    if folder in sys.path and folder not in _offered_folders:
        return
    _offered_folders.add(folder)
    earlier = [entry for entry in sys.path if entry in _offered_folders and entry != folder]
    sys.path[:] = [*(entry for entry in sys.path if entry not in _offered_folders), folder, *earlier]
    for name in (module.name for module in pkgutil.iter_modules([folder])):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if str(file.parents[1] if file.stem == "__init__" else file.parent) in earlier:
            for stale in [known for known in sys.modules if known.partition(".")[0] == name]:
                del sys.modules[stale]


def _modules_beside(function: Any) -> list[ModuleType]:
    """List the imported modules in or below the function's folder, unless that is an installed one."""
    inner = function.func if isinstance(function, functools.partial) else function
    file = getattr(inner, "__globals__", {}).get("__file__") or getattr(
        inspect.getmodule(inner), "__file__", ""
    )
    installed = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
    if not file or file.startswith(installed):
        return []
    folder = f"{Path(file).parent}/"
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and (origin := str(vars(module).get("__file__"))).startswith(folder)
        and origin.endswith(".py")
        and not origin.startswith(installed)
        and name == module.__name__
        and name.partition(".")[0] not in _OWN_PACKAGES
    ]


def _code_of(thing: Any) -> str:
    """Return source code without comments and layout, so that only a real change counts as one."""
    try:
        if isinstance(thing, ModuleType):
            return ast.unparse(ast.parse(Path(str(thing.__file__)).read_bytes()))
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(thing))))
    except (OSError, TypeError, SyntaxError, ValueError, AttributeError):
        code = getattr(thing, "__code__", None)
        return "" if code is None else repr((code.co_code, code.co_names, _plain(code.co_consts)))


def _bound_values(function: Any) -> str:
    if isinstance(function, functools.partial):
        return repr(_plain([*function.args, *function.keywords, *function.keywords.values()]))
    return repr(_plain(cell.cell_contents for cell in getattr(function, "__closure__", None) or ()))


def _plain(values: Any) -> list[Any]:
    return [value for value in values if isinstance(value, str | bytes | int | float)]
