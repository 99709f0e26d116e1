"""Copies a dataset as ArrayRecord files with TFDS's metadata, in a Beam pipeline over its shards."""

import importlib.util
import os
import re
import uuid
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from beam_jobs.runners import Runner
from shardwright.errors import DamageError, ShardwrightError, UsageError, listed
from shardwright.format import tfds
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.reader.shards import ShardReader

if TYPE_CHECKING:
    import apache_beam as beam

_STAGING = ".shardwright-export"
_OUR_FILE = re.compile(r".+\.array_record-\d+-of-\d+")


class _Copy(NamedTuple):
    split: str
    number: int  # Of the shard in its split.
    name: str  # Of the new file.


def export(snapshot: Snapshot, output: str, name: str, runner: Runner) -> None:
    """Write a file for each shard, and last the metadata. An earlier export stays whole until then.

        export(open_snapshot("out"), "/data/tfds/events/1.0.0", "events", choose_runner([], workers=None))

    Args:
        snapshot: The version to copy.
        output: An absolute local path, which every worker sees: new, empty or an earlier export.
        name: The dataset's name in TFDS.
        runner: Runs the pipeline.
    """
    _check(snapshot, output, name)
    copies = [
        _Copy(split, number, tfds.array_record_name(name, split, number, len(shards)))
        for split, shards in snapshot.shards.items()
        for number in range(len(shards))
    ]
    staging = storage.join(output, _STAGING, uuid.uuid4().hex)
    storage.write_bytes(probe := storage.join(staging, "probe"), b"", durable=False)
    try:
        build = partial(_build, reader=ShardReader(snapshot), copies=copies, staging=staging)
        seen = [probe, snapshot.folder.manifest(snapshot.head.version)]
        runner.run(build, gil_bound=False, shared_paths=seen, most_workers=len(copies))
        if missing := {copy.name for copy in copies} - set(storage.list_names(staging)):
            raise ShardwrightError(
                f"{output}: the workers did not write {listed(sorted(missing))}. Run again."
            )
        for old in [*tfds.NAMES, *filter(_OUR_FILE.fullmatch, storage.list_names(output))]:
            storage.remove(storage.join(output, old))
        for copy in copies:
            storage.move(storage.join(staging, copy.name), storage.join(output, copy.name))
        for file_name, content in tfds.array_record_files(snapshot, name, output).items():
            storage.write_bytes(storage.join(output, file_name), content)
        storage.sync_folder(output)
    finally:
        storage.remove_tree(storage.parent(staging))


def _build(pipeline: "beam.Pipeline", reader: ShardReader, copies: list[_Copy], staging: str) -> None:
    import apache_beam as beam  # Only now, since the runner decides how Beam is imported.

    _ = pipeline | beam.Create(copies, reshuffle=True) | "Copy" >> beam.Map(_copy, reader, staging)


def _copy(copy: _Copy, reader: ShardReader, staging: str) -> None:
    """Copy one shard's records, checking them on the way. The file gets its name once it is whole."""
    from array_record.python.array_record_module import ArrayRecordWriter

    path = storage.join(staging, uuid.uuid4().hex)
    try:
        # A group of one record is what random access needs.
        writer = ArrayRecordWriter(path, "group_size:1")
        if not writer.ok():
            raise RuntimeError("it cannot be created")
        try:
            for payloads in reader.blocks(reader.snapshot.shards[copy.split][copy.number]):
                for payload in payloads:
                    writer.write(payload)
        finally:
            writer.close()
    except DamageError as error:
        raise DamageError(str(error)) from None  # Beam appends to an error's first argument.
    except RuntimeError as error:
        raise ShardwrightError(f"{path}: cannot write {copy.name} ({error}). Check the disk.") from None
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    storage.move(path, storage.join(staging, copy.name))


def _check(snapshot: Snapshot, output: str, name: str) -> None:
    if importlib.util.find_spec("array_record") is None:
        raise UsageError('export needs the array-record package. Install it with: pip install ".[export]"')
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(f"--name is {name!r}. TFDS takes small letters, digits and _, after a first letter.")
    if storage.is_remote(output):
        raise UsageError(
            f"{output}: ArrayRecord writes only local files. Export to a folder, and upload that."
        )
    if reason := tfds.content_obstacle(snapshot):
        raise ShardwrightError(f"{snapshot.folder.root}: {reason}. Change that in the recipe, and rebuild.")
    if storage.exists(output) and not storage.is_folder(output):
        raise UsageError(f"{output} is a file. The output is a folder.")
    names = set(storage.list_names(output))
    metadata = [storage.read_bytes(storage.join(output, each)) for each in names.intersection(tfds.NAMES)]
    is_ours = _STAGING in names or (metadata and all(map(tfds.is_ours, metadata)))
    others = [each for each in names - {_STAGING, *tfds.NAMES} if not _OUR_FILE.fullmatch(each)]
    if others or (names and not is_ours):
        raise UsageError(
            f"{output} holds other files: {listed(sorted(others or names), 3)}. Name a new folder."
        )
