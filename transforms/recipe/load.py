"""Loads a recipe from a YAML file or a mapping, applies overrides, and makes its paths absolute."""

import itertools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from shardwright.errors import UsageError
from shardwright.io import storage
from transforms import limits
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import literal_names, with_each_split

if TYPE_CHECKING:
    from transforms.recipe.introspect import KeyPath
    from transforms.recipe.yaml_parser import Document

_MOST_PROBLEMS = 50


def load_recipe(
    recipe: str | os.PathLike[str] | Mapping[str, Any] | Recipe | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Recipe:
    """Load and validate a recipe. Raises one UsageError that lists every fault.

    Relative paths in a recipe's file start at its folder. All others start at the working folder.

    Args:
        recipe: A YAML file, a dict with the same keys, or a Recipe. None is a recipe of defaults.
        overrides: New values by dotted key, as flags give them. None removes a key.

    Example:
        load_recipe("recipe.yaml", {"weights.label": "y", "output.shuffle": None})
    """
    name = folder = document = None
    values: Any = {"version": 1} if recipe is None else recipe
    problems = set[tuple[int, str]]()
    if isinstance(recipe, str | os.PathLike):
        path = storage.absolute(recipe)
        name, folder = os.fspath(recipe), storage.parent(path)
        document = _read(path, name)
        values = document.values
        problems = {(line, _located(name, line, text)) for line, text in document.problems}
    changes = {tuple(key.split(".")): value for key, value in (overrides or {}).items()}
    for keys, value in changes.items():
        values = _replaced(values, keys, value)
    given = [place for place, value in changes.items() if value is not None]

    def is_in_file(place: "KeyPath") -> bool:
        return name is not None and not any(place[: len(other)] == other for other in given)

    try:
        checked = Recipe.model_validate(values)
    except ValidationError as error:
        from transforms.recipe import messages

        for place, text in itertools.islice(messages.problems_in(error), _MOST_PROBLEMS + 1):
            line = document.line_of(place) if document and is_in_file(place) else None
            problems.add((line or 0, _located(name, line, text) if is_in_file(place) else text))
    if problems:
        lines = [text for _, text in sorted(problems)]
        more = ["There are more faults."] if len(lines) > _MOST_PROBLEMS else []
        raise UsageError("\n".join(lines[:_MOST_PROBLEMS] + more))
    return _with_absolute_paths(checked, lambda *place: folder if is_in_file(("source", *place)) else None)


def hashed_splits(fractions: Mapping[str, float]) -> dict[str, Any]:
    """Return overrides for these splits. A recipe's `by` and `seed` stay, or its groups would leak."""
    others = dict.fromkeys(f"splits.{key}" for key in ("column", "names", "limit", "ordered"))
    return others | {"splits.fractions": dict(fractions)}


def _read(path: str, name: str) -> "Document":
    from transforms.recipe import yaml_parser  # Late, since a job without a recipe's file needs no YAML.

    try:
        with storage.open_stream(path) as file:
            data = file.read(limits.RECIPE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: the recipe cannot be read: {error.strerror}. Check the path.") from error
    if len(data) > limits.RECIPE_BYTES:
        most = limits.RECIPE_BYTES >> 20
        raise UsageError(f"{name}: a recipe is limited to {most} MiB. Is this a data file?")
    try:
        document = yaml_parser.parse(data)
    except yaml_parser.UnreadableError as error:
        raise UsageError(_located(name, *error.args)) from None
    if not isinstance(document.values, dict):
        found = "empty" if document.values is None else "not made of `key: value` lines"
        raise UsageError(f"{name}: the recipe is {found}. Start it with `version: 1`.")
    return document


def _located(name: str | None, line: int | None, text: str) -> str:
    return f"{name}, line {line}: {text}" if line else f"{name}: {text}"


def _replaced(values: Any, place: tuple[str, ...], value: Any) -> Any:
    """Return a copy with one value replaced. The caller's mapping stays as it is."""
    if isinstance(values, BaseModel):
        fields = type(values).model_fields
        values = {fields[key].alias or key: getattr(values, key) for key in values.model_fields_set}
    key, inner = place[0], place[1:]
    if value is None and not (isinstance(values, Mapping) and key in values):
        return values
    copy = dict(values) if isinstance(values, Mapping) else {}
    if inner:
        copy[key] = _replaced(copy.get(key), inner, value)
    elif value is None:
        del copy[key]
    else:
        copy[key] = value
    return copy


def _with_absolute_paths(recipe: Recipe, folder_of: Callable[..., str | None]) -> Recipe:
    source = recipe.source
    files = {key: storage.absolute(path, folder_of("files", key)) for key, path in source.files.items()}
    paths = list(files.values()) or [storage.absolute(path, folder_of("path")) for path in source.path]
    splits = recipe.splits.names if recipe.splits else None
    spelt = (pattern for path in paths for pattern in with_each_split(path, splits).values())
    source = source.with_literal_names(frozenset().union(*map(literal_names, spelt)))
    anchored = {
        "path": paths,
        "files": files,
        "join": {
            name: join.model_copy(update={"path": storage.absolute(join.path, folder_of("join"))})
            for name, join in source.join.items()
        },
        "allow": [storage.absolute(path, folder_of("allow")) for path in source.allow],
        "loader": _absolute_reference(source.loader, folder_of("loader")),
        "handlers": {
            column: _absolute_reference(function, folder_of("handlers", column))
            for column, function in source.handlers.items()
        },
    }
    changed = {key: value for key, value in anchored.items() if value}
    return recipe.model_copy(update={"source": source.model_copy(update=changed)}) if changed else recipe


def _absolute_reference(function: Any, folder: str | None) -> Any:
    if not isinstance(function, str):
        return function
    module, _, name = function.rpartition(":")
    if module.endswith(".py"):
        return f"{storage.absolute(module, folder)}:{name}"
    if module.startswith("beam_jobs."):  # Ours, also for a command that is run in a clone.
        return function
    file = storage.absolute(module.replace(".", "/") + ".py", folder)
    return f"{file}:{name}" if storage.exists(file) else function
