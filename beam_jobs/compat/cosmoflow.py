"""The CosmoFlow converter: each tile of each universe becomes a file of one record."""

import argparse
import posixpath
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from beam_jobs.cli.recipe_flags import named_numbers
from beam_jobs.cli.run_flags import print_summary
from beam_jobs.compat.converters import add_converter_flags, overwrite, positive, recipe_of
from shardwright.errors import ShardwrightError

if TYPE_CHECKING:
    from shardwright.format.snapshot import Snapshot

_TILE = re.compile(r"(?:.*/)?(?P<start>[^/]+)_\d{3,}\.tfrecord")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input-dir", required=True, metavar="DIR", help="every *hdf5 file below it is read")
    add("-o", "--output-dir", required=True, metavar="DIR", help="will list nothing but shards")
    add("--sample-size", type=positive, default=128, metavar="N", help="a tile's length (%(default)s)")
    add("--max-files", type=positive, metavar="N", help="take only the first N files")
    add("--gzip", action="store_true", help="compress the shards; their names stay the same")
    add("--prefix-folder", action="store_true", help="start each name with that of the source's folder")
    add(
        "--split",
        type=named_numbers,
        metavar="train=0.8,validation=0.2",
        help="divide whole universes among subfolders",
    )
    add = add_converter_flags(parser).add_argument
    add("--n-workers", dest="workers", type=int, metavar="N", help="--workers, which here is 1 by default")
    add("--task", type=int, default=0, metavar="I", help="convert share I, from 0, of the files")
    add("--n-tasks", type=positive, default=1, metavar="N", help="the number of tasks that share the files")
    add("--drop-gone", action="store_true", help="rebuild without the shards of sources that have gone")


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.request import part_of
    from shardwright.io import storage
    from transforms.read.list_files import list_sources

    part = part_of(arguments.task, arguments.n_tasks)
    if arguments.workers is None and not arguments.beam_args:
        arguments.workers = 1  # Tasks often share a node, and each worker holds a row of tiles.
    start = "{folder}_{stem}" if arguments.prefix_folder else "{stem}"
    recipe = recipe_of(
        source={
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

    def is_tile_of_a_source(name: str, snapshot: "Snapshot") -> bool:
        if not converted:
            converted.update(_start_of(source.path, start) for source in snapshot.sources.values())
        return (match := _TILE.fullmatch(name)) is not None and match["start"] in converted

    summary = overwrite(
        recipe, arguments.output_dir, arguments, is_tile_of_a_source, part=part, drop_gone=arguments.drop_gone
    )
    print_summary(summary, arguments)
    return 0


def _start_of(path: str, template: str) -> str:
    from transforms.sources.formats import stem_of

    return template.format(stem=stem_of(path), folder=posixpath.basename(posixpath.dirname(path)))


def _refuse_clashes(paths: Iterable[str], template: str) -> None:
    owners: dict[str, str] = {}
    for path in paths:
        start = _start_of(path, template)
        if (other := owners.setdefault(start.casefold(), path)) != path:
            fix = "Rename one." if "{folder}" in template else "Tell them apart with --prefix-folder."
            raise ShardwrightError(f"{other} and {path} would both be written to {start}_NNN.tfrecord. {fix}")
