"""Keeping elements small and quick to pickle. Some stages hold them all."""

import functools
import itertools
import operator
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from shardwright.format.manifest import Stamp
from shardwright.io import storage

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_PICKLED = "_pickled"
_SMALL_BYTES = 8 << 10


class Shared:
    """A base for frozen values that many elements hold. Equal ones are unpickled as one object."""

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self)
        if _PICKLED not in state:
            fields = [getattr(self, name) for name in self.__match_args__]  # type: ignore[attr-defined]
            state[_PICKLED] = pickle.dumps((type(self), fields), pickle.HIGHEST_PROTOCOL)
        return _arrive, (state[_PICKLED],)


def _arrive(pickled: bytes) -> Any:
    return (_small_ones if len(pickled) < _SMALL_BYTES else _large_ones)(pickled)


def _unpickle(pickled: bytes) -> Any:
    kind, fields = pickle.loads(pickled)
    value = kind(*fields)
    vars(value)[_PICKLED] = pickled
    return value


_small_ones, _large_ones = functools.lru_cache(1024)(_unpickle), functools.lru_cache(16)(_unpickle)


class Packed(Generic[_Result]):
    """A function that stays pickled in the stages that only pass it on."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[[], _Result] | bytes) -> None:
        self._function = function

    def __call__(self) -> _Result:
        function = self._function
        return (pickle.loads(function) if isinstance(function, bytes) else function)()

    def __reduce__(self) -> tuple[Any, ...]:
        function = self._function
        return Packed, (function if isinstance(function, bytes) else pickle.dumps(function),)


class ByColumn(list[_Item]):
    """Named tuples or dataclasses of one type. They are pickled as columns, several times as quickly."""

    def __reduce__(self) -> tuple[Any, ...]:
        kind: Any = type(self[0])
        rows = self if issubclass(kind, tuple) else map(operator.attrgetter(*kind.__match_args__), self)
        return _from_columns, (kind, [_as_column(column) for column in zip(*rows, strict=True)])


def _as_column(values: tuple[Any, ...]) -> Sequence[Any]:
    is_record = isinstance(first := values[0], Stamp) or hasattr(first, "_fields")
    return ByColumn(values) if is_record and set(map(type, values)) == {type(first)} else values


def _from_columns(kind: Any, columns: list[Sequence[Any]]) -> list[Any]:
    if issubclass(kind, tuple):  # Past the named tuple's own constructor, which is Python code.
        return list(map(tuple.__new__, itertools.repeat(kind), zip(*columns, strict=True)))
    return list(map(kind, *columns))


@dataclass(frozen=True)
class Stored(Generic[_Result]):
    """A value that waits in scratch, so that stages which hold every element need not hold it too."""

    path: str | None
    value: _Result | None = None  # A list of one, or any where there is no scratch, is pickled along.

    @staticmethod
    def of(items: list[_Item], scratch: str | None, name: str) -> "Stored[list[_Item]]":
        """Store a list of named tuples."""
        return Stored.in_scratch(ByColumn(items), scratch, name) if items[1:] else Stored(None, items)

    @staticmethod
    def in_scratch(value: _Item, scratch: str | None, name: str) -> "Stored[_Item]":
        if scratch is None:
            return Stored(None, value)
        path = storage.join(scratch, "batches", name)
        storage.write_bytes(path, pickle.dumps(value, pickle.HIGHEST_PROTOCOL), durable=False)
        return Stored(path)

    def load(self) -> _Result:
        return cast(_Result, pickle.loads(storage.read_bytes(self.path)) if self.path else self.value)
