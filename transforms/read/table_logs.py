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
_DELTA_CHECKPOINT = re.compile(r"\d+\.checkpoint[.\d]*\.parquet")
_EXPORTS = {
    "Delta": "pyarrow.parquet.write_table(deltalake.DeltaTable(TABLE).to_pyarrow_table(), FILE)",
    "Iceberg": "pyarrow.parquet.write_table(table.scan().to_arrow(), FILE), with pyiceberg",
    "Hudi": "spark.read.format('hudi').load(TABLE).write.parquet(FOLDER)",
}


def uncommitted_files(root: str, paths: Sequence[str]) -> set[str]:
    """Find the files that their table's log never added. A table whose log removes any data is refused."""
    tables = defaultdict(list)
    table_folder = functools.cache(functools.partial(_table_folder, root=root))
    for path in paths:
        tables[table_folder(storage.parent(path))].append(path)
    uncommitted: set[str] = set()
    for table, files in tables.items():
        if table is None:
            continue
        folder, kind = table
        try:
            if kind == "Delta":
                added = _added_to_delta(folder)
                removes = added is None
                uncommitted.update(set(files) - added if added else ())
            else:
                removes = (_iceberg_removes if kind == "Iceberg" else _hudi_removes)(folder, files)
            cause = "has deleted or rewritten rows, which its Parquet files still hold" if removes else None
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


def _added_to_delta(folder: str) -> set[str] | None:
    """List the files that a Delta table's log adds. None if it also removes files or rows."""
    added = set()
    for action in _delta_actions(storage.join(folder, "_delta_log")):
        add = action.get("add")
        if action.get("remove") or (add and add.get("deletionVector")):
            return None
        if add:
            added.add(storage.absolute(unquote(add["path"]), folder))
    return added


def _delta_actions(log: str) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = storage.list_names(log)
    commits = list(filter(_DELTA_COMMIT.fullmatch, names))
    for name in commits:
        yield from map(json.loads, filter(None, storage.read_bytes(storage.join(log, name)).splitlines()))
    if commits and not int(commits[0].removesuffix(".json")):
        return
    # The first commits have been cleaned up, and live on in checkpoints.
    if not (checkpoints := list(filter(_DELTA_CHECKPOINT.fullmatch, names))) and commits:
        raise ValueError("its first commits are missing")
    for name in checkpoints:
        checkpoint = pq.ParquetFile(pa.BufferReader(storage.read_bytes(storage.join(log, name))))
        yield from checkpoint.read(["add.path", "add.deletionVector", "remove.path"]).to_pylist()


def _iceberg_versions(folder: str) -> list[str]:
    names = storage.list_names(storage.join(folder, "metadata"))
    return [name for name in names if re.fullmatch(r"v?\d+(-[\da-f-]+)?(\.gz)?\.metadata\.json", name)]


def _iceberg_removes(folder: str, files: Sequence[str]) -> bool:
    import gzip

    newest = max(_iceberg_versions(folder), key=lambda name: int(re.split(r"\D", name.lstrip("v"))[0]))
    data = storage.read_bytes(storage.join(folder, "metadata", newest))
    metadata = json.loads(gzip.decompress(data) if ".gz." in newest else data)
    summaries = {found["snapshot-id"]: found.get("summary", {}) for found in metadata.get("snapshots", [])}
    current = summaries.get(metadata.get("current-snapshot-id"), {})
    return (
        any(summary.get("operation", "append") != "append" for summary in summaries.values())
        or int(current.get("total-delete-files", 0)) > 0
        or int(current.get("total-data-files", len(files))) < len(files)
    )


def _hudi_removes(folder: str, files: Sequence[str]) -> bool:
    # A name starts with the id of its file group, and every update writes the group anew or logs to it.
    groups = {(storage.parent(path), posixpath.basename(path).partition("_")[0]) for path in files}
    timeline = [storage.join(folder, ".hoodie", name) for name in ("", "timeline")]
    return (
        len(groups) < len(files)
        or any(name.endswith(".replacecommit") for place in timeline for name in storage.list_names(place))
        or any(
            ".log." in name for place in {place for place, _ in groups} for name in storage.list_names(place)
        )
    )
