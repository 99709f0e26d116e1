"""Presents several sources as one: a file, its partners, and the values in its path."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis
from transforms.sources.api import ArraySource, ContiguousFields, Field, Slices
from transforms.sources.common.whole import as_one_sample


class Part(NamedTuple):
    """Says how one of the sources shows in the whole."""

    key: str | None = None  # In `source.files`. Without one, its fields keep their names.
    path: str | None = None  # To name in its errors, if it is not the file that they name anyway.
    as_one_row: bool = False  # Each of its arrays is a single row, so that the file makes one sample.
    variable_shape: bool = False  # Its arrays may have other lengths in other files.


class Combined(ArraySource):
    """Joins the fields of several sources. Once reopened, it opens only those that are read."""

    def __init__(
        self,
        parts: Sequence[Part],
        sources: Sequence[ArraySource | Callable[[], ArraySource]],
        owners: Mapping[str, tuple[int, str]],
    ) -> None:
        self._parts, self._sources = parts, list(sources)
        self._owners = owners  # For each field, its part's number and its name there.
        self._opening = threading.Lock()

    @classmethod
    def of(cls, parts: Sequence[Part], sources: Sequence[ArraySource], linked: Sequence[str] = ()) -> Self:
        """Join open sources, and take over closing them."""
        owners = {
            name: (number, own)
            for number, (part, source) in enumerate(zip(parts, sources, strict=True))
            for own, name in names_in_whole(part.key, source.fields).items()
        }
        whole = cls(parts, sources, owners)
        whole.guesses = {
            _guess_key(name, part.key): value
            for part, source in zip(parts, sources, strict=True)
            for name, value in source.guesses.items()
        }
        whole.counters = sum((Counter(source.counters) for source in sources[1:]), Counter())
        whole.counters.update(sources[0].counters)
        whole.notices = [notice for source in sources for notice in source.notices]
        whole.linked = linked
        return whole

    @functools.cached_property
    def fields(self) -> dict[str, Field]:  # type: ignore[override]
        fields = {}
        for name, (number, own) in self._owners.items():
            field = self._source(number).fields[own]
            if self._parts[number].as_one_row:
                field = replace(field, shape=(1, *field.shape), chunks=(), variable_shape=bool(field.shape))
                if axes := field.meaning.axes:
                    field = replace(field, meaning=replace(field.meaning, axes=(Axis(), *axes)))
            elif self._parts[number].variable_shape and field.shape:
                field = replace(field, variable_shape=True)
            fields[name] = field
        if any(field.candidate_dtypes for field in fields.values()) and self.opener() is None:
            # The whole is going to be spilled, and a spill holds each column of text in one type.
            return {name: _with_one_dtype(field) for name, field in fields.items()}
        return fields

    @property
    def digest(self) -> str | None:
        """Return the digest of what a user's code made, which is always the first part."""
        return getattr(self._source(0), "digest", None)

    def read(self, dtypes: Mapping[str, str], box: Slices) -> dict[str, Column]:
        columns = {}
        for number, names in self._by_part(list(dtypes)).items():
            with naming(self._parts[number].path):
                source = self._source(number)
                wanted = {own: dtypes[name] for own, name in names.items()}
                if self._parts[number].as_one_row:
                    found = {
                        own: as_one_sample(source, own, source.fields[own], wanted[own]) for own in wanted
                    }
                else:
                    found = source.read(wanted, box)
            columns.update({name: found[own] for own, name in names.items()})
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        openers = [source.opener() if isinstance(source, ArraySource) else source for source in self._sources]
        found = [opener for opener in openers if opener is not None]
        return functools.partial(Combined, self._parts, found, self._owners) if found == openers else None

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        if any(part.key for part in self._parts):
            return None
        used = self._by_part(names)
        file, *others = (self._source(n).contiguous(list(used.get(n, ()))) for n in range(len(self._parts)))
        # Without keys, any second part has the values of the path.
        return file and file._replace(
            constants={n: c for each in others if each for n, c in each.constants.items()}
        )

    def verify(self, names: list[str]) -> None:
        for number, own in self._by_part(names).items():
            with naming(self._parts[number].path):
                self._source(number).verify(list(own))

    def linked_files(self, names: list[str]) -> list[str]:
        """List the partners first: a later run goes by their order to find them if they have moved."""
        used = self._by_part(names)
        inner = [self._source(n).linked_files(list(used.get(n, ()))) for n in range(len(self._parts))]
        return [*self.linked, *(path for paths in inner for path in paths)]

    def warnings_about(self, names: list[str]) -> list[str]:
        used = self._by_part(names)
        return [
            f"its partner '{part.key}': {warning}" if part.path else warning
            for number, part in enumerate(self._parts)
            for warning in self._source(number).warnings_about(list(used.get(number, ())))
        ]

    def locate(self, row: int) -> str:
        if self._parts[0].as_one_row:
            return "its one sample"
        return super().locate(row) if self._parts[0].key else self._source(0).locate(row)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for source in self._sources:
                if isinstance(source, ArraySource):
                    stack.callback(source.close)

    def _source(self, number: int) -> ArraySource:
        with self._opening:
            source = self._sources[number]
            if not isinstance(source, ArraySource):
                source = self._sources[number] = source()
            return source

    def _by_part(self, names: Sequence[str]) -> dict[int, dict[str, str]]:
        """Sort fields by their parts. Each part's own names lead to the names in the whole."""
        parts: dict[int, dict[str, str]] = {}
        for name in names:
            number, own = self._owners[name]
            parts.setdefault(number, {})[own] = name
        return parts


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


def _with_one_dtype(field: Field) -> Field:
    return replace(field, dtype=(*field.candidate_dtypes, field.dtype)[0], candidate_dtypes=())
