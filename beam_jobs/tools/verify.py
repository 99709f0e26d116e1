"""Finds all damage in record files, and in the datasets that they make up."""

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import xxhash

from beam_jobs.tools.inputs.find import Selected, missing_tasks
from beam_jobs.tools.inputs.names import gaps_around, is_hidden, is_record_name
from beam_jobs.tools.inputs.record_file import Owner, RecordFile
from shardwright.errors import DamageError, listed
from shardwright.format.index import RecordIndex, read_index
from shardwright.format.sidecars import all_sidecar_names
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.tfrecord.reader import RecordBuffer, RecordError, holds_records, read_blocks
from transforms.core.parallel import usable_cores

_MOST_PER_FILE = 100
_FILES_AT_ONCE = 256

_log = logging.getLogger("shardwright")


@dataclass
class Result:
    problems: list[str] = field(default_factory=list)
    records: int = 0


def verify(selected: Selected) -> Iterator[Result]:
    """Yield what was found in each file, in order, and then what is wrong with the files as a whole."""
    pool = ThreadPoolExecutor(usable_cores())
    try:
        for start in range(0, len(selected.files), _FILES_AT_ONCE):
            yield from pool.map(_verify_file, selected.files[start : start + _FILES_AT_ONCE])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    problems = [*selected.damaged, *selected.missing, *_gaps(selected)]
    for snapshot in selected.datasets:
        problems += _dataset_problems(snapshot)
    if selected.ignored:
        _log.info("Left out, as not TFRecord files: %s.", listed(selected.ignored, 5))
    yield Result(problems)


def _verify_file(file: RecordFile) -> Result:
    result = Result()
    try:
        if file.owner:
            _verify_shard(file, file.owner, result)
        else:
            for _ in _checked_blocks(file, file.path, result):
                pass
    except _TooMuchDamageError:
        result.problems.append(f"{file.path}: given up after {_MOST_PER_FILE} damaged places.")
    except FileNotFoundError:
        named = f", and {file.witness} names it" if file.witness else ""
        result.problems.append(f"{file.path}: this file is missing{named}.")
    except OSError as error:
        result.problems.append(f"{file.path}: it cannot be read: {error.strerror or error}.")
    if result.problems and file.owner:
        file.owner.reader.check_version([file.owner.stored])  # An overwrite in the meantime is no damage.
    return result


class _TooMuchDamageError(Exception):
    pass


def _checked_blocks(
    file: RecordFile, path: str, result: Result, checksum: xxhash.xxh3_64 | None = None
) -> Iterator[RecordBuffer]:
    def report(damage: RecordError) -> None:
        if len(result.problems) >= _MOST_PER_FILE:
            raise _TooMuchDamageError
        result.problems.append(str(damage))

    end, earlier = 0, len(result.problems)
    for block in read_blocks(path, on_damage=report, observe=checksum.update if checksum else None):
        result.records += block.records
        end = block.offset + len(block.data)
        yield block
    if len(result.problems) == earlier and (problem := file.count_problem(result.records, end)):
        result.problems.append(problem)


def _verify_shard(file: RecordFile, owner: Owner, result: Result) -> None:
    shard, index = owner.stored.shard, None
    try:
        index = read_index(owner.snapshot, owner.stored)
    except DamageError as error:
        result.problems.append(str(error))
    path = next(filter(storage.exists, owner.snapshot.shard_paths(owner.stored)[:-1]), file.path)
    size, checksum = storage.stat(path).size, xxhash.xxh3_64()
    misplaced = [
        block.first
        for block in _checked_blocks(file, path, result, checksum)
        if index
        and not np.array_equal(block.bounds + block.offset, index.offsets[block.first :][: len(block.bounds)])
    ]
    if size != shard.bytes:
        result.problems.append(f"{path}: it has {size} bytes, and the manifest gives {shard.bytes}.")
    elif checksum.hexdigest() != shard.checksum:
        result.problems.append(f"{path}: its checksum is not the manifest's: it has been changed.")
    elif index and (misplaced or not _names_its_sources(index, owner)):
        result.problems.append(f"{path}: its record index does not fit it. Restore the index from a copy.")


def _names_its_sources(index: RecordIndex, owner: Owner) -> bool:
    sources = index.sources
    return bool(((sources >= 0) & (sources < len(owner.stored.commit.sources))).all())


def _gaps(selected: Selected) -> Iterator[str]:
    named_by_tfds = {path for folder in selected.tfds_folders for path in folder.shards}
    loose = [file.path for file in selected.files if not file.owner and file.path not in named_by_tfds]
    for gap in gaps_around(loose):
        # One file that is given by name may have been copied out of its series on purpose.
        if gap.certain and not (len(gap.members) == 1 and gap.members[0] in selected.named):
            yield gap.text
        else:
            _log.warning("%s", gap.text)


def _dataset_problems(snapshot: Snapshot) -> Iterator[str]:
    if problem := missing_tasks(snapshot):
        yield problem
    root = snapshot.folder.root
    for commit in snapshot.commits:
        for key in commit.lists:
            try:
                getattr(commit, key)[0]  # Reads the whole list, and checks it.
            except DamageError as error:
                yield str(error)
    if snapshot.is_unfinished():
        yield (
            f"{root}: version {snapshot.head.version} is unfinished: it is committed, but a glob may not "
            "find its shards. If no run is under way, run the last command again."
        )
    present = {file.path[len(root) :].lstrip("/") for file in storage.list_files(root)}
    shards = {shard.name for commit in snapshot.commits for shard in commit.shards}
    exports = set(all_sidecar_names(snapshot))
    others = []
    for name in sorted(present - shards - exports):
        if not is_hidden(name):
            path = storage.join(root, name)
            if _could_be_read_as_records(path):
                yield f"{path}: a stray file: no manifest names it, but a glob may read it. Move it away."
            else:
                others.append(name)
    if others:
        _log.warning("%s: stray files, which hold no records: %s.", root, listed(others, 10))
    if absent := sorted(exports - present):
        _log.warning("%s: files for other readers are missing: %s.", root, listed(absent, 10))


def _could_be_read_as_records(path: str) -> bool:
    with contextlib.suppress(OSError):
        return is_record_name(path) or holds_records(path)
    return False
