"""Stands in for the CosmoFlow converter: each tile of each universe becomes a file of one record."""

import argparse
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace

from beam_jobs.compat.converters import overwrite, recipe_of
from beam_jobs.job.request import RunOptions, part_of
from beam_jobs.job.summary import Summary
from shardwright.errors import ShardwrightError
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.read.list_files import list_sources
from transforms.sources.registry import stem_of

_TILE = re.compile(r"(?:.*/)?(?P<start>[^/]+)_\d{3,}\.tfrecord")


def run(arguments: argparse.Namespace, options: RunOptions) -> tuple[Summary, list[str]]:
    part = part_of(arguments.task, arguments.n_tasks)
    if options.workers is None and not options.beam_args:
        options = replace(options, workers=1)  # Tasks often share a node, and a worker holds a row of tiles.
    start = "{folder}_{stem}" if arguments.prefix_folder else "{stem}"
    recipe = recipe_of(
        source={
            "copies": "keep",
            "path": storage.join(storage.absolute(arguments.input_dir), "**/*hdf5"),
            "max_files": arguments.max_files,
            "format": "hdf5",
        },
        features={
            "x": {"from": "full", "encoding": "raw"},
            "y": {"from": "unitPar", "per": "file", "dtype": "float32", "encoding": "list"},
        },
        explode={"tiles": [arguments.sample_size] * 3},
        splits=arguments.split and {"fractions": arguments.split, "by": "file"},
        output={
            "samples_per_shard": 1,
            "names": ("{split}/" if arguments.split else "") + start + "_{index:03d}.tfrecord",
            "compression": "gzip" if arguments.gzip else "none",
            "bookkeeping": "beside",
        },
    )
    # Each task checks all files, since two that clash may fall to different tasks.
    _refuse_clashes((file.path for file in list_sources(recipe).files), start)

    converted: set[str] = set()

    def is_tile_of_a_source(name: str, snapshot: Snapshot) -> bool:
        if not converted:
            converted.update(_start_of(source.path, start) for source in snapshot.sources.values())
        return (match := _TILE.fullmatch(name)) is not None and match["start"] in converted

    summary = overwrite(
        recipe, arguments.output_dir, options, is_tile_of_a_source, part=part, drop_gone=arguments.drop_gone
    )
    return summary, []


def _start_of(path: str, template: str) -> str:
    return template.format(stem=stem_of(path), folder=posixpath.basename(posixpath.dirname(path)))


def _refuse_clashes(paths: Iterable[str], template: str) -> None:
    owners: dict[str, str] = {}
    for path in paths:
        start = _start_of(path, template)
        if (other := owners.setdefault(start.casefold(), path)) != path:
            fix = "Rename one." if "{folder}" in template else "Tell them apart with --prefix-folder."
            raise ShardwrightError(f"{other} and {path} would both be written to {start}_NNN.tfrecord. {fix}")
