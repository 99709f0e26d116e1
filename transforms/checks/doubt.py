"""A doubt: something in the input that has several plausible readings, and the recipe lines for each."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardwright.errors import printable
from transforms.recipe.model import Recipe

_MOST_NAMES = 50  # In a recipe line.
_SHORTENED = re.compile(r"write `features: \{([^`]+), \.\.\.\}`")
_WORD = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z_][\w/]*")


class Reading(NamedTuple):
    """One way to read the input."""

    condition: str  # The start of a sentence, such as "If each file is one sample".
    keys: Mapping[str, Any]  # What to add to the recipe. The keys of a section join those that it has.

    def __str__(self) -> str:
        lines = [f"`{key}: {flow_yaml(value)}`" for key, value in self.keys.items()]
        return printable(f"{self.condition}, write {' and '.join(lines)}.")


class Doubt(NamedTuple):
    finding: str
    readings: Sequence[Reading] = ()  # The likeliest first.

    def __str__(self) -> str:
        return " ".join([self.finding, *map(str, self.readings)])


def flow_yaml(value: Any) -> str:
    """Write a value as YAML on one line. Text is quoted unless it is a plain word."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    if isinstance(value, str) and _WORD.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)


def in_section(condition: str, section: str, **keys: Any) -> Reading:
    return Reading(condition, {section: keys})


BY_ELEMENT = in_section("If each of its values is a class", "weights", one_hot=False)


def leaving_out(condition: str, recipe: Recipe, patterns: Iterable[str]) -> Reading:
    return in_section(condition, "source", leave_out=[*recipe.source.leave_out, *patterns])


def ignoring_meaning(condition: str, recipe: Recipe, name: str) -> Reading:
    return Reading(condition, {"ignore_meaning": list(dict.fromkeys([*recipe.ignore_meaning, name]))})


def with_features(
    condition: str, recipe: Recipe, taken: Sequence[str], changes: Mapping[str, Any]
) -> Reading:
    """Give a reading whose `features` are the recipe's, or else those `taken`, with some keys changed."""
    specs: dict[str, Any] = {name: {} for name in taken}
    if recipe.features:
        specs = {
            n: spec.model_dump(by_alias=True, exclude_defaults=True) for n, spec in recipe.features.items()
        }
    for name, keys in changes.items():
        kept = {} if "expr" in keys else specs.get(name, {})
        specs[name] = kept | keys
    if len(specs) > _MOST_NAMES:
        specs = {name: specs[name] for name in changes or list(specs)[:3]}
        condition += ", then beside your other features"
    # `features` and `leave_out` exclude each other.
    cleared: dict[str, Any] = {"leave_out": []} if recipe.leave_out else {}
    return Reading(condition, {"features": specs if any(specs.values()) else list(specs)} | cleared)


def as_operand(recipe: Recipe, feature: str) -> str:
    """Write what a feature is read from, or computed as, for use inside an expression."""
    if expression := recipe.derived.get(feature):
        return f"({expression.text})"
    spec = (recipe.features or {}).get(feature)
    name = (spec and spec.source) or feature
    return name if name.isidentifier() else f"`{name}`"


def completed(messages: Sequence[str], recipe: Recipe, taken: Sequence[str]) -> str:
    """Return the first message, with the dots in each `features: {x: {...}, ...}` spelt out.

    The others are about further arrays of the file, which get their own keys for the same reading.
    """
    import yaml  # Few jobs need it.

    lines = itertools.zip_longest(*map(_SHORTENED.findall, messages))

    def whole(line: re.Match[str]) -> str:
        try:
            changes = yaml.safe_load(f"{{{', '.join(filter(None, next(lines)))}}}")
        except yaml.YAMLError:  # An array's name would need quotes.
            return line[0]
        reading = with_features("", recipe, taken, changes)
        is_whole = changes.keys() <= set(taken) and not reading.condition
        return str(reading).removeprefix(", ").removesuffix(".") if is_whole else line[0]

    return _SHORTENED.sub(whole, messages[0])
