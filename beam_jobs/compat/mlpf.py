"""Stands in for the MLPF converter: pickled events become chunks with `X`, `y` and class counts `w`."""

import argparse
import logging
import re

from beam_jobs.compat.converters import overwrite, recipe_of
from beam_jobs.job.request import RunOptions
from beam_jobs.job.summary import Summary
from shardwright import open_dataset
from shardwright.errors import ShardwrightError, listed
from shardwright.io import storage
from transforms.user_code.functions import MLPF_LOADER

_CHUNK = re.compile(r"chunk_\d+\.tfrecords")


def run(arguments: argparse.Namespace, options: RunOptions) -> tuple[Summary, list[str]]:
    datapath = storage.absolute(arguments.datapath)
    recipe = recipe_of(
        source={
            "copies": "keep",
            "path": _event_files(storage.join(datapath, "raw")),
            "loader": MLPF_LOADER,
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
        recipe, output, options, lambda name, _: _CHUNK.fullmatch(name), never_append=True, drop_gone=True
    )
    return summary, [_read_back(output)] if summary.splits and not summary.dry_run else []


def _event_files(folder: str) -> list[str]:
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
    particles = [len(event["w"]) for event in open_dataset(output).samples("train", features=["w"])]
    return f"Read back {len(particles)} events, {sum(particles)} particles from {output}."
