"""Turns a recipe into a manifest's record of it: only what decides the records, with no defaults."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from beam_jobs.job.request import Request
from shardwright.format.manifest import Commit, Part, option_digest
from shardwright.format.snapshot import Snapshot
from transforms.core.files import InputFile
from transforms.recipe.model import Recipe
from transforms.recipe.output import DEFAULT_SHARD_SIZE
from transforms.user_code.functions import FILE_MARK, as_user_function

_UNSET = "not set"
_FILE = f".reads.{FILE_MARK}"
_CODE_KEY = re.compile(r"source\.(loader|handlers\..*)\.code", re.DOTALL)
# These answer a stop or guide a reader, and change no record.
_NO_CHANGE = ("ignore_meaning", "ignore_nodata", "inputs", "source.unwritten")
_OPTION = "source.loader_options."


def record_of(recipe: Recipe) -> dict[str, Any]:
    left_out = {
        "source": {"path", "copies", "leave_out", "allow", "trusted", "loader", "loader_options", "handlers"}
    }
    record = recipe.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=left_out)
    source, output = record.setdefault("source", {}), record.setdefault("output", {})
    source |= recipe.recorded_patterns
    if recipe.source.loader:
        source["loader"] = _function_record(recipe.source.loader)
    if recipe.source.loader_options:
        source["loader_options"] = {name: option_digest(value) for name, value in _options(recipe).items()}
    if recipe.source.handlers:
        source["handlers"] = {
            name: _function_record(handler) for name, handler in recipe.source.handlers.items()
        }
    if recipe.explode == "rows" and recipe.names_explode and not recipe.source.loader:
        record["explode"] = "rows"  # Not the default for every format.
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


def changes_in(request: Request, dataset: Snapshot, found: Mapping[str, InputFile]) -> list[str]:
    """List what a run's recipe changes in a dataset's, going by meaning and not by spelling."""
    before, record = dataset.head.recipe, request.record
    if added := request.added_features:
        record = record | {"features": {n: spec for n, spec in record["features"].items() if n not in added}}
    if record != before:
        from beam_jobs.job.plan.confirmations import without_confirmations

        record = without_confirmations(before, record, dataset, found)
    for name, value in _options(request.recipe).items():
        # Earlier releases digested a secret list or mapping as one text.
        recorded = before.get("source", {}).get("loader_options", {}).get(name)
        if (
            isinstance(value, dict | list)
            and recorded == f"sha256:{hashlib.sha256(repr(value).encode()).hexdigest()}"
        ):
            record["source"]["loader_options"][name] = recorded
    return differences(dataset.head, record, request.options.part)


def differences(commit: Commit, record: Mapping[str, Any], part: Part | None) -> list[str]:
    """List each recipe key that a run spells otherwise than a commit, with both values."""
    before = dict(_flatten(commit.recipe | ({"--n-tasks": commit.part.of} if commit.part else {})))
    now = dict(_flatten({**record, **({"--n-tasks": part.of} if part else {})}))
    _keep_shared_digests(before, now)
    return [
        f"{key}: its value has changed"
        if key.startswith(_OPTION) and key in before and key in now
        else f"{key}: {before.get(key, _UNSET)} before, {now.get(key, _UNSET)} now"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and key not in _NO_CHANGE
    ]


def unrecorded_files(commit: Commit, record: Mapping[str, Any]) -> list[str]:
    """Name the modules and files that a user's code depends on, and of which the commit has no digest."""
    before = dict(_flatten(commit.recipe))
    return [key.partition(_FILE)[2] for key, _ in _flatten(record) if _FILE in key and key not in before]


def _keep_shared_digests(before: dict[str, str], now: dict[str, str]) -> None:
    """Judge each function by `reads` where both records have it, and else by `code`, which sees less."""
    for code in [key for key in now if _CODE_KEY.fullmatch(key)]:
        reads = f"{code.removesuffix('code')}reads."
        both_have = all(any(key.startswith(reads) for key in record) for record in (before, now))
        for record in (before, now):
            for key in [code] if both_have else [key for key in record if key.startswith(reads)]:
                record.pop(key, None)
    for key in [key for key in before.keys() ^ now.keys() if _FILE in key]:
        del (before if key in before else now)[key]


def _options(recipe: Recipe) -> dict[str, Any]:
    """Return the loader's options as JSON values, with NaN and Infinity as text."""
    return dict(json.loads(json.dumps(recipe.source.loader_options, default=_plain), parse_constant=str))


def _plain(value: Any) -> Any:
    """Make a value fit for JSON. A set's `repr` differs between processes, and an array's omits values."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else repr(value)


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
