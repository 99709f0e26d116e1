"""Defines the base class of every section of a recipe."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Seed = Annotated[int, Field(ge=0, lt=2**64)]


class Section(BaseModel):
    """Unknown keys are errors. The docstring under a key is its description in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def as_list(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [item.__fspath__() if hasattr(item, "__fspath__") else item for item in values]


def at_most_one(section: Section, *keys: str) -> list[str]:
    given = [key for key in keys if getattr(section, key) is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")
    return given
