"""Reads and writes numpytf's `<file>.meta` sidecar: each feature's dtype, and the number of records."""

import json
from dataclasses import asdict, dataclass

from shardwright.errors import DamageError
from shardwright.io import storage

SUFFIX = ".meta"


@dataclass(frozen=True)
class Meta:
    type_map: dict[str, str]
    count: int | None


def read_meta(records_path: str) -> Meta | None:
    """Return the sidecar of a record file, if it has one."""
    path = records_path + SUFFIX
    try:
        content = json.loads(storage.read_bytes(path))
        if isinstance(content, dict) and "type_map" not in content:
            return None  # Another tool's file.
        type_map, count = content["type_map"], content.get("count")
        if not all(isinstance(dtype, str) for dtype in type_map.values()):
            raise ValueError("a dtype is not a name")
        if count is not None and (type(count) is not int or count < 0):
            raise ValueError("the count is not a whole number")
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DamageError(
            f"{path}: this is not JSON with a type_map and a count ({error}). Restore it, or delete it."
        ) from None
    return Meta(type_map, count)


def write_meta(records_path: str, meta: Meta) -> None:
    storage.write_bytes(records_path + SUFFIX, json.dumps(asdict(meta)).encode())
