"""Finds the dtypes and shapes that a manifest or a sidecar declares for a file's records."""

import functools

from shardwright.example.schema import NUMBER_DTYPES, Feature
from shardwright.format.folder import Folder
from shardwright.format.numpytf_meta import read_meta
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage

_FOLDERS_UP = 3  # A shard's name may have folders in it.


def manifest_features(path: str) -> list[Feature]:
    """Return the features of the dataset that this file is a shard of, if there is one."""
    root = path
    for _ in range(_FOLDERS_UP):
        root = storage.parent(root)
        try:
            folder = Folder.find(root)
        except PermissionError:  # A folder above the file need not be ours to list.
            break
        if folder:
            features, paths = _dataset(folder, storage.stat(folder.manifest(folder.versions()[-1])))
            if path in paths:
                return features
    return []


@functools.lru_cache(maxsize=4)
def _dataset(folder: Folder, newest_manifest: object) -> tuple[list[Feature], set[str]]:
    snapshot = Snapshot.load(folder)
    shards = (stored for split in snapshot.shards.values() for stored in split)
    return snapshot.features, {path for stored in shards for path in snapshot.shard_paths(stored)}


def sidecar_dtypes(path: str) -> dict[str, str]:
    """Return the dtype of each serialized tensor, where numpytf's sidecar lies beside the file."""
    meta = read_meta(path)
    dtypes = {
        name: dtype.replace("string", "bytes") for name, dtype in (meta.type_map if meta else {}).items()
    }
    return {name: dtype for name, dtype in dtypes.items() if dtype in (*NUMBER_DTYPES, "bytes")}
