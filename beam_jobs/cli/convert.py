"""`shardwright convert` runs the job. Most of its flags stand for keys of a recipe, and override them."""

import argparse
from typing import TYPE_CHECKING, Any

from beam_jobs.cli.flags import add_run_flags, named_numbers, print_summary, run_options
from shardwright.errors import UsageError

if TYPE_CHECKING:
    from transforms.recipe.model import Recipe

_SHARDING = ("shard_size", "samples_per_shard", "files_per_shard", "num_shards")
_OUTPUT = (*_SHARDING, "compression", "compression_level", "encoding", "float32", "shuffle", "statistics")
_KEYS = {
    "label": "weights.label",
    "weights": "weights.scheme",
    "weight_feature": "weights.feature",
    "drop_unlabelled": "weights.missing",
    "split_by": "splits.by",
    "stratify": "splits.stratify",
    "where": "where",
    "tiles": "explode.tiles",
    "edge": "explode.edge",
    "csv_encoding": "source.csv.encoding",
    "trust_pickles": "source.trusted",
    **{name: f"output.{name}" for name in _OUTPUT},
}
# Flags that mean nothing without another flag, or its key in the recipe.
_NEEDS = {
    "weights": "label",
    "weight_feature": "label",
    "drop_unlabelled": "label",
    "split_by": "split",
    "stratify": "split",
    "edge": "tiles",
}


def add_convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders, globs or URLs")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the dataset's folder")
    parser.add_argument("--recipe", metavar="FILE", help="a YAML recipe; inputs and flags override it")
    _add_recipe_flags(parser)
    running = add_run_flags(parser)
    running.add_argument("--overwrite", action="store_true", help="rebuild if the run is not an append")
    running.add_argument("--rebuild", action="store_true", help="convert everything again, changed or not")
    running.add_argument(
        "--drop-gone", action="store_true", help="delete the samples of sources that have gone"
    )
    running.add_argument(
        "--forget-deleted",
        action="store_true",
        help="take edited files whole, although `delete` took samples of them",
    )
    running.add_argument("--metrics", metavar="FILE", help="write the run's figures there, for Prometheus")
    running.add_argument("--task", type=int, metavar="I", help="convert share I, from 0, of the files")
    running.add_argument("--n-tasks", type=int, metavar="N", help="the number of tasks that share the files")


def run_convert(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.request import part_of
    from beam_jobs.job.run import run_conversion

    recipe, part = _recipe_from(arguments.recipe, arguments), part_of(arguments.task, arguments.n_tasks)
    options = run_options(
        arguments,
        overwrite=arguments.overwrite,
        rebuild=arguments.rebuild,
        drop_gone=arguments.drop_gone,
        forget_deleted=arguments.forget_deleted,
        part=part,
    )
    arguments.summary = run_conversion(recipe, arguments.output, options)  # For --metrics.
    print_summary(arguments.summary, arguments)
    return 0


def _add_recipe_flags(parser: argparse.ArgumentParser) -> None:
    add = (group := parser.add_argument_group("recipe")).add_argument
    add("--label", metavar="NAME", help="count and weight the classes of this feature")
    add(
        "--weights",
        choices=["balanced", "count", "inverse", "inverse_sqrt", "effective", "median_frequency"],
        help="how class counts become weights (default: balanced)",
    )
    add("--weight-feature", metavar="NAME", help="store the weight in each record under this name")
    add(
        "--drop-unlabelled", action="store_const", const="drop", help="drop and count samples without a label"
    )
    add("--split", type=named_numbers, metavar="train=0.8,test=0.2", help="the share of each split")
    add("--split-by", metavar="KEY", help="what must stay in one split: sample, file, or a column's name")
    add("--stratify", action="store_const", const=True, help="give each split its share of each class")
    add("--split-column", metavar="NAME", help="the column that names each sample's split")
    add("--where", metavar="EXPRESSION", help="keep only the samples for which this is true")
    add("--tiles", type=_lengths, metavar="128,128,128", help="cut tiles; null keeps an axis whole")
    add("--edge", choices=["error", "drop", "pad"], help="what to do where tiles do not end at the edge")
    add("--float32", action="store_const", const=True, help="store all floats as float32")
    add("--encoding", choices=["list", "raw", "tensor"], help="how each feature is stored in a record")
    add("--compression", choices=["none", "gzip", "zlib"], type=str.lower, help="compress each shard")
    add("--compression-level", type=int, metavar="1..9", help="1 is the fastest, 9 the smallest (default: 2)")
    add("--shuffle", action="store_const", const={"seed": 0}, help="shuffle each split across its shards")
    add("--statistics", action="store_const", const=True, help="record min, max, mean and deviation")
    add("--csv-encoding", metavar="NAME", help="such as cp1252, for CSV files that are not UTF-8")
    add("--trust-pickles", action="store_const", const=True, help="let pickles run any code")
    add = group.add_mutually_exclusive_group().add_argument
    add("--shard-size", metavar="SIZE", help="the most that a shard holds (default: 256MiB)")
    add("--samples-per-shard", type=int, metavar="N", help="put exactly N samples in each shard")
    add("--files-per-shard", type=int, metavar="N", help="put the samples of N source files in each shard")
    add("--num-shards", type=int, metavar="N", help="write N shards for each split")


def _recipe_from(recipe_file: str | None, arguments: argparse.Namespace) -> "Recipe":
    from transforms.recipe.load import hashed_splits, load_recipe

    overrides: dict[str, Any] = {}
    if any(getattr(arguments, name) is not None for name in _SHARDING):
        overrides |= dict.fromkeys(f"output.{name}" for name in _SHARDING)
    overrides |= {
        key: value for name, key in _KEYS.items() if (value := getattr(arguments, name)) is not None
    }
    if arguments.inputs:
        overrides["source.path"] = arguments.inputs
    if arguments.split_column and (arguments.split or arguments.split_by):
        raise UsageError("--split-column names the splits, so it excludes --split and --split-by.")
    if arguments.split_column:
        overrides["splits"] = {"column": arguments.split_column}
    if arguments.split:
        overrides |= hashed_splits(arguments.split)
    try:
        return load_recipe(recipe_file, overrides)
    except UsageError:
        _check_needs(recipe_file, overrides)
        raise


def _check_needs(recipe_file: str | None, overrides: dict[str, Any]) -> None:
    """Refuse a flag that needs another, in terms of flags and not of recipe keys."""
    from transforms.recipe.load import load_recipe

    given = {_KEYS[name]: name for name in _NEEDS if _KEYS[name] in overrides}
    try:
        recipe = load_recipe(recipe_file, {k: v for k, v in overrides.items() if k not in given})
    except UsageError:
        return
    has = {"label": recipe.weights, "split": recipe.splits and recipe.splits.fractions, "tiles": recipe.tiles}
    for name in given.values():
        if not has[_NEEDS[name]]:
            raise UsageError(f"--{name.replace('_', '-')} needs --{_NEEDS[name]}. Add it.") from None


def _lengths(text: str) -> list[int | None]:
    try:
        lengths = text.lower().replace("x", ",").split(",")
        return [None if length.strip() == "null" else int(length) for length in lengths]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form 128,128,128 or null,32,32") from None
