"""Writes chosen records so that they open like their source. Nothing that exists is replaced."""

import contextlib
import json
import posixpath
from collections.abc import Callable, Iterator
from itertools import groupby

from beam_jobs.tools.inputs import tfds
from beam_jobs.tools.inputs.find import Selected
from beam_jobs.tools.inputs.names import is_record_name
from beam_jobs.tools.inputs.tfds import TfdsFolder
from beam_jobs.tools.sample.choose import Chosen
from beam_jobs.tools.sample.dataset import write_dataset
from shardwright.errors import UsageError
from shardwright.format.folder import Folder
from shardwright.format.numpytf_meta import SUFFIX, Meta, write_meta
from shardwright.io import storage
from shardwright.tfrecord.writer import write_records

Writer = Callable[[Iterator[Chosen]], None]


def writer_for(selected: Selected, output: str) -> Writer:
    """Check the output, before any record is read, and return the function that writes it."""
    _check_outside_sources(selected, output)
    if not is_record_name(output):
        if snapshot := selected.only_dataset:
            _check_free_folder(output)
            return lambda chosen: write_dataset(snapshot, chosen, output)
        if folder := selected.only_tfds_folder:
            _check_free_folder(output)
            return lambda chosen: _write_tfds(folder, chosen, output)
        if selected.datasets:
            raise UsageError(
                "a sample of a dataset together with other input has no one manifest. "
                "Give the dataset alone, or an output that ends in .tfrecord for a plain file."
            )
    for path in (output, output + SUFFIX):
        if storage.exists(path):
            raise _taken(path)
    return lambda chosen: _write_file(selected, chosen, output)


def _check_outside_sources(selected: Selected, output: str) -> None:
    roots = {file.owner.snapshot.folder.root for file in selected.files if file.owner}
    if any(storage.is_within(storage.parent(output), root) for root in roots):
        raise UsageError(f"{output}: this is inside the dataset. Give an output elsewhere.")


def _check_free_folder(output: str) -> None:
    is_file = storage.exists(output) and not storage.is_folder(output)
    if is_file or storage.list_names(output) or Folder.find(output):
        raise _taken(output)


def _taken(path: str) -> UsageError:
    return UsageError(
        f"{path}: this exists, and a sample replaces nothing. Delete it, or give another output."
    )


def _write_file(selected: Selected, chosen: Iterator[Chosen], output: str) -> None:
    files = selected.files
    count = write_records(output, (c.record for c in chosen), files[0].compression() if files else "none")
    type_maps = [file.meta.type_map if file.meta else None for file in files]
    if type_maps and type_maps[0] is not None and all(other == type_maps[0] for other in type_maps):
        write_meta(output, Meta(type_maps[0], count))


def _write_tfds(folder: TfdsFolder, chosen: Iterator[Chosen], output: str) -> None:
    """Write one shard for each split, and dataset_info.json last. An error takes back what was written."""
    stated = {str(split["name"]): split for split in folder.info["splits"]}
    splits = []
    with contextlib.ExitStack() as undo:
        for name, records in groupby(chosen, lambda item: str(item.file.split)):
            # Figures about the whole split, such as its statistics, no longer hold.
            split = {key: stated[name][key] for key in ("name", "filepathTemplate") if key in stated[name]}
            path = storage.join(output, tfds.shard_name(folder.info, split | {"shardLengths": [0]}, 0))
            undo.callback(storage.remove, path)
            count = write_records(path, (item.record for item in records))
            splits.append(split | {"shardLengths": [str(count)], "numBytes": str(storage.stat(path).size)})
        for file in storage.list_files(folder.root, 1):
            name = posixpath.basename(file.path)
            if name.endswith((".json", ".txt")) and name != tfds.INFO:
                undo.callback(storage.remove, storage.join(output, name))
                storage.write_bytes(storage.join(output, name), storage.read_bytes(file.path))
        info = json.dumps(folder.info | {"splits": splits}, indent=2)
        storage.write_bytes(storage.join(output, tfds.INFO), info.encode())
        undo.pop_all()
