"""A user's loader or handler as a job holds it: digested, pickled for the workers, and called with seeds."""

import contextlib
import functools
import hashlib
import pickle
import random
import sys
import threading
import traceback
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from shardwright.errors import ShardwrightError, SourceError, UsageError
from transforms.recipe.model import Recipe
from transforms.user_code.dependencies import files_read, generators_of, imported_files, is_users, reseeded
from transforms.user_code.digest import (
    CODE,
    Digests,
    VariablePath,
    definition_of,
    digest,
    digests_of,
    file_of,
    is_ours,
    source_of,
)
from transforms.user_code.importing import find_function, folder_of, modules_in, on_path
from transforms.user_code.one_thread import on_main_thread, run_alone
from transforms.user_code.redaction import redacted, without_text
from transforms.user_code.shadowing import OUR_PACKAGES, prefer_users_module

MLPF_LOADER = "beam_jobs.compat.mlpf_events:load"  # Ours. Users' manifests hold this name.
_Result = TypeVar("_Result")

FILE_MARK = "file "  # In `reads`, before the name of a module or of a file that is read on import.
_PICKLED_ATTRIBUTES = ("name", "digest", "reads", "_token", "_folder", "_path", "_seeds", "_pickled")
_in_this_process: "weakref.WeakValueDictionary[str, UserFunction]" = weakref.WeakValueDictionary()
_imported: dict[str, str] = {}  # The digests of users' modules that were imported here, by file.
# What functions did to their own caches and counters, by their names: (place, digest after) -> digest before.
_own_changes: defaultdict[str, dict[tuple[VariablePath, str | None], str | None]] = defaultdict(dict)
_called_by_job: dict[int, set["UserFunction"]] = {}  # By the thread that launched it.


class UserCodeError(SourceError):
    """A user's code raised an exception, which is this one's cause."""


class UserFunction:
    """A user's loader or handler, given as a callable or as "module:function".

    The manifest records `name`, `digest` and `reads`, so that a later run notices when the code has changed.
    """

    name: str
    digest: str
    reads: dict[str, str] | None = None  # Digests by variable, which overrule `digest` where both are known.
    _at_launch: Digests | None = None
    _launcher: int | None = None
    _path: str | None = None  # Of a function that is named by its file: where its imports are found.
    _prefers_main = False

    def __init__(self, function: str | Callable[..., Any]) -> None:
        self._launcher, self._prefers_main = threading.get_ident(), on_main_thread()
        run_alone(lambda: self._import(function) if isinstance(function, str) else self._adopt(function))
        self._token = uuid.uuid4().hex
        _in_this_process[self._token] = self

    def _import(self, reference: str) -> None:
        _forget_edited_modules()
        with files_read() as read:
            self.function, module = find_function(reference)
        self.name = f"{module.__name__}:{reference.rpartition(':')[2]}"
        self._folder = folder_of(self.function)
        if (place := reference.rpartition(":")[0]).endswith(".py"):
            self._path = str(Path(place).parent)
        self._seeds = _draw_seeds()
        # Ours change with each release, and keep their results.
        has_our_name = module.__name__.partition(".")[0] in OUR_PACKAGES
        self.digest = digest("" if has_our_name else source_of(module))
        if is_ours(file := str(module.__file__)):
            return
        modules = imported_files(source_of(module), file) if is_users(file) else {}
        _imported.update({str(path): digest(source_of(path)) for path in (Path(file), *modules.values())})
        files = {FILE_MARK + name: _imported[str(path)] for name, path in modules.items()}
        for path in (Path(path) for path in read if self._folder and is_near(path, [self._folder])):
            files[FILE_MARK + str(path.relative_to(str(self._folder)))] = _file_digest(path)
        if has_our_name or files:
            self.reads = {CODE[0]: digest(source_of(module))} | files

    def _adopt(self, function: Callable[..., Any]) -> None:
        self.function, named = function, definition_of(function)
        self.name = f"{named.__module__}:{named.__qualname__}"
        self._folder = folder_of(function)
        self._seeds = _draw_seeds()
        now = self._digests()
        undone = {
            place: was for (place, left), was in _own_changes[self.name].items() if now.get(place) == left
        }
        self._at_launch = {place: value for place, value in (now | undone).items() if value is not None}
        variables = defaultdict(list)
        for place, value in sorted(self._at_launch.items()):
            variables[place[0]].append((place, value))
        self.reads = {name: digest(repr(values)) for name, values in variables.items()}
        self.digest = digest(repr(self.reads))
        if self._folder:  # What it imports only when it is called is not among its variables.
            modules = imported_files(source_of(named), file_of(named))
            self.reads |= {FILE_MARK + name: digest(source_of(path)) for name, path in modules.items()}

    def _digests(self) -> Digests:
        try:
            return digests_of(self.function)
        except RecursionError:
            raise UsageError(
                f"{self.name} reads data that is nested too deeply to be recorded. "
                "Name it as module:function, which is judged by its source alone."
            ) from None

    def _note_own_changes(self) -> None:
        """Remember how the function changed its own globals, which the next run must not take for an edit."""
        if (before := self._at_launch) is not None:
            after = self._digests()
            for place in before.keys() | after.keys():
                if before.get(place) != after.get(place):
                    _own_changes[self.name][place, after.get(place)] = before.get(place)

    def _load(self) -> None:
        """Unpickle the function, if it came from another process and this is its first use."""
        if "function" in vars(self):
            return
        try:
            if isinstance(self._pickled, str):
                raise pickle.PicklingError(self._pickled)
            if self._folder:
                prefer_users_module(self._folder)
            with on_path(self._path):
                self.function = pickle.loads(self._pickled)
        except Exception as error:
            raise ShardwrightError(
                f"{self.name} cannot be run on a worker ({error}). Install what it imports on the workers, "
                "and open files and connections inside the function."
            ) from error

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self._load()
        return self.function(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, ({name: getattr(self, name) for name in _PICKLED_ATTRIBUTES},)

    @contextlib.contextmanager
    def catch_errors(self, place: str = "", options: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Turn the function's exceptions into UserCodeError, with file and line, and `options` redacted."""
        try:
            yield
        except ShardwrightError as error:
            if (text := redacted(str(error), options or {})) == str(error):
                raise
            raise UserCodeError(text) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError):
                raise
            # By the modules' globals, since code that was pickled has lost the name of its file.
            lines = [
                (str(frame.f_globals.get("__file__") or frame.f_code.co_filename), line)
                for frame, line in traceback.walk_tb(error.__traceback__)
            ]
            own_file = file_of(definition_of(self.function))
            own = (each for each in reversed(lines) if each[0] == own_file or is_users(each[0]))
            file, line = next(own, lines[-1])
            text = redacted(str(error), options or {})
            raise UserCodeError(
                f"{place}{self.name} raised {type(error).__name__}: {text} ({file}, line {line})."
            ) from (error if text == str(error) else without_text(error))

    @functools.cached_property
    def _generators(self) -> list[Any]:
        return generators_of(self.function)

    def _refuse_late_generators(self, known_modules: set[str]) -> None:
        """Refuse a module that was first imported during a call, and whose generator was thus not seeded."""
        for module in modules_in(self._folder):
            if module.__name__ not in known_modules and set(generators_of(module)) - set(self._generators):
                del sys.modules[module.__name__]  # So that the next run says the same.
                raise UsageError(
                    f"{self.name} imports {module.__name__} while it runs, which keeps a random generator "
                    "whose numbers would depend on the workers. Import it at the top of the file."
                )

    @property
    def is_built_in(self) -> bool:
        """Return True for our own loader, which uses no random numbers and is safe to fork."""
        return self.name == MLPF_LOADER

    @property
    def is_picklable(self) -> bool:
        return isinstance(self._pickled, bytes)

    @functools.cached_property
    def _pickled(self) -> bytes | str:
        """Pickle the function, with the user's own modules by value. On failure, return the error's text."""
        modules = [module for module in modules_in(self._folder) if module.__name__ != "__main__"]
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


def run_on_file(functions: Sequence[UserFunction], key: str, work: Callable[[], _Result]) -> _Result:
    """Run `work`, which calls `functions` on one file, with random generators seeded by the file's `key`."""

    def seeded_work() -> _Result:
        for function in functions:
            function._load()
        if all(function.is_built_in for function in functions):
            return work()
        try:
            with contextlib.ExitStack() as stack:
                for folder in {function._path for function in functions}:
                    stack.enter_context(on_path(folder))
                stack.enter_context(_seeded(functions[0]._seeds, key))
                for generator in {each for function in functions for each in function._generators}:
                    stack.enter_context(reseeded(generator, int(digest(key), 16)))
                known_modules = sys.modules.copy()
                result = work()
            for function in functions if len(sys.modules) > len(known_modules) else ():
                function._refuse_late_generators(set(known_modules))
            return result
        finally:
            for function in functions:
                if (called := _called_by_job.get(function._launcher or 0)) is None:
                    function._note_own_changes()
                else:
                    called.add(function)

    return run_alone(seeded_work, prefers_main=functions[0]._prefers_main)


@contextlib.contextmanager
def one_job() -> Iterator[None]:
    """Look for functions' changes to their own globals once after the block, and not after each file."""
    launcher = threading.get_ident()
    called = _called_by_job.setdefault(launcher, set())
    try:
        yield
    finally:
        _called_by_job.pop(launcher, None)
        for function in list(called):
            run_alone(function._note_own_changes)


def is_near(path: str, folders: Sequence[str]) -> bool:
    """Return True if a file lies below one of the folders, and not in a hidden one such as a cache."""
    inside = (path[len(folder) :] for folder in folders if path.startswith(f"{folder}/"))
    return any("/." not in rest for rest in inside)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _forget_edited_modules() -> None:
    """Have users' modules imported anew if one was edited, or the old code would run under the new digest."""
    if any(digest(source_of(Path(file))) != was for file, was in _imported.items()):
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if file in _imported and is_users(str(file)) and name != "__main__":
                del sys.modules[name]
        _imported.clear()


def _draw_seeds() -> tuple[int, int]:
    """Draw from the launcher's generators, so that seeding those makes the whole job repeatable."""
    return int(np.random.randint(1 << 31)), random.getrandbits(64)


@contextlib.contextmanager
def _seeded(seeds: tuple[int, int], key: str) -> Iterator[None]:
    """Give a file its own random numbers, whichever worker reads it and whatever that read before."""
    states = np.random.get_state(legacy=False), random.getstate()
    number = int(digest(key), 16)
    np.random.seed([seeds[0], *divmod(number, 1 << 32)])
    random.seed(seeds[1] ^ number)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def _unpickled(state: dict[str, Any]) -> UserFunction:
    if known := _in_this_process.get(state["_token"]):
        return known
    function = UserFunction.__new__(UserFunction)
    vars(function).update(state)
    return function
