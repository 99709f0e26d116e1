"""What is public, a line for each promise. `python -m tests.release.surface` adds new ones to the list."""

import argparse
import dataclasses
import importlib
import inspect
from importlib.metadata import distribution
from pathlib import Path

from beam_jobs.cli.main import COMMANDS, add_command
from beam_jobs.job.summary import SplitSummary
from transforms.recipe.model import Recipe

PROMISED = Path(__file__).with_name("promised.txt")
MODULES = ["shardwright", "shardwright.numpytf", "transforms", "beam_jobs.convert"]


def surface():
    lines = set()
    for name in MODULES:
        module = importlib.import_module(name)
        for member in module.__all__:
            lines |= set(python_promises(f"{name}.{member}", getattr(module, member)))
    lines |= set(python_promises("Summary.splits[...]", SplitSummary))
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        add_command(command, parser)
        lines |= set(flag_promises(f"shardwright {command}", parser))
    lines |= {f"recipe.source.format: {name!r}" for name in built_in_formats()}
    schema = Recipe.model_json_schema()
    return lines | set(recipe_promises("recipe", schema, schema["$defs"]))


def built_in_formats():
    return distribution("shardwright").entry_points.select(group="shardwright.formats").names


def python_promises(name, thing):
    yield name
    if inspect.isfunction(thing):
        parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        for place, parameter in enumerate(parameters):
            default = "required" if parameter.default is parameter.empty else f"default {parameter.default!r}"
            position = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {place}"
            yield f"{name}({parameter.name}): {position}, {default}"
    elif dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        if thing.__name__ != "Dataset":  # Only open_dataset makes one.
            yield from python_promises(name, thing.__init__)
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                yield from python_promises(f"{name}.{member}", value)


def flag_promises(name, parser):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, subparser in action.choices.items():
                yield from flag_promises(f"{name} {command}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            for flag in action.option_strings or ["(argument)"]:
                yield f"{name} {flag}"
                yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def recipe_promises(name, schema, definitions):
    yield name
    if "$ref" in schema:
        yield from recipe_promises(name, definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if schema.get("default") is not None:
        # Manifests leave defaults out, so another default would change what an old recipe means.
        yield f"{name}: default {schema['default']!r}"
    yield from (f"{name}: {value!r}" for value in schema.get("enum", ()))
    for option in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
        yield from recipe_promises(name, option, definitions)
    for key, inner in schema.get("properties", {}).items():
        yield from recipe_promises(f"{name}.{key}", inner, definitions)
    if isinstance(schema.get("additionalProperties"), dict):
        yield from recipe_promises(f"{name}.*", schema["additionalProperties"], definitions)


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())))
