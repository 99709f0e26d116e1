"""Adds fields to a source: those of its partners, the values in its path, and those derived from its own."""

import contextlib
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis
from transforms.sources.api import (
    ArraySource,
    Constant,
    ContiguousArray,
    ContiguousFields,
    CopyToCache,
    Field,
    Slices,
    changed,
)
from transforms.sources.common.memory import as_one_sample

_Item = TypeVar("_Item")
_NONE_DERIVED: Mapping[str, "DerivedField"] = {}
_NO_ARRAYS: Mapping[str, ContiguousArray | None] = {}
_NO_CONSTANTS: Mapping[str, Constant] = {}


class DerivedField(Protocol):
    """Computes a field from fields of a source. It can be pickled."""

    @property
    def field(self) -> Field: ...

    @property
    def needs(self) -> Iterable[str]:
        """List the fields that `read` reads."""

    def read(self, stored: ArraySource, slices: Slices, /) -> Column: ...


class Member(NamedTuple):
    """One of the sources that make a whole, and how its fields appear there."""

    source: ArraySource
    key: str | None = None  # In `source.files`. Without one, its fields keep their names.
    path: str | None = None  # To name in its errors, if it is not the file that they name anyway.
    as_one_row: bool = False  # Each of its arrays is a single row, so that the file makes one sample.
    variable_shape: bool = False  # Its arrays may have other lengths in other files.

    def shown(self, field: Field) -> Field:
        """Describe one of its fields as the whole has it."""
        if self.as_one_row:
            meaning = field.meaning
            meaning = replace(meaning, axes=(Axis(), *meaning.axes)) if meaning.axes else meaning
            shape, varies = (1, *field.shape), bool(field.shape)
            return changed(field, shape=shape, chunks=(), variable_shape=varies, meaning=meaning)
        return changed(field, variable_shape=True) if self.variable_shape and field.shape else field

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        source = self.source
        with naming(self.path):
            if not self.as_one_row:
                return source.read(dtypes, slices)
            return {name: as_one_sample(source, name, source.fields[name], dtypes[name]) for name in dtypes}


def with_fields(*members: Member, derived: Mapping[str, DerivedField] = _NONE_DERIVED) -> ArraySource:
    """Return a source with the fields of all members, and those derived from the first. It closes them.

    Of two fields with one name, the later counts.

    Example:
        with_fields(Member(images, "image"), Member(masks, "mask", mask_path))
    """
    fields: dict[str, Field] = {}
    owners: dict[str, tuple[int, str]] = {}
    whole = _Combined(members, fields, owners, derived)
    for number, member in enumerate(members):
        source, key = member.source, member.key
        for own, name in names_in_whole(key, source.fields).items():
            owners[name], fields[name] = (number, own), member.shown(source.fields[own])
        if source.guesses:
            whole.guesses = {**whole.guesses, **{_guess_key(n, key): v for n, v in source.guesses.items()}}
        if source.counters:
            whole.counters = counters = Counter(whole.counters)
            counters.update(source.counters)
        if source.notices:
            whole.notices = [*whole.notices, *source.notices]
    for name, how in derived.items():
        fields[name] = how.field
        owners.pop(name, None)
    return whole


class _Combined(ArraySource):
    """Reads each field from its member, or derives it. `owners` has the member's number and own name."""

    def __init__(
        self,
        members: Sequence[Member],
        fields: Mapping[str, Field],
        owners: Mapping[str, tuple[int, str]],
        derived: Mapping[str, DerivedField],
    ) -> None:
        self._members, self._owners, self._derived = members, owners, derived
        self.fields, self.digest = fields, members[0].source.digest
        self._sorted: dict[tuple[str, ...], list[tuple[Member, dict[str, str]]]] = {}

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        first, derived = self._members[0].source, self._derived
        columns = {name: derived[name].read(first, slices) for name in dtypes if name in derived}
        for member, names in self._by_member(dtypes):
            found = member.read({own: dtypes[name] for own, name in names.items()}, slices) if names else {}
            columns.update({name: found[own] for own, name in names.items()})
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        members = [(member.source.opener(), *member[1:]) for member in self._members]
        if not all(opener for opener, *_ in members):
            return None
        return functools.partial(_reopened, members, self.fields, self._owners, dict(self._derived))

    def with_cache(self, names: list[str], copy: CopyToCache) -> ArraySource:
        members: list[Member] = []
        owners: dict[str, tuple[int, str]] = {}
        for number, (member, needed) in enumerate(self._needed(names)):
            if needed or not number:  # The first locates rows, even if none of its fields is read.
                own = (name for name in names if name in self._owners and self._owners[name][0] == number)
                owners |= {name: (len(members), self._owners[name][1]) for name in own}
                members.append(member._replace(source=member.source.with_cache(needed, copy)))
        derived = {name: self._derived[name] for name in names if name not in owners}
        return _Combined(members, {name: self.fields[name] for name in names}, owners, derived)

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        if self._derived and not self._derived.keys().isdisjoint(names):
            return None
        path, size, arrays, constants = "", 0, _NO_ARRAYS, _NO_CONSTANTS
        for member, own in self._by_member(names):
            if not own:
                continue
            found = member.source.contiguous(list(own))
            if found is None or (found.arrays and arrays):  # They must lie in one file.
                return None
            if found.arrays:
                path, size, arrays = found.path, found.size, _renamed(found.arrays, own, member)
                if member.as_one_row and any(arrays.values()):
                    arrays = {n: each and each._replace(shape=(1, *each.shape)) for n, each in arrays.items()}
            if found.constants:
                more = _renamed(found.constants, own, member)
                constants = {**constants, **more} if constants else more
        return ContiguousFields(path, size, arrays, constants)

    def verify(self, names: list[str]) -> None:
        for member, needed in self._needed(names):
            try:
                if needed:
                    member.source.verify(needed)
            except Exception:
                with naming(member.path):
                    raise

    def linked_files(self, names: list[str]) -> list[str]:
        """List the partners first: a later run goes by their order to find them if they have moved."""
        own = (member.source.linked_files(needed) for member, needed in self._needed(names))
        return [*self.linked, *itertools.chain.from_iterable(own)]

    def warnings_about(self, names: list[str]) -> list[str]:
        warnings = list(self.warnings)
        for member, own in self._by_member(names):
            for warning in member.source.warnings_about(list(own)):
                warnings.append(f"its partner '{member.key}': {warning}" if member.path else warning)
        derived = [(name, self._derived[name].field.warning) for name in names if name in self._derived]
        return warnings + [f"'{name}': {warning}" for name, warning in derived if warning]

    def locate(self, row: int) -> str:
        if (first := self._members[0]).as_one_row:
            return "its one sample"
        return super().locate(row) if first.key else first.source.locate(row)

    def close(self) -> None:
        close_all(self._members)

    def _by_member(self, names: Iterable[str]) -> list[tuple[Member, dict[str, str]]]:
        """Give each member those of the fields that it holds: its own names, with the names in the whole."""
        if (by_member := self._sorted.get(key := tuple(names))) is None:
            by_member = [(member, {}) for member in self._members]
            for name in key:
                if owner := self._owners.get(name):
                    by_member[owner[0]][1][owner[1]] = name
            self._sorted[key] = by_member
        return by_member

    def _needed(self, names: list[str]) -> list[tuple[Member, list[str]]]:
        """Give each member its own fields that are read for these, the derived ones too."""
        needed = [(member, list(own)) for member, own in self._by_member(names)]
        for name in filter(self._derived.__contains__, names) if self._derived else ():
            needed[0][1].extend(self._derived[name].needs)
        return needed


class _OpenedLate(ArraySource):
    """A member in a worker. It is opened only if it is read, as counting may need a mask and no image."""

    def __init__(self, opener: Callable[[], ArraySource]) -> None:
        self.open_again = self._open = opener
        self._opened: ArraySource | None = None
        self._opening = threading.Lock()

    @property
    def fields(self) -> Mapping[str, Field]:  # type: ignore[override]
        return self._source().fields

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return self._source().read(dtypes, slices)

    def locate(self, row: int) -> str:
        return self._source().locate(row)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _source(self) -> ArraySource:
        with self._opening:
            self._opened = self._opened or self._open()
            return self._opened


def _reopened(members: list[tuple[Any, ...]], *arguments: Any) -> ArraySource:
    return _Combined([Member(_OpenedLate(opener), *shown) for opener, *shown in members], *arguments)


def _renamed(located: Mapping[str, _Item], names: Mapping[str, str], member: Member) -> Mapping[str, _Item]:
    return {names[own]: each for own, each in located.items() if own in names} if member.key else located


def close_all(members: Sequence[Member]) -> None:
    """Close every member, also if closing one fails."""
    if members:
        try:
            members[-1].source.close()
        finally:
            close_all(members[:-1])


def field_names(members: Iterable[Member]) -> set[str]:
    """Return the names that a whole of these members would have."""
    return {name for each in members for name in names_in_whole(each.key, each.source.fields).values()}


@contextlib.contextmanager
def naming(partner: str | None) -> Iterator[None]:
    """Put a partner's path into the errors about it, which otherwise name only the first file."""
    try:
        yield
    except Exception as error:
        is_about_content = isinstance(error, SourceError) or not (
            isinstance(error, ShardwrightError | MemoryError) or getattr(error, "errno", None)
        )
        if partner is None or not is_about_content:
            raise
        cause = error if isinstance(error, SourceError) else f"it cannot be read ({error}). Fetch it again."
        raise SourceError(f"its partner {partner}: {cause}") from error


def guesses_of(key: str, guesses: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the guesses about one of `source.files` from those about the whole."""
    ending = _guess_key("", key)
    return {name.removesuffix(ending): value for name, value in guesses.items() if name.endswith(ending)}


def _guess_key(name: str, key: str | None) -> str:
    return name if key is None else f"{name} of '{key}'"


def names_in_whole(key: str | None, fields: Mapping[str, Field]) -> dict[str, str]:
    """Name the fields of one of `source.files`: its only array by its key, and several as key/array."""
    if key is None:
        return {name: name for name in fields}
    shown = [name for name, field in fields.items() if not field.hidden]
    return {name: key if shown == [name] else f"{key}/{name}" for name in fields}
