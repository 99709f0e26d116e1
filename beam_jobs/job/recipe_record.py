"""Turns a recipe into a manifest's record of it: only what decides the records, with no defaults."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from shardwright.format.manifest import Commit, Part
from transforms.recipe.model import Recipe
from transforms.recipe.output import DEFAULT_SHARD_SIZE
from transforms.user_code.digest import CODE
from transforms.user_code.functions import as_user_function

_UNSET = "not set"
_CODE_KEY = re.compile(r"source\.(loader|handlers\..*)\.code", re.DOTALL)
_SECRET_NAME = re.compile(r"token|secret|passw|credential|auth|(api|access|private).?key", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"://[^/ ]*@|://[^ ]*\?")


def record_of(recipe: Recipe) -> dict[str, Any]:
    left_out = {
        "source": {"path", "copies", "leave_out", "allow", "trusted", "loader", "loader_options", "handlers"}
    }
    record = recipe.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=left_out)
    source, output = record.setdefault("source", {}), record.setdefault("output", {})
    if recipe.source.loader:
        source["loader"] = _function_record(recipe.source.loader)
    if recipe.source.loader_options:
        # A manifest has no NaN or Infinity, so they are kept as text.
        options = json.dumps(recipe.source.loader_options, default=_plain)
        source["loader_options"] = json.loads(options, parse_constant=str, object_hook=_without_secrets)
    if recipe.source.handlers:
        source["handlers"] = {
            name: _function_record(handler) for name, handler in recipe.source.handlers.items()
        }
    if output.get("shard_size") == DEFAULT_SHARD_SIZE:
        del output["shard_size"]
    if recipe.splits and recipe.splits.by_unit:
        record["splits"]["by"] = recipe.splits.by_unit
        if recipe.splits.by_unit == ("file" if recipe.tiles else "sample"):
            del record["splits"]["by"]
    if recipe.splits and recipe.splits.ordered:  # The one mapping whose order matters.
        record["splits"]["ordered"] = [list(item) for item in recipe.splits.ordered.items()]
    return {key: value for key, value in record.items() if value != {}}


def digest_of(record: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(record, sort_keys=True).encode())


def differences(commit: Commit, record: Mapping[str, Any], part: Part | None) -> list[str]:
    """List each recipe key in which a run differs from a commit, with both values."""
    before = dict(_flatten(commit.recipe | ({"--n-tasks": commit.part.of} if commit.part else {})))
    now = dict(_flatten({**record, **({"--n-tasks": part.of} if part else {})}))
    _keep_shared_digests(before, now)
    return [
        f"{key}: {before.get(key, _UNSET)} before, {now.get(key, _UNSET)} now"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]


def reads_unrecorded_data(commit: Commit, record: Mapping[str, Any]) -> bool:
    """Tell whether a user's function reads data that the commit, being the first release's, cannot show."""
    keys = [key for key, _ in _flatten(record)] if commit.checksum is None else []
    return any(".reads." in key and not key.endswith(f".{CODE[0]}") for key in keys)


def _keep_shared_digests(before: dict[str, str], now: dict[str, str]) -> None:
    """Judge each function by `reads` where both records have it, and else by `code`, which sees less."""
    for code in [key for key in now if _CODE_KEY.fullmatch(key)]:
        reads = f"{code.removesuffix('code')}reads."
        both_have = all(any(key.startswith(reads) for key in record) for record in (before, now))
        for record in (before, now):
            for key in [code] if both_have else [key for key in record if key.startswith(reads)]:
                record.pop(key, None)


def _plain(value: Any) -> Any:
    """Make a value fit for JSON. A set's `repr` differs between processes, and an array's omits values."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _without_secrets(options: dict[str, Any]) -> dict[str, Any]:
    """Replace each secret by its digest, which still shows when the value has changed."""
    return {
        name: f"sha256:{hashlib.sha256(repr(value).encode()).hexdigest()}"
        if _SECRET_NAME.search(name) or _SECRET_IN_URL.search(repr(value))
        else value
        for name, value in options.items()
    }


def _function_record(function: Any) -> dict[str, Any]:
    found = as_user_function(function)
    return {"name": found.name, "code": found.digest} | ({"reads": found.reads} if found.reads else {})


def _flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield dotted keys with values as text: 1, 1.0 and true are equal in Python and not in a recipe."""
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield (
                f"{prefix}{key}",
                "set" if value == {} else json.dumps(value, ensure_ascii=False, sort_keys=True),
            )
