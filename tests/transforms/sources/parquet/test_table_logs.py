"""A table whose Parquet files do not say all is refused, whichever of its features is the cause."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.errors import ShardwrightError
from tests.helpers import values
from transforms.sources.parquet.table_logs import uncommitted_files

A, B = ({"add": {"path": f"{name}.parquet"}} for name in "ab")


def uncommitted(folder, files, names=("a.parquet", "b.parquet")):
    for name, content in (dict.fromkeys(names, "") | files).items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".parquet") and content:
            pq.write_table(pa.Table.from_struct_array(pa.array(content)), path)
        else:
            path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    found = uncommitted_files(str(folder), [str(folder / name) for name in names])
    return [path.rpartition("/")[2] for path in sorted(found)]


def log(version, suffix="json"):
    return f"_delta_log/{version:020d}.{suffix}"


def protocol(*features, version=3):
    return {"protocol": {"minReaderVersion": version, "readerFeatures": features}}


def iceberg(*names, **more):
    schemas = [
        {"schema-id": n, "fields": [{"id": 1, "name": name, "type": "int"}]} for n, name in enumerate(names)
    ]
    snapshot = {"snapshot-id": 1, "summary": {"total-data-files": "2"}}
    current = {"current-snapshot-id": 1, "current-schema-id": len(names) - 1}
    return {"metadata/v1.metadata.json": [{"snapshots": [snapshot], "schemas": schemas} | current | more]}


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({log(0): [protocol("v2Checkpoint", "timestampNtz"), A], log(1): [B]}, []),
        ({log(0): [protocol()]}, ["a.parquet", "b.parquet"]),
        ({log(4, "checkpoint.parquet"): [A], log(5): [B]}, []),
        ({log(2, "checkpoint.parquet"): [A, B], log(4, "checkpoint.parquet"): [A]}, ["b.parquet"]),
        (iceberg("x", "x"), []),
    ],
)
def test_the_log_says_which_files_count(tmp_path, files, left):
    assert uncommitted(tmp_path, files) == left


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({log(0): [{"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, A]}, "mapping"),
        ({log(0): [protocol("typeWidening"), A]}, "typeWidening"),
        ({log(0): [protocol(version=4), A]}, "version 4"),
        ({log(4, "checkpoint.parquet"): [protocol("future"), A]}, "future"),
        ({log(4, "checkpoint.parquet"): [{"sidecar": {"path": "s.parquet"}}], log(5): [B]}, "V2"),
        ({log(2, "checkpoint.parquet"): [A], log(4, "checkpoint.3a0d-65cd.json"): "", log(5): [B]}, "V2"),
        ({log(4, "checkpoint.0000000001.0000000002.parquet"): [A]}, "commits are missing"),
        ({log(0): [A], log(2): [B]}, "commits are missing"),
        ({log(0): [A, {"add": {"path": "c.parquet"}}]}, "lacks the file"),
        ({log(0): [{"add": A["add"] | {"partitionValues": {"day": "1"}}}]}, "'day' only in its log"),
        (iceberg("x", "y"), "renamed"),
        (iceberg("x", **{"format-version": 9}), "version 9"),
        ({".hoodie/hoodie.properties": "hoodie.table.version=12\n"}, "version 12"),
    ],
)
def test_a_feature_that_changes_the_rows_is_refused(tmp_path, files, cause):
    with pytest.raises(ShardwrightError, match=f"{cause}.*Export it"):
        uncommitted(tmp_path, files)


def test_a_hudi_commit_that_never_finished_is_left_out(tmp_path):
    timeline = dict.fromkeys([".hoodie/1.inflight", ".hoodie/1.commit", ".hoodie/2.inflight"], "")
    assert uncommitted(tmp_path, timeline, ("f_0_1.parquet", "g_0_2.parquet")) == ["g_0_2.parquet"]


def test_files_that_a_shell_has_listed_are_held_to_the_log(tmp_path, run):
    rows = {f"{name}.parquet": [{"x": name}] for name in "abc"}
    paths = [str(tmp_path / name) for name in rows]
    uncommitted(tmp_path, rows | {log(0): [A, B]})
    assert values(run(paths), "x") == ["a", "b"]
    (tmp_path / log(1)).write_text(json.dumps({"remove": A["add"]}))
    with pytest.raises(ShardwrightError, match=r"deleted or rewritten.*source\.format"):
        run(paths)
    assert values(run(paths[1:2], source={"format": "parquet"}), "x") == ["b"]
