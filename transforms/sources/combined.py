"""Adds fields to a source: those of its partners, the values in its path, and those derived from its own."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis
from transforms.sources.api import ArraySource, ContiguousFields, CopyToCache, Field, Slices, changed
from transforms.sources.common.memory import as_one_sample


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

    source: ArraySource | Callable[[], ArraySource]  # In a worker, its opener until it is first read.
    key: str | None = None  # In `source.files`. Without one, its fields keep their names.
    path: str | None = None  # To name in its errors, if it is not the file that they name anyway.
    as_one_row: bool = False  # Each of its arrays is a single row, so that the file makes one sample.
    variable_shape: bool = False  # Its arrays may have other lengths in other files.


def with_fields(*members: Member, derived: Mapping[str, DerivedField] | None = None) -> ArraySource:
    """Return a source with the fields of all members, and those derived from the first. It closes them.

    Of two fields with one name, the later counts.

    Example:
        with_fields(Member(images, "image"), Member(masks, "mask", mask_path))
    """
    sources: list[ArraySource] = [member.source for member in members]  # type: ignore[misc]
    owners: dict[str, tuple[int, str] | DerivedField] = {}
    whole = _Combined(members, owners)
    for number, (member, source) in enumerate(zip(members, sources, strict=True)):
        for own, name in names_in_whole(member.key, source.fields).items():
            owners[name] = number, own
        if source.guesses:
            own_guesses = {_guess_key(name, member.key): value for name, value in source.guesses.items()}
            whole.guesses = {**whole.guesses, **own_guesses}
        if source.counters:
            whole.counters = counters = Counter(whole.counters)
            counters.update(source.counters)
        if source.notices:
            whole.notices = [*whole.notices, *source.notices]
    owners.update(derived or ())
    whole.digest = sources[0].digest
    return whole


class _Combined(ArraySource):
    """Reads each field from its owner: a derivation, or the member of that number under that name."""

    def __init__(
        self, members: Sequence[Member], owners: Mapping[str, tuple[int, str] | DerivedField]
    ) -> None:
        self._members, self._owners = members, owners
        self._sources = [member.source for member in members]
        self._opening = threading.Lock()
        self._fields: Mapping[str, Field] | None = None

    @property
    def fields(self) -> Mapping[str, Field]:
        if self._fields is None:  # A worker seldom asks, and would have to open every member.
            self._fields = {name: self._field(owner) for name, owner in self._owners.items()}
        return self._fields

    @fields.setter
    def fields(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        columns = {}
        for number, names in self._by_member(dtypes).items():
            with naming(self._members[number].path):
                source = self._source(number)
                wanted = {own: dtypes[name] for own, name in names.items()}
                if self._members[number].as_one_row:
                    found = {
                        own: as_one_sample(source, own, source.fields[own], wanted[own]) for own in names
                    }
                else:
                    found = source.read(wanted, slices)
            columns.update({name: found[own] for own, name in names.items()})
        for name in dtypes:
            if not isinstance(owner := self._owners[name], tuple):
                columns[name] = owner.read(self._source(0), slices)
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        members = []
        for member, source in zip(self._members, self._sources, strict=True):
            if (opener := source.opener() if isinstance(source, ArraySource) else source) is None:
                return None
            members.append(member._replace(source=opener))
        return functools.partial(_Combined, members, self._owners)

    def with_cache(self, names: list[str], copy: CopyToCache) -> ArraySource:
        needed = self._needed(names)
        kept = sorted({0, *needed})  # The first locates rows, even if none of its fields is read.
        members = [
            self._members[n]._replace(source=self._source(n).with_cache(needed.get(n, []), copy))
            for n in kept
        ]
        owners = {name: self._owners[name] for name in names}
        cached = _Combined(
            members, {n: (kept.index(o[0]), o[1]) if isinstance(o, tuple) else o for n, o in owners.items()}
        )
        cached.fields, cached.digest = {name: self.fields[name] for name in names}, cached._source(0).digest
        return cached

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        by_member, found, constants = self._by_member(names), _NO_FIELDS, _NO_FIELDS.constants
        if sum(map(len, by_member.values())) < len(names):
            return None
        for number, own in by_member.items():
            member, located = self._members[number], self._source(number).contiguous(list(own))
            if located is None or (located.arrays and found.arrays):  # They must lie in one file.
                return None
            if member.key:
                located = located._replace(
                    arrays={own[name]: each for name, each in located.arrays.items() if name in own},
                    constants={own[name]: each for name, each in located.constants.items() if name in own},
                )
            if member.as_one_row and any(located.arrays.values()):
                rows = {
                    n: each and each._replace(shape=(1, *each.shape)) for n, each in located.arrays.items()
                }
                located = located._replace(arrays=rows)
            found = located if located.arrays else found
            constants = {**constants, **located.constants} if constants else located.constants
        return ContiguousFields(found.path, found.size, found.arrays, constants)

    def verify(self, names: list[str]) -> None:
        for number, own in self._needed(names).items():
            try:
                self._source(number).verify(own)
            except Exception:
                with naming(self._members[number].path):
                    raise

    def linked_files(self, names: list[str]) -> list[str]:
        """List the partners first: a later run goes by their order to find them if they have moved."""
        needed, linked = self._needed(names), list(self.linked)
        for number in range(len(self._members)):
            linked += self._source(number).linked_files(needed.get(number, []))
        return linked

    def warnings_about(self, names: list[str]) -> list[str]:
        by_member, warnings = self._by_member(names), list(self.warnings)
        for number, member in enumerate(self._members):
            for warning in self._source(number).warnings_about(list(by_member.get(number, ()))):
                warnings.append(f"its partner '{member.key}': {warning}" if member.path else warning)
        for name in names:
            if not isinstance(owner := self._owners[name], tuple) and owner.field.warning:
                warnings.append(f"'{name}': {owner.field.warning}")
        return warnings

    def locate(self, row: int) -> str:
        if self._members[0].as_one_row:
            return "its one sample"
        return super().locate(row) if self._members[0].key else self._source(0).locate(row)

    def close(self) -> None:
        _close_all([source for source in self._sources if not callable(source)])

    def _field(self, owner: tuple[int, str] | DerivedField) -> Field:
        if not isinstance(owner, tuple):
            return owner.field
        member, field = self._members[owner[0]], self._source(owner[0]).fields[owner[1]]
        if member.as_one_row:
            meaning = field.meaning
            meaning = replace(meaning, axes=(Axis(), *meaning.axes)) if meaning.axes else meaning
            shape, varies = (1, *field.shape), bool(field.shape)
            return changed(field, shape=shape, chunks=(), variable_shape=varies, meaning=meaning)
        return changed(field, variable_shape=True) if member.variable_shape and field.shape else field

    def _source(self, number: int) -> ArraySource:
        if callable(source := self._sources[number]):
            with self._opening:
                if callable(source := self._sources[number]):
                    source = self._sources[number] = source()
        return source

    def _by_member(self, names: Iterable[str]) -> dict[int, dict[str, str]]:
        """Sort the fields that are not derived by member. Its own names lead to the names in the whole."""
        by_member: dict[int, dict[str, str]] = {}
        for name in names:
            if isinstance(owner := self._owners[name], tuple):
                by_member.setdefault(owner[0], {})[owner[1]] = name
        return by_member

    def _needed(self, names: list[str]) -> dict[int, list[str]]:
        """List, for each member, its own fields that are read for these."""
        needed: dict[int, list[str]] = {}
        for name in names:
            owner = self._owners[name]
            number, own = (owner[0], owner[1:]) if isinstance(owner, tuple) else (0, owner.needs)
            needed.setdefault(number, []).extend(own)
        return needed


_NO_FIELDS = ContiguousFields("", 0, {}, {})


def _close_all(sources: list[ArraySource]) -> None:
    if sources:
        try:
            sources.pop().close()
        finally:
            _close_all(sources)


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
