"""Datasets with any schema, committed by the job's own writer but without a pipeline."""

import contextlib
import uuid
from collections import Counter
from unittest import mock

import numpy as np

from beam_jobs.job.commit.publish import publish, recover
from shardwright.example.schema import Feature, Label
from shardwright.format import statistics
from shardwright.format.folder import Folder
from shardwright.format.manifest import FORMAT_VERSION, Commit, SourceFile, Stamp
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from tests.shardwright.example.samples import column_of, frame
from transforms.write.shard_writer import ShardWriter

NUMBERED = [Feature("n", "int64", (), "list"), Feature("y", "int8", (), "list")]


def numbered(start, stop):
    return [{"n": np.int64(n), "y": np.int8(n % 4 == 0)} for n in range(start, stop)]


def write_numbered(root, start=0, stop=20, **options):
    """Samples that tell their own number `n`, with a label `y` that is 1 for a quarter of them."""
    samples = numbered(start, stop)
    counts = {"train": Counter(int(sample["y"]) for sample in samples)}
    return write(root, NUMBERED, {"train": samples}, **{"label": Label("y"), "counts": counts, **options})


def write(
    root,
    features,
    splits,
    *,
    per_shard=7,
    label=None,
    counts=None,
    hidden=(),
    compression="none",
    append=False,
    measured=False,
    beside=False,
    names="{split}-{index:05d}.tfrecord",
    **fields,
):
    """Commit one version, from one source file. `hidden` features are in the records but not the schema."""
    folder = Folder.at(storage.absolute(root), beside=beside)
    earlier = Snapshot.load(folder).shards if append else {}
    part, shards = fields.get("part"), []
    for split, samples in splits.items():
        for index, start in enumerate(range(0, len(samples), per_shard), len(earlier.get(split, ()))):
            block = samples[start : start + per_shard]
            with ShardWriter(folder.staging(part and part.task), uuid.uuid4().hex, compression) as writer:
                writer.write(frame([*features, *hidden], block), 0, start + np.arange(len(block)))
                shards.append(writer.finish(names.format(split=split, index=index), split))
    measures = {
        split: {
            feature.name: statistics.measure(feature, column_of(feature, samples)) for feature in features
        }
        for split, samples in splits.items()
        if measured and samples
    }
    defaults = {
        "format": FORMAT_VERSION,
        "version": 0,
        "builds_on": [],
        "run": uuid.uuid4().hex,
        "time": "",
        "writer": "",
        "part": None,
        "recipe": {"version": 1},
        "guesses": {},
        "leeway": {},
        "features": features,
        "label": label,
        "compression": compression,
        "splits": list(splits),
        "class_counts": {split: sorted(found.items()) for split, found in (counts or {}).items()},
        "statistics": measures if measured else None,
        "counters": {},
        "shards": shards,
        "sources": [SourceFile("/raw", f"{len(folder.versions())}.h5", Stamp(1, 1))],
        "restamped": [],
        "skipped": [],
    }
    return publish(folder, Commit(**defaults | fields), lambda now: now.commits if append else ())


def write_unplaced(root, start, stop, **options):
    """A run that dies after its commit, with its shards still in staging. Returns what finishes it."""
    with (
        mock.patch("beam_jobs.job.commit.publish.place", side_effect=InterruptedError),
        contextlib.suppress(InterruptedError),
    ):
        write_numbered(root, start, stop, **options)
    return lambda: recover(Folder.at(storage.absolute(root)))


def numbers(samples):
    return [int(sample["n"]) for sample in samples]
