"""The MLPF converter: pickled particle-flow events to chunks with `X`, `y` and class counts `w`."""

import argparse
import logging
import re

from beam_jobs.cli.run_flags import print_summary
from beam_jobs.compat.converters import add_converter_flags, overwrite, positive, recipe_of
from shardwright.errors import ShardwrightError, listed

_CHUNK = re.compile(r"chunk_\d+\.tfrecords")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--datapath", required=True, metavar="DIR", help="reads DIR/raw/*.pkl, writes DIR/tfr/TARGET/")
    add("--target", choices=["cand", "gen"], default="cand", help="the particles of `y` (%(default)s)")
    add("--num-files-per-tfr", type=positive, default=100, metavar="N", help="files a chunk (%(default)s)")
    add(
        "--weights-scope",
        choices=["shard", "dataset"],
        default="shard",
        help="whether `w` counts a class in the row's own chunk or in all (%(default)s)",
    )
    add_converter_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from shardwright.io import storage

    datapath = storage.absolute(arguments.datapath)
    recipe = recipe_of(
        source={
            "path": _event_files(storage.join(datapath, "raw")),
            "loader": "beam_jobs.compat.mlpf_events:load",
            "loader_options": {"target": arguments.target},
        },
        features={"X": {"shape": [None, 15]}, "y": {"shape": [None, 5]}},
        weights={
            "label": "y",
            "column": 0,
            "scheme": "count",
            "scope": arguments.weights_scope,
            "feature": "w",
        },
        output={
            "files_per_shard": arguments.num_files_per_tfr,
            "encoding": "tensor",
            "names": "chunk_{index}.tfrecords",
        },
    )
    output = storage.join(datapath, "tfr", arguments.target)
    # A file more or less moves the others into other chunks, whose counts then differ too.
    summary = overwrite(
        recipe, output, arguments, lambda name, _: _CHUNK.fullmatch(name), never_append=True, drop_gone=True
    )
    print_summary(
        summary, arguments, *([_read_back(output)] if summary.splits and not summary.dry_run else [])
    )
    return 0


def _event_files(folder: str) -> list[str]:
    from shardwright.io import storage

    names = {
        name
        for name in storage.list_names(folder)
        if name.endswith((".pkl", ".pkl.bz2")) and not name.startswith(".")
    }
    if not names:
        raise ShardwrightError(f"{folder}: there is no *.pkl or *.pkl.bz2 file. Check --datapath.")
    if twins := names & {f"{name}.bz2" for name in names}:
        logging.getLogger("shardwright").warning(
            "left out, since the uncompressed file is there too: %s", listed(sorted(twins), 5)
        )
    return [storage.join(folder, name) for name in sorted(names - twins)]


def _read_back(output: str) -> str:
    from shardwright import open_dataset

    particles = [len(event["w"]) for event in open_dataset(output).samples("train", features=["w"])]
    return f"Read back {len(particles)} events, {sum(particles)} particles from {output}."
