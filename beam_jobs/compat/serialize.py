"""The table and NPZ serializer: splits of given sizes, in shards of N records."""

import argparse
import re
import string
from collections.abc import Iterable
from typing import Any

from beam_jobs.cli.recipe_flags import named_numbers
from beam_jobs.cli.run_flags import print_summary
from beam_jobs.compat.converters import add_converter_flags, overwrite, positive, recipe_of
from shardwright.errors import ShardwrightError, SourceError, UsageError

_ROW_ORDER = ("train", "eval", "test")

Sizes = dict[str, int | float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="a CSV file whose first column is an index, or an NPZ file")
    add("--record-dir", required=True, metavar="DIR", help="the folder of the shards")
    add("--samples-per-record", required=True, type=positive, metavar="N", help="records in each shard")
    add(
        "--split-to-size",
        required=True,
        type=named_numbers,
        metavar="train=15,eval=4,test=4",
        help="counts of rows; for CSV also fractions",
    )
    add(
        "--record-pattern",
        type=_pattern,
        default="{split}_{idx}.tfrecord",
        metavar="PATTERN",
        help="the names of the shards (%(default)s)",
    )
    add("--compression", choices=["NONE", "GZIP", "ZLIB"], type=str.upper, default="NONE")
    add(
        "--xy-to-key",
        type=_keys,
        default="x=x_{split},y=y_{split}",
        metavar="KEYS",
        help="for NPZ: the names of each split's arrays (%(default)s)",
    )
    add_converter_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from shardwright.io import storage
    from transforms.sources.formats import detect_format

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
    summary = overwrite(
        recipe_of(**sections, output=output),
        arguments.record_dir,
        arguments,
        lambda name, _: names.fullmatch(name),
        never_append=True,
        drop_gone=True,
    )
    first = next((split.first_shard for split in summary.splits.values() if split.first_shard), None)
    if first is None or summary.dry_run:
        print_summary(summary, arguments)
    else:
        size = storage.stat(storage.join(summary.output, first)).size
        print_summary(summary, arguments, f"The first shard, {first}, has {size} bytes.")
    return 0


def _table(path: str, sizes: Sizes) -> dict[str, Any]:
    order = _ROW_ORDER if sizes.keys() <= set(_ROW_ORDER) else sizes
    return {
        "source": {"path": path, "csv": {"header": True}},
        "leave_out": [0],
        "splits": {"ordered": {split: sizes[split] for split in order if sizes.get(split)}},
    }


def _arrays(path: str, sizes: Sizes, keys: dict[str, str]) -> dict[str, Any]:
    from transforms.sources.base import ReadOptions
    from transforms.sources.formats import open_source

    if any(isinstance(size, float) and size for size in sizes.values()):
        raise UsageError("each split of an NPZ file has its own arrays, so --split-to-size takes counts.")
    with open_source(path, None, ReadOptions()) as source:
        labels = {split: source.fields.get(keys["y"].replace("{split}", split)) for split in sizes}
    # A split of size 0 may be absent. If it is there, its rows are reported as left over.
    limit = {split: int(size) for split, size in sizes.items() if size or labels[split]}
    has_floats = any(label and label.dtype.startswith("float") for label in labels.values())
    return {
        "source": {"path": path},
        "features": {
            "X": {"from": keys["x"], "encoding": "raw"},
            "y": {"from": keys["y"], "encoding": "list", "dtype": "float32" if has_floats else None},
        },
        "splits": {"names": list(limit), "limit": limit},
    }


def _pattern(text: str) -> str:
    """The template of a recipe, which calls {idx} {index}."""
    try:
        fields = {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None
    if "idx" not in fields or not fields <= {"split", "idx"}:
        raise argparse.ArgumentTypeError(f"'{text}' must hold {{idx}}, and no other field but {{split}}")
    return re.sub(r"\{\{|(\{idx)", lambda match: "{index" if match[1] else match[0], text)


def _names_like(template: str, splits: Iterable[str]) -> re.Pattern[str]:
    fields = {"split": f"(?:{'|'.join(map(re.escape, splits))})", "index": r"\d+", None: ""}
    return re.compile(
        "".join(re.escape(text) + fields[name] for text, name, _, _ in string.Formatter().parse(template))
    )


def _keys(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",")]
    keys = {name.strip().lower(): key.strip() for name, _, key in pairs}
    if len(pairs) != 2 or keys.keys() != {"x", "y"} or not all("{split}" in key for key in keys.values()):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form x=x_{{split}},y=y_{{split}}")
    return keys
