"""Stands in for the table and NPZ serializer: writes splits of given sizes, in shards of N records."""

import argparse
import re
import string
from collections.abc import Iterable
from typing import Any

from beam_jobs.compat.converters import overwrite, recipe_of
from beam_jobs.job.request import RunOptions
from beam_jobs.job.summary import Summary
from shardwright.errors import ShardwrightError, SourceError, UsageError
from shardwright.io import storage
from transforms.sources.api import ReadOptions
from transforms.sources.registry import detect_format, open_source

_ROW_ORDER = ("train", "eval", "test")

Sizes = dict[str, int | float]


def run(arguments: argparse.Namespace, options: RunOptions) -> tuple[Summary, list[str]]:
    path, sizes = storage.absolute(arguments.input), arguments.split_to_size
    if not any(sizes.values()):
        raise UsageError("--split-to-size asks for no sample at all.")
    try:
        is_table = detect_format(path) == "csv"
        sections = _table(path, sizes) if is_table else _arrays(path, sizes, arguments.xy_to_key)
    except SourceError as error:
        raise ShardwrightError(f"{path}: {error}") from None
    output = {
        "samples_per_shard": arguments.samples_per_record,
        "names": arguments.record_pattern,
        "compression": arguments.compression.lower(),
        "float32": is_table,
    }
    names = _names_like(arguments.record_pattern, sizes)
    recipe, folder = recipe_of(**sections, output=output), arguments.record_dir
    summary = overwrite(
        recipe, folder, options, lambda name, _: names.fullmatch(name), never_append=True, drop_gone=True
    )
    first = next((split.first_shard for split in summary.splits.values() if split.first_shard), None)
    if first is None or summary.dry_run:
        return summary, []
    size = storage.stat(storage.join(summary.output, first)).size
    return summary, [f"The first shard, {first}, has {size} bytes."]


def _table(path: str, sizes: Sizes) -> dict[str, Any]:
    order = _ROW_ORDER if sizes.keys() <= set(_ROW_ORDER) else sizes
    return {
        "source": {"copies": "keep", "path": path, "csv": {"header": True}},
        "leave_out": [0],
        "splits": {"ordered": {split: sizes[split] for split in order if sizes.get(split)}},
    }


def _arrays(path: str, sizes: Sizes, keys: dict[str, str]) -> dict[str, Any]:
    if any(isinstance(size, float) and size for size in sizes.values()):
        raise UsageError("each split of an NPZ file has its own arrays, so --split-to-size takes counts.")
    with open_source(path, None, ReadOptions()) as source:
        labels = {split: source.fields.get(keys["y"].replace("{split}", split)) for split in sizes}
    # A split of size 0 may be absent. If it is there, its rows are reported as left over.
    limit = {split: int(size) for split, size in sizes.items() if size or labels[split]}
    has_floats = any(label and label.dtype.startswith("float") for label in labels.values())
    return {
        "source": {"copies": "keep", "path": path},
        "features": {
            "X": {"from": keys["x"], "encoding": "raw"},
            "y": {"from": keys["y"], "encoding": "list", "dtype": "float32" if has_floats else None},
        },
        "splits": {"names": list(limit), "limit": limit},
    }


def _names_like(template: str, splits: Iterable[str]) -> re.Pattern[str]:
    fields = {"split": f"(?:{'|'.join(map(re.escape, splits))})", "index": r"\d+", None: ""}
    return re.compile(
        "".join(re.escape(text) + fields[name] for text, name, _, _ in string.Formatter().parse(template))
    )
