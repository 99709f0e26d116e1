"""Rewrites pydantic's validation errors as messages with the recipe's key, the cause and the fix."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from shardwright.errors import did_you_mean, listed
from transforms.recipe import introspect
from transforms.recipe.introspect import KeyPath

_BOUNDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}


def problems_in(error: ValidationError) -> Iterator[tuple[KeyPath, str]]:
    """Yield each problem once, with its place, though pydantic reports one for each member of a union."""
    findings: dict[KeyPath, Mapping[str, Any]] = {}
    for finding in error.errors(include_url=False):
        place = _place_of(finding)
        if (
            place not in findings
            or _BOUNDS.keys() & finding.get("ctx", {})
            or finding["type"] == "value_error"
        ):
            findings[place] = finding
    parents = {place[:length] for place in findings for length in range(len(place))}
    misspelt = {place[:-1] for place, finding in findings.items() if finding["type"] == "extra_forbidden"}
    for place, kept in findings.items():
        if place in parents and kept["type"] != "value_error":
            continue
        if kept["type"] == "missing" and place[:-1] in misspelt and _is_offered(place, findings):
            continue
        yield place, _wording(place, kept)


def dotted(place: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")


def _place_of(finding: Mapping[str, Any]) -> KeyPath:
    """Return a problem's place, without the steps that only name a member of a union."""
    place: KeyPath = ()
    for position, step in enumerate(finding["loc"], 1):
        unknown_key = finding["type"] in ("extra_forbidden", "invalid_key") and position == len(
            finding["loc"]
        )
        is_member = len(introspect.kinds_at(place)) > 1 and str(step).startswith(("dict[", "literal["))
        if unknown_key or (introspect.kinds_at((*place, step)) and not is_member):
            place = (*place, step)
    return place


def _is_offered(missing: KeyPath, findings: Mapping[KeyPath, Any]) -> bool:
    """Return True if the message about a misspelt key already suggests this missing one."""
    siblings = [place[-1] for place in findings if place != missing and place[:-1] == missing[:-1] and place]
    return any(did_you_mean(str(key).lower(), [str(missing[-1])]) for key in siblings)


def _wording(place: KeyPath, finding: Mapping[str, Any]) -> str:
    kind, context, value = finding["type"], finding.get("ctx", {}), finding["input"]
    name = dotted(place) or "the recipe"
    kinds = introspect.kinds_at(place)
    if kind in ("extra_forbidden", "invalid_key"):
        return _unknown_key(place)
    if place == ("version",):
        if kind == "missing":
            return "version is missing. Start the recipe with `version: 1`."
        return f"version must be 1, not {_shown(value)}. A later version needs a later Shardwright."
    if kind == "missing":
        return f"{name} is missing. Add it, as {introspect.in_words(kinds)}."
    if kind == "value_error":
        cause = str(context["error"]).rstrip(".")
        cause += "" if cause.endswith("^") else "."  # A mark below the place in an expression.
        return f"{name}: {cause}" if place else cause
    if kind == "too_short":
        return f"{name} is empty. Give {introspect.in_words(kinds)}."
    for bound, words in _BOUNDS.items():
        if bound in context:
            return f"{name} must be {words} {context[bound]:,}, not {_shown(value)}."
    choices = [choice for choice in introspect.choices_of(kinds) if isinstance(choice, str)]
    hint = did_you_mean(value.lower()[:100], choices) if isinstance(value, str) else ""
    if isinstance(value, dict | list) and str in kinds:
        hint = " Put quotes around text that starts with a bracket or holds a colon and a space."
    return f"{name} must be {introspect.in_words(kinds)}, not {_shown(value)}.{hint}"


def _unknown_key(place: KeyPath) -> str:
    section, key = place[:-1], str(place[-1])[:100]
    known = introspect.keys_of(introspect.kinds_at(section))
    start = f"{dotted(section) or 'the recipe'} has no key {key!r}."
    homes = [dotted(home) or "the top level" for home in introspect.places_of(key)]
    nearest = did_you_mean(key.lower(), known)
    if homes:
        return f"{start}{nearest} A key of that name belongs in {' or '.join(homes)}."
    return start + (nearest or f" Its keys are {listed(known)}.")


def _shown(value: Any) -> str:
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a section"
    return "empty" if value is None else reprlib.repr(value)
