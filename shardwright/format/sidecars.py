"""Writes files for other readers: TFDS metadata, and DALI and numpytf sidecars for each shard."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from shardwright.format import tfds
from shardwright.format.index import read_index
from shardwright.format.manifest import Commit, Shard
from shardwright.format.numpytf_meta import SUFFIX
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage

_LINES_AT_ONCE = 1 << 16
_logger = logging.getLogger("shardwright")


def write_sidecars(
    snapshot: Snapshot, commits: Sequence[Commit] | None = None, *, temporary_folder: str | None
) -> None:
    """Bring the exports up to these commits, or the head, whose shards are in place. Safe to repeat."""
    for commit in commits or [snapshot.head]:
        for kind, shard in product(_sidecar_kinds(commit), commit.shards):
            path = storage.join(snapshot.folder.root, _sidecar_name(kind, shard))
            with storage.create(path, temporary_folder=temporary_folder) as file:
                for piece in _SIDECARS[kind](snapshot, StoredShard(shard, commit)):
                    file.write(piece.encode())
    _write_tfds(snapshot, temporary_folder)


def sidecar_names(commit: Commit) -> list[str]:
    """Return the paths, below the dataset's folder, of the sidecars of a commit's shards."""
    return [_sidecar_name(kind, shard) for kind in _sidecar_kinds(commit) for shard in commit.shards]


def all_sidecar_names(snapshot: Snapshot) -> list[str]:
    """List the paths, below the dataset's folder, of every file that `write_sidecars` has made for it."""
    names = [name for commit in snapshot.commits for name in sidecar_names(commit)]
    return names if tfds.obstacle(snapshot) else [*names, *tfds.NAMES]


def _sidecar_kinds(commit: Commit) -> list[str]:
    return list(dict.fromkeys(commit.recipe.get("output", {}).get("sidecars", ())))


def _sidecar_name(kind: str, shard: Shard) -> str:
    if kind == "numpytf":
        return shard.name + SUFFIX
    # In a folder of its own and without the shard's suffix, so that no glob for shards matches it.
    return f"dali/{re.sub(r'[.]tfrec(ords?)?$', '', shard.name)}.idx"


def _dali_index(snapshot: Snapshot, stored: StoredShard) -> Iterator[str]:
    offsets = read_index(snapshot, stored).offsets
    for start in range(0, stored.shard.records, _LINES_AT_ONCE):
        bounds = offsets[start : start + _LINES_AT_ONCE + 1]
        yield "".join(map("{} {}\n".format, bounds.tolist(), np.diff(bounds).tolist()))


def _numpytf_meta(snapshot: Snapshot, stored: StoredShard) -> Iterator[str]:
    types = {f.name: "string" if f.is_text else f.stored_dtype for f in snapshot.features}
    yield json.dumps({"type_map": types, "count": stored.shard.records})


_SIDECARS = {"dali": _dali_index, "numpytf": _numpytf_meta}


def _write_tfds(snapshot: Snapshot, temporary_folder: str | None) -> None:
    paths = {name: storage.join(snapshot.folder.root, name) for name in tfds.NAMES}
    found = {}
    for name, path in paths.items():
        with contextlib.suppress(FileNotFoundError):
            found[name] = storage.read_bytes(path)
    foreign = [name for name, content in found.items() if not tfds.is_ours(content)]
    obstacle = f"the {foreign[0]} in the folder is not ours" if foreign else tfds.obstacle(snapshot)
    if obstacle:
        for name in found.keys() - foreign:
            storage.remove(paths[name])
        if not snapshot.folder.is_beside:
            _logger.info("No TFDS metadata: %s.", obstacle)
        return
    for name, content in tfds.files(snapshot).items():
        if found.get(name) != content:
            storage.write_bytes(paths[name], content, temporary_folder=temporary_folder)
