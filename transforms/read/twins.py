"""Recognises twins: small files that differ from one that was opened only in the values of plain fields.

All that opening a twin would show is known already, and comparing its bytes is many times as quick.
"""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

from transforms.core.context import Job
from transforms.core.files import InputFile, PathValue
from transforms.read.path_values import PathValues, path_values, stored_fields
from transforms.sources.base import Constant, Source

_KEPT_VALUES = 16  # Neighbours often have the same values in their paths.
_Facts = TypeVar("_Facts")


class _Opened(NamedTuple, Generic[_Facts]):
    is_twin: Callable[[bytes], bool]
    values_of: Callable[[tuple[PathValue, ...]], PathValues]
    path_fields: Mapping[str, object]
    facts: _Facts


class Twins(Generic[_Facts]):
    """Keeps the facts about opened files, for the twins of each."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # The latest by split, suffix and size, and by the first two alone, since images differ in size.
        self._opened: dict[Hashable, _Opened[_Facts]] = {}

    def keep(self, file: InputFile, data: bytes, source: Source, facts: _Facts) -> None:
        if is_twin := source.twin_test(data):
            own = stored_fields(source.fields)
            values_of = functools.lru_cache(_KEPT_VALUES)(lambda values: path_values(values, own, self._job))
            opened = _Opened(is_twin, values_of, values_of(file.values).fields, facts)
            self._opened[_kind(file)] = self._opened[_kind(file), len(data)] = opened

    def find(self, file: InputFile, data: bytes) -> tuple[_Facts, Mapping[str, Constant]] | None:
        """Return the facts about a twin of this file, and the values in this one's own path."""
        kind = _kind(file)
        opened = self._opened.get((kind, len(data))) or self._opened.get(kind)
        if opened is None or not opened.is_twin(data):
            return None
        values = opened.values_of(file.values)
        return (opened.facts, values.constants) if values.fields == opened.path_fields else None


def _kind(file: InputFile) -> Hashable:
    return file.split, file.key.rpartition(".")[2]
