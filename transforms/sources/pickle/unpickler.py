"""Unpickles with a few checked constructors, and an inert placeholder for any other name."""

import datetime
import functools
import io
import itertools
import logging
import os
import pickle
from collections.abc import Callable
from typing import Any, BinaryIO, ClassVar

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms import limits
from transforms.sources.common.streams import open_decompressed
from transforms.sources.pickle import numpy_objects
from transforms.sources.pickle.hashing import Pace
from transforms.sources.pickle.placeholders import Placeholder, as_text, origin_of, placeholder_class
from transforms.sources.pickle.screen import PADDING, Budget, Screened

_BUFFER_BYTES = 64 << 10
_MODULE_ALIASES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    **{
        f"numpy.{core}.{module}": "numpy"
        for core in ("core", "_core")
        for module in ("multiarray", "numeric")
    },
}
_DICT_CLASSES = ("collections.OrderedDict", "sklearn.utils.Bunch", "sklearn.utils._bunch.Bunch")


def load_pickle(path: str | os.PathLike[str], *, trusted: bool = False) -> Any:
    """Load a pickle, inflated if need be. Unless it is `trusted`, no code that it names is run.

    Objects of other classes than Python's and NumPy's own come back as placeholders, record arrays as plain
    arrays of records, and Python 2's `str` as bytes. Pickles in a row are joined as `joined` describes.
    """
    path = storage.absolute(path)
    with open_decompressed(path) as stream:
        value, note = joined(load_all(stream, Budget(storage.stat(path).size), trusted))
    if note:
        logging.getLogger("shardwright").warning("%s: %s", path, note)
    return value


def load_bytes(data: bytes, trusted: bool = False) -> Any:
    return load_all(io.BytesIO(data), Budget(len(data)), trusted)[0]


def load_all(stream: BinaryIO, budget: Budget, trusted: bool) -> list[Any]:
    """Load each of the pickles that follow one another in a stream: at least one."""
    file: Any = io.BufferedReader(stream if trusted else Screened(stream, budget), _BUFFER_BYTES)
    names = _Names(budget)
    values: list[Any] = []
    try:
        while not values or _skip_padding(file):
            unpickler = (
                pickle.Unpickler(file, encoding="latin1") if trusted else _Unpickler(file, names, budget)
            )
            values.append(unpickler.load())
    except MemoryError as error:
        raise SourceError("it does not fit in memory. Split it, or save the arrays as HDF5.") from error
    except Exception as error:
        if names.has_package("joblib"):
            raise SourceError(
                "it was written by joblib. Read it with a function in `source.loader`."
            ) from error
        if isinstance(error, SourceError):
            raise
        if isinstance(error, OSError) and error.errno:
            raise
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise SourceError("the pickle is cut short. Fetch it again.") from error
        fix = (
            "Fetch it again, or install what it needs."
            if trusted
            else ("Fetch it again. If it is whole and you made it yourself, set `source.trusted`.")
        )
        cause = f"{type(error).__name__}: {error}"[:200]
        raise SourceError(f"the pickle cannot be read ({cause}). {fix}") from error
    return values


def joined(values: list[Any]) -> tuple[Any, str | None]:
    """Join several pickles into one value, with a note that says how."""
    if len(values) == 1:
        return values[0], None
    start = f"the file holds {len(values)} pickles in a row"
    if all(isinstance(value, list) for value in values):
        return list(itertools.chain.from_iterable(values)), f"{start}; their lists are joined."
    return values, f"{start}, read as the items of one list."


def _skip_padding(file: io.BufferedReader) -> bool:
    """Skip padding, and tell whether anything else follows."""
    while ahead := file.peek(1)[:1]:
        if ahead not in PADDING:
            return True
        ahead = file.peek(1)
        file.read(len(ahead) - len(ahead.lstrip(PADDING)))
    return False


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, names: "_Names", budget: Budget) -> None:
        self.persistent_load = budget.pace.fill  # type: ignore[method-assign]
        # Python 2's str may hold anything, and only as bytes is it never changed.
        super().__init__(file, encoding="bytes")
        self._names = names

    def find_class(self, module: str, name: str) -> Any:
        return self._names.find(f"{_MODULE_ALIASES.get(module, module)}.{name}")


class _Sealed:
    """Wraps a function so that a pickle can call it, but cannot set its attributes."""

    __slots__ = ("__call__",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__call__ = function

    def __setstate__(self, state: Any) -> None:
        raise ValueError("it tries to change a function")


class _Dict(dict[Any, Any]):
    """Stands in for a dict of another class, with its items but not its attributes."""

    __slots__ = ()

    pace: ClassVar[Pace]

    def __init__(self, pairs: Any = ()) -> None:
        if type(pairs) is list:  # As Python 2 pickled an OrderedDict.
            self.pace.check()
            self.pace.set_items(self, [item for key, value in pairs for item in (key, value)])

    def __setstate__(self, state: Any) -> None:
        pass


class _Names:
    """Provides all that a pickle can get by name."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._array_classes: set[type] = set()
        functions: dict[str, Callable[..., Any]] = {
            "builtins.bytearray": lambda *arguments: bytearray(self._bytes(*arguments)),
            "builtins.bytes": self._bytes,
            "builtins.complex": lambda real, imaginary: complex(float(real), float(imaginary)),
            "builtins.range": lambda *bounds: range(*bounds),
            "builtins.xrange": lambda *bounds: range(*bounds),
            "builtins.slice": slice,
            "_codecs.encode": self._bytes,
            "collections.defaultdict": lambda *_: {},
            "collections.Counter": self._counter,
            "copyreg._reconstructor": self._instance,
            "datetime.date": functools.partial(self._date, datetime.date),
            "datetime.datetime": functools.partial(self._date, datetime.datetime),
            "datetime.timedelta": datetime.timedelta,
            "numpy.dtype": functools.partial(numpy_objects.PickledDtype, budget),
            "numpy._reconstruct": self._array,
            "numpy._frombuffer": numpy_objects.array_from_buffer,
            "numpy.scalar": numpy_objects.scalar,
        }
        self._found: dict[str, Any] = {name: _Sealed(function) for name, function in functions.items()}
        self._dict = type("_Dict", (_Dict,), {"__slots__": (), "pace": budget.pace})
        self._found |= dict.fromkeys(_DICT_CLASSES, self._dict)

    def find(self, origin: str) -> Any:
        if origin not in self._found:
            if len(self._found) > limits.CLASSES:
                raise ValueError(f"it names more than {limits.CLASSES:,} classes")
            self._found[origin] = placeholder_class(origin[:200])
            package, name = origin_of(self._found[origin])
            if package == "numpy" and name in numpy_objects.ARRAY_CLASSES:
                self._array_classes.add(self._found[origin])
        return self._found[origin]

    def has_package(self, package: str) -> bool:
        return any(origin.startswith(f"{package}.") for origin in self._found)

    def _bytes(self, data: Any = b"", encoding: Any = "latin1") -> bytes:
        if type(data) not in (str, bytes) or as_text(encoding) not in ("latin1", "latin-1"):
            raise ValueError("bytes are given in an unknown form")
        self._budget.spend(len(data))
        return data.encode("latin1") if isinstance(data, str) else data

    def _counter(self, counts: Any) -> Any:
        return counts if type(counts) is dict else {}

    def _instance(self, kind: Any, base: Any, state: Any) -> Any:
        if kind is self._dict and type(state) is dict:
            self._budget.spend(64 * len(state))
            return self._dict(list(state.items()))
        if not (isinstance(kind, type) and issubclass(kind, Placeholder)):
            raise ValueError("an object has no class")
        return kind(state)

    def _date(self, kind: type, state: Any, *zone: Any) -> Any:
        if zone or type(state) is not bytes:
            return self.find(f"datetime.{kind.__name__} with a time zone")(state, *zone)
        return kind(state).replace()  # Which, unlike unpickling, checks every part.

    def _array(self, kind: Any, *_: Any) -> Any:
        if type(kind) is type and kind in self._array_classes:
            return numpy_objects.empty_array()
        return self._instance(kind, None, None)
