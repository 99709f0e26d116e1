"""Defines the base class of every section of a recipe."""

from pydantic import BaseModel, ConfigDict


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
