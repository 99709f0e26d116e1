"""Checks Parquet files that belong to a Delta, Iceberg or Hudi table against the table's log.

Such a table keeps old files for time travel, so reading all of them would bring deleted rows back.
"""

import functools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from shardwright.errors import ShardwrightError
from shardwright.io import storage

_DELTA_COMMIT = re.compile(r"\d+\.json")
_DELTA_CHECKPOINT = re.compile(r"(\d+)\.checkpoint(?:\.\d+\.(\d+))?\.parquet")  # Version, number of parts.
# These change nothing in the Parquet files, or are refused where the table makes use of them.
_DELTA_FEATURES = ("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck")
_DELTA_READER, _ICEBERG_FORMAT, _HUDI_VERSION = 3, 3, 9  # The newest that are known.
_HUDI_PENDING = (".inflight", ".requested")
_REMOVES = "has deleted or rewritten rows, which its Parquet files still hold"
_EXPORTS = {
    "Delta": "pyarrow.parquet.write_table(deltalake.DeltaTable(TABLE).to_pyarrow_table(), FILE)",
    "Iceberg": "pyarrow.parquet.write_table(table.scan().to_arrow(), FILE), with pyiceberg",
    "Hudi": "spark.read.format('hudi').load(TABLE).write.parquet(FOLDER)",
}


class _UnreadableError(Exception):
    """The table is not the sum of its Parquet files. The message completes "this table ..."."""


def uncommitted_files(root: str, paths: Sequence[str]) -> set[str]:
    """Find the files that their table never committed. A table that is more than its files is refused."""
    tables = defaultdict(list)
    table_folder = functools.cache(functools.partial(_table_folder, root=root))
    for path in paths:
        tables[table_folder(storage.parent(path))].append(path)
    uncommitted: set[str] = set()
    for table, files in tables.items():
        if table is None:
            continue
        folder, kind = table
        find = {"Delta": _uncommitted_delta, "Iceberg": _uncommitted_iceberg, "Hudi": _uncommitted_hudi}[kind]
        cause = None
        try:
            uncommitted |= find(folder, files)
        except _UnreadableError as error:
            cause = str(error)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"has a log that cannot be read ({error}), so there is no telling which rows it holds"
        if cause:
            raise ShardwrightError(
                f"{folder}: this {kind} table {cause}. Export it, and convert the export: {_EXPORTS[kind]}. "
                "A dataset that was made of the table's own files then needs --rebuild --drop-gone."
            )
    return uncommitted


def _table_folder(folder: str, root: str) -> tuple[str, str] | None:
    """Find the table that a folder belongs to, and its kind. The input may be only a part of it."""
    while True:
        name = posixpath.basename(folder)
        if "=" not in name and (kind := _kind_of_table(folder)):
            return folder, kind
        is_part = "=" in name or name == "data" or (folder != root and storage.is_within(folder, root))
        if not is_part or folder == storage.parent(folder):
            return None
        folder = storage.parent(folder)


def _kind_of_table(folder: str) -> str | None:
    try:
        if storage.is_folder(storage.join(folder, "_delta_log")):
            return "Delta"
        if storage.is_folder(storage.join(folder, ".hoodie")):
            return "Hudi"
        return "Iceberg" if _iceberg_versions(folder) else None
    except PermissionError:  # A folder above the input.
        return None


def _uncommitted_delta(folder: str, files: Sequence[str]) -> set[str]:
    added = set()
    for action in _delta_actions(storage.join(folder, "_delta_log")):
        _check_delta_features(action)
        add = action.get("add")
        if action.get("remove") or (add and add.get("deletionVector")):
            raise _UnreadableError(_REMOVES)
        if add:
            path = storage.absolute(unquote(add["path"]), folder)
            if not storage.is_within(path, folder):
                raise _UnreadableError(f"has rows outside its folder, in {path}")
            for column in dict(add.get("partitionValues") or {}):
                if f"/{column}=" not in unquote(path):
                    raise _UnreadableError(f"has the values of the column '{column}' only in its log")
            added.add(path)
    names_in = functools.cache(lambda place: set(storage.list_names(place)))
    for path in sorted(added.difference(files)):
        if posixpath.basename(path) not in names_in(storage.parent(path)):
            raise _UnreadableError(f"lacks the file {path}, which its log names")
    return set(files) - added


def _check_delta_features(action: dict[str, Any]) -> None:
    protocol, metadata = action.get("protocol") or {}, action.get("metaData") or {}
    unknown = [name for name in protocol.get("readerFeatures") or () if name not in _DELTA_FEATURES]
    if (protocol.get("minReaderVersion") or 1) > _DELTA_READER:
        unknown.append(f"reader version {protocol['minReaderVersion']}")
    if dict(metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        unknown.append("column mapping")
    if action.get("sidecar"):
        unknown.append("V2 checkpoints")
    if unknown:
        raise _UnreadableError(f"uses {unknown[0]}, which only a Delta reader can follow")


def _delta_actions(log: str) -> Iterator[dict[str, Any]]:
    names = storage.list_names(log)
    commits = {int(name.partition(".")[0]): name for name in names if _DELTA_COMMIT.fullmatch(name)}
    checkpoints = [int(name.partition(".")[0]) for name in names if re.match(r"\d+\.checkpoint\.", name)]
    # All commits from `first` on are there. Earlier ones were cleaned up, and live on in a checkpoint.
    first = max([*commits, *checkpoints], default=-1) + 1
    while first - 1 in commits:
        first -= 1
    if first:
        yield from _checkpoint_actions(log, names, first - 1)
    for name in (commits[version] for version in sorted(commits) if version >= first):
        yield from map(json.loads, filter(None, storage.read_bytes(storage.join(log, name)).splitlines()))


def _checkpoint_actions(log: str, names: Sequence[str], least_version: int) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    parts = defaultdict(list)
    for match in filter(None, map(_DELTA_CHECKPOINT.fullmatch, names)):
        parts[int(match[1]), int(match[2] or 1)].append(match[0])
    whole = [key for key, found in parts.items() if key[0] >= least_version and len(found) == key[1]]
    if not whole:
        raise ValueError("its first commits are missing, and it has no checkpoint for them, or only a V2 one")
    wanted = ["add.path", "add.deletionVector", "add.partitionValues", "remove.path", "sidecar.path"]
    for name in parts[max(whole)]:
        checkpoint = pq.ParquetFile(pa.BufferReader(storage.read_bytes(storage.join(log, name))))
        yield from checkpoint.read([*wanted, "protocol", "metaData.configuration"]).to_pylist()


def _iceberg_versions(folder: str) -> list[str]:
    names = storage.list_names(storage.join(folder, "metadata"))
    return [name for name in names if re.fullmatch(r"v?\d+(-[\da-f-]+)?(\.gz)?\.metadata\.json", name)]


def _uncommitted_iceberg(folder: str, files: Sequence[str]) -> set[str]:
    import gzip

    newest = max(_iceberg_versions(folder), key=lambda name: int(re.split(r"\D", name.lstrip("v"))[0]))
    data = storage.read_bytes(storage.join(folder, "metadata", newest))
    metadata = json.loads(gzip.decompress(data) if ".gz." in newest else data)
    summaries = {found["snapshot-id"]: found.get("summary", {}) for found in metadata.get("snapshots", [])}
    current = summaries.get(metadata.get("current-snapshot-id"), {})
    if (
        any(summary.get("operation", "append") != "append" for summary in summaries.values())
        or int(current.get("total-delete-files", 0)) > 0
        or int(current.get("total-data-files", len(files) if current else 0)) < len(files)
    ):
        raise _UnreadableError(_REMOVES)
    if metadata.get("format-version", 1) > _ICEBERG_FORMAT:
        raise _UnreadableError(f"has the format version {metadata['format-version']}, which is not known")
    schemas = {each.get("schema-id"): list(_iceberg_fields(each)) for each in metadata.get("schemas", [])}
    names = {field["id"]: field["name"] for field in schemas.get(metadata.get("current-schema-id"), [])}
    for field in (field for fields in schemas.values() for field in fields):
        if names.get(field["id"]) != field["name"] or field.get("initial-default") is not None:
            raise _UnreadableError(
                f"has renamed or dropped the column '{field['name']}', or given it a default"
            )
    return set()


def _iceberg_fields(kind: Any) -> Iterator[dict[str, Any]]:
    """Yield the named fields of a type, at any depth."""
    if isinstance(kind, dict):
        yield from kind.get("fields", ())
        for inner in (
            *(field["type"] for field in kind.get("fields", ())),
            kind.get("element"),
            kind.get("value"),
        ):
            yield from _iceberg_fields(inner)


def _uncommitted_hudi(folder: str, files: Sequence[str]) -> set[str]:
    meta = storage.join(folder, ".hoodie")
    timeline = [
        name for place in (meta, storage.join(meta, "timeline")) for name in storage.list_names(place)
    ]
    if "hoodie.properties" in timeline:
        _check_hudi_features(storage.read_bytes(storage.join(meta, "hoodie.properties")).decode("latin-1"))
    # A file is named by its file group, a token, and the instant of the commit that wrote it.
    instants = [(re.split(r"[._]", name)[0], name.endswith(_HUDI_PENDING)) for name in timeline]
    pending = {instant for instant, is_pending in instants if is_pending}
    pending -= {instant for instant, is_pending in instants if not is_pending}
    uncommitted = {path for path in files if posixpath.splitext(path)[0].rpartition("_")[2] in pending}
    committed = set(files) - uncommitted
    # Every update writes the group anew, or logs to it.
    groups = {(storage.parent(path), posixpath.basename(path).partition("_")[0]) for path in committed}
    places = {place for place, _ in groups}
    if (
        len(groups) < len(committed)
        or any(name.endswith(".replacecommit") for name in timeline)
        or any(".log." in name for place in places for name in storage.list_names(place))
    ):
        raise _UnreadableError(_REMOVES)
    return uncommitted


def _check_hudi_features(properties: str) -> None:
    settings = dict(re.findall(r"(?m)^hoodie\.([\w.]+)=(.*?)\s*$", properties))
    if int(settings.get("table.version", 0)) > _HUDI_VERSION:
        raise _UnreadableError(f"has the version {settings['table.version']}, which is not known")
    if settings.get("bootstrap.base.path"):
        raise _UnreadableError("was bootstrapped, so some of its columns lie in another folder")
    is_in_path = settings.get("datasource.write.hive_style_partitioning") == "true"
    if settings.get("datasource.write.drop.partition.columns") == "true" and not is_in_path:
        raise _UnreadableError("does not store its partition columns in its files")
