"""Makes the two JSON files with which `tfds.builder_from_directory` loads a dataset."""

import json
import re
from collections.abc import Callable
from typing import Any

from shardwright.example.schema import Feature
from shardwright.format.snapshot import Snapshot, StoredShard

NAMES = ("features.json", "dataset_info.json")
_MARK = "Written by Shardwright."  # The description in both files. Any other file is left alone.
_CLASSES = "tensorflow_datasets.core.features"
_INDEX = "{SHARD_INDEX}"


def obstacle(snapshot: Snapshot) -> str | None:
    """Say why TFDS cannot read the dataset correctly, if it cannot."""
    if snapshot.folder.is_beside:
        return "the folder is to hold nothing but shards"
    if snapshot.head.compression != "none":
        return "TFDS cannot read compressed shards"
    if reason := content_obstacle(snapshot):
        return reason
    if any(shards and _template(shards) is None for shards in _by_name(snapshot).values()):
        return "TFDS needs plain shard names that differ only in a five-digit index, counted from 0"
    return None


def content_obstacle(snapshot: Snapshot) -> str | None:
    """Say why TFDS cannot read these samples correctly, in whatever files they are."""
    if not any(snapshot.shards.values()):
        return "the dataset has no samples"
    for feature in snapshot.features:
        if reason := _feature_obstacle(feature):
            return f"TFDS cannot read '{feature.name}', which {reason}"
    for split, shards in snapshot.shards.items():
        if shards and (split == "all" or not re.fullmatch(r"[\w-]*[^\W_][\w-]*", split)):
            return f"TFDS does not allow a split named '{split}'"
    return None


def files(snapshot: Snapshot) -> dict[str, bytes]:
    """Return the content of each file, for a dataset without an obstacle."""
    return _files(snapshot, _by_name(snapshot), {"name": "shardwright", "fileFormat": "tfrecord"}, _template)


def array_record_files(snapshot: Snapshot, name: str, folder: str) -> dict[str, bytes]:
    """Do the same for a copy in `folder`. If that ends in NAME/CONFIG/1.2.3, as in TFDS, it says so too."""
    info = {"name": name, "fileFormat": "array_record"}
    if place := re.search(rf"(/{name}/(?P<configName>[^/]+))?/(?P<version>\d+\.\d+\.\d+)$", folder):
        info |= {key: value for key, value in place.groupdict().items() if value}
    return _files(
        snapshot, snapshot.shards, info, lambda shards: "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
    )


def array_record_name(name: str, split: str, number: int, count: int) -> str:
    digits = max(5, len(str(count)))
    return f"{name}-{split}.array_record-{number:0{digits}d}-of-{count:0{digits}d}"


def _files(
    snapshot: Snapshot,
    by_split: dict[str, list[StoredShard]],
    info: dict[str, Any],
    template: Callable[[list[StoredShard]], str | None],
) -> dict[str, bytes]:
    features = {
        "pythonClassName": f"{_CLASSES}.features_dict.FeaturesDict",
        "description": _MARK,
        "featuresDict": {"features": {feature.name: _tensor(feature) for feature in snapshot.features}},
    }
    splits = [
        {
            "name": split,
            "shardLengths": [str(stored.shard.records) for stored in shards],
            "numBytes": str(sum(stored.shard.bytes for stored in shards)),
            "filepathTemplate": template(shards),
        }
        for split, shards in by_split.items()
        if shards
    ]
    version = f"{snapshot.head.version}.0.0"
    info = {"name": info["name"], "description": _MARK, "version": version, **info, "splits": splits}
    return {
        name: json.dumps(content, indent=1).encode()
        for name, content in zip(NAMES, [features, info], strict=True)
    }


def is_ours(content: bytes) -> bool:
    return f'"description": "{_MARK}"'.encode() in content


def _by_name(snapshot: Snapshot) -> dict[str, list[StoredShard]]:
    """Order the shards as TFDS finds them. After a `delete`, that may not be the stored order."""
    return {
        split: sorted(own, key=lambda stored: stored.shard.name) for split, own in snapshot.shards.items()
    }


def _feature_obstacle(feature: Feature) -> str | None:
    if feature.optional:
        return "some samples lack"
    if feature.encoding == "tensor":
        return "has the encoding `tensor`"
    if 0 in feature.shape:
        return "has an axis of length 0"
    if feature.is_packed:
        return "is uint32 with the encoding `raw`" if feature.dtype == "uint32" else None
    if feature.shape_key:
        return "is a list with several ragged axes"
    # Its cast to float64 turns the smallest float32 values into 0.
    if feature.dtype in ("float64", "complex64", "complex128"):
        return f"is {feature.dtype} with the encoding `list`"
    return None


def _tensor(feature: Feature) -> dict[str, Any]:
    dimensions = [str(-1 if length is None else length) for length in feature.shape]
    return {
        "pythonClassName": f"{_CLASSES}.tensor_feature.Tensor",
        "tensor": {
            "shape": {"dimensions": dimensions},
            "dtype": "string" if feature.is_text else feature.stored_dtype,
            "encoding": "bytes" if feature.is_packed else "none",
        },
    }


def _template(shards: list[StoredShard]) -> str | None:
    """Return the TFDS template that gives exactly these names, in this order."""
    names = [stored.shard.name for stored in shards]
    if not re.fullmatch(r"[\w./-]+", names[0]):  # TFDS reads the rest as a regular expression and a glob.
        return None
    digits = max(5, len(str(len(names))))
    for place in reversed(range(len(names[0]))):
        before, after = names[0][:place], names[0][place + digits :]
        if all(name == f"{before}{index:0{digits}d}{after}" for index, name in enumerate(names)):
            return before + _INDEX + after
    return None
