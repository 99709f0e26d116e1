"""Stands in for the classes and functions that a pickle names but may not use."""

from typing import Any, ClassVar, Self


class Placeholder:
    """Records how a pickle would have built an object, and does nothing.

    It has no `__dict__`: a pickle could give one attributes that NumPy acts on, such as a raw address.
    """

    __slots__ = ("arguments", "state")
    origin: ClassVar[str]  # The module and name.
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, /, *arguments: Any, **_: Any) -> Self:
        self = object.__new__(cls)
        self.arguments, self.state = arguments, None
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, /, *arguments: Any, **_: Any) -> Self:
        return type(self)(*arguments)

    def __repr__(self) -> str:
        return f"<{self.origin}, not loaded>"

    def _ignore(self, *_: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


def placeholder_class(origin: str) -> type[Placeholder]:
    return type(origin, (Placeholder,), {"__slots__": (), "origin": origin})


def origin_of(value: Any) -> tuple[str, str]:
    """Return the top-level package and the name of a placeholder or its class; empty for anything else."""
    if isinstance(value, Placeholder) or (isinstance(value, type) and issubclass(value, Placeholder)):
        return value.origin.partition(".")[0], value.origin.rpartition(".")[2]
    return "", ""


def as_text(value: Any) -> Any:
    """Decode a name that Python 2 may have written as bytes."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def attributes_of(state: Any) -> dict[str, Any]:
    return {as_text(key): value for key, value in state.items()}
