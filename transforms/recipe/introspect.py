"""Looks up the types that the recipe's pydantic model allows under a key, for parsing YAML and for errors."""

import functools
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import ByteSize

from transforms.recipe.model import Recipe
from transforms.recipe.section import Section

KeyPath = tuple[str | int, ...]  # Keys and list positions, from the top of the recipe.
Types = tuple[Any, ...]  # The types that a value may have, with unions taken apart.

TOP: Types = (Recipe,)
_WORDS: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    ByteSize: "a size such as 256MiB",
    list: "a list such as [a, b]",
    dict: "a set of `name: value` lines",
}


@functools.lru_cache(1024)
def below(kinds: Types, key: str | int) -> Types:
    """Return the types allowed under a key or list position of a value of these types. Empty if none is."""
    found: list[Any] = []
    for kind in kinds:
        origin = typing.get_origin(kind)
        if kind is Any:
            found.append(Any)
        elif is_section(kind):
            fields = kind.model_fields
            found += [field.annotation for name, field in fields.items() if key in (name, field.alias)]
        elif origin is dict or (origin is list and isinstance(key, int)):
            found.append(typing.get_args(kind)[-1])
    return tuple(kind for annotation in found for kind in _alternatives(annotation))


def kinds_at(place: KeyPath) -> Types:
    return functools.reduce(below, place, TOP)


def keys_of(kinds: Types) -> list[str]:
    sections = filter(is_section, kinds)
    return [field.alias or name for section in sections for name, field in section.model_fields.items()]


def places_of(key: str, place: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of each section that has a key of this name, to say where a misplaced key belongs."""
    keys = keys_of(kinds_at(place))
    if key in keys:
        yield place
    for inner in keys or (["NAME"] if place == ("features",) else []):
        yield from places_of(key, (*place, inner))


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def choices_of(kinds: Types) -> list[Any]:
    return [
        choice for kind in kinds if typing.get_origin(kind) is Literal for choice in typing.get_args(kind)
    ]


def in_words(kinds: Types) -> str:
    """Describe types for an error message, such as "text or a whole number"."""
    words = [repr(choice) for choice in choices_of(kinds)]
    for kind in kinds:
        if is_section(kind):
            words.append(f"a section with keys ({', '.join(keys_of((kind,)))})")
        elif typing.get_origin(kind) is list and int in below((kind,), 0):
            words.append("a list of whole numbers such as [8, 8]")
        elif word := _WORDS.get(typing.get_origin(kind) or kind):
            words.append(word)
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "text"


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(typing.get_args(annotation)[0])
    elif origin in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation
