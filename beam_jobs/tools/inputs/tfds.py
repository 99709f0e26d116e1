"""Reads what TFDS's dataset_info.json and features.json say about the files beside them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwright.errors import DamageError
from shardwright.example.schema import Shape
from shardwright.format.manifest import is_safe_name
from shardwright.io import storage

INFO = "dataset_info.json"
FEATURES = "features.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_ENCODINGS = {"bytes": "raw", "zlib": "zlib"}
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class Declared(NamedTuple):
    """Holds what a manifest or a sidecar says about a feature."""

    dtype: str
    shape: Shape | None
    encoding: str  # Ours, or zlib for compressed raw bytes, or image.


class TfdsShard(NamedTuple):
    split: str
    records: int


@dataclass(frozen=True)
class TfdsFolder:
    root: str
    info: dict[str, Any]
    shards: dict[str, TfdsShard]  # By path.
    features: dict[str, Declared]


def read_tfds(root: str) -> TfdsFolder | None:
    """Read a folder's TFDS metadata for TFRecord files, if any. Other tools use the same file name."""
    path = storage.join(root, INFO)
    try:
        info = json.loads(storage.read_bytes(path))
        if not isinstance(info, dict) or not isinstance(info.get("splits"), list):
            return None
        if info.get("fileFormat", "tfrecord") != "tfrecord":
            return None
        shards = {
            storage.join(root, shard_name(info, split, index)): TfdsShard(str(split["name"]), int(records))
            for split in info["splits"]
            for index, records in enumerate(split.get("shardLengths", []))
        }
        path = storage.join(root, FEATURES)
        features = dict(_leaves(json.loads(storage.read_bytes(path)), "", ())) if storage.exists(path) else {}
    except FileNotFoundError:
        return None
    except _MALFORMED as error:
        raise DamageError(
            f"{path}: this is not what TFDS writes ({error!r}). Restore it from a copy."
        ) from None
    return TfdsFolder(root, info, shards, features)


def shard_name(info: dict[str, Any], split: dict[str, Any], index: int) -> str:
    total = len(split["shardLengths"])
    width = max(5, len(str(total)))
    fields = {
        "DATASET": info.get("name", ""),
        "SPLIT": split["name"],
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": f"{index:0{width}d}",
        "NUM_SHARDS": f"{total:0{width}d}",
        "SHARD_X_OF_Y": f"{index:0{width}d}-of-{total:0{width}d}",
    }
    name = re.sub(
        r"\{(\w+)\}", lambda match: fields[match[1]], split.get("filepathTemplate", _DEFAULT_TEMPLATE)
    )
    if not is_safe_name(name):
        raise ValueError(f"the shard name {name!r} leads out of the folder")
    return name


def _leaves(node: dict[str, Any], name: str, outer: Shape) -> Iterator[tuple[str, Declared]]:
    """Yield the features whose stored form is plain. Nested sequences, audio and the like are left out."""
    if "featuresDict" in node:
        for key, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, f"{name}/{key}" if name else key, outer)
    elif "sequence" in node and not outer:
        yield from _leaves(node["sequence"]["feature"], name, _shape([node["sequence"].get("length", -1)]))
    elif "text" in node:
        yield name, Declared("string", outer, "list")
    elif "classLabel" in node:
        yield name, Declared("int64", outer, "list")
    elif kind := next((kind for kind in ("tensor", "image") if kind in node), None):
        details = node[kind]
        shape = _shape(details.get("shape", {}).get("dimensions", []))
        stored = _ENCODINGS.get(details.get("encoding", "none").lower(), "list")
        dtype = str(details.get("dtype", "string")).replace("string", "bytes").replace("object", "bytes")
        key = f"{name}/value" if kind == "tensor" and shape.count(None) > 1 else name
        yield key, Declared(dtype, (*outer, *shape), stored if kind == "tensor" else "image")


def _shape(dimensions: list[Any]) -> Shape:
    return tuple(None if int(length) < 0 else int(length) for length in dimensions)
