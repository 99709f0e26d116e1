"""Defines the base class of every section of a recipe."""

import ast
import inspect
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Seed = Annotated[int, Field(ge=0, lt=2**64)]


class Section(BaseModel):
    """Unknown keys are errors. The docstring under a key is its description in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        # Pydantic's `use_attribute_docstrings` would parse the source files at every start.
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for statements in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):  # type: ignore[attr-defined]
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    properties[cls.model_fields[name].alias or name]["description"] = inspect.cleandoc(text)
        return schema


def as_list(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [item.__fspath__() if hasattr(item, "__fspath__") else item for item in values]


def at_most_one(section: Section, *keys: str) -> list[str]:
    given = [key for key in keys if getattr(section, key) is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")
    return given
