import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from shardwright.errors import ShardwrightError, SourceError
from tests.transforms.sources.formats.writers import cut, read, save_arrow


@pytest.mark.parametrize("stream", [False, True])
def test_it_reads_as_the_same_table_in_parquet(tmp_path, stream):
    columns = {
        "n": pa.array([1, None, 3, 4], pa.uint8()),
        "kind": pa.array(list("abab")).dictionary_encode(),
        "blob": pa.array([b"\xff", b"", b"a", b"b"]),
        "time": pa.array(np.arange(4).astype("M8[ms]")),
        "hits": pa.array([[{"e": 1.5}], [], None, [{"e": 2.5}, {"e": 3.5}]]),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    both = read(save_arrow(tmp_path / "a.arrow", stream, **columns)), read(tmp_path / "a.parquet")
    assert both[0][1] == both[1][1]
    ours, theirs = ({n: (f.dtype, f.shape, f.optional) for n, f in fields.items()} for fields, _ in both)
    assert ours == theirs


def test_a_stream_that_is_cut_anywhere_is_refused(tmp_path):
    path = save_arrow(tmp_path / "a.arrow", True, x=np.arange(7))
    for size in range(path.stat().st_size - 4, 0, -4):
        with pytest.raises(SourceError, match="not a sound Arrow file"):
            read(cut(path, size))


def test_joined_streams_are_both_read(tmp_path):
    path = save_arrow(tmp_path / "a.arrow", True, x=np.arange(2))
    path.write_bytes(path.read_bytes() * 2)
    assert read(path)[1] == {"x": [0, 1, 0, 1]}


def test_feather_without_its_unnamed_index(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5, 3.5]}, [4, 9, 2]).to_feather(tmp_path / "a.feather")
    assert read(tmp_path / "a.feather")[1] == {"x": [1.5, 2.5, 3.5]}


@pytest.mark.parametrize("write", [pa.feather.write_feather, pa.parquet.write_table])
def test_files_that_number_their_classes_differently_stop(tmp_path, run, write):
    def save(name, classes):
        info = {"info": {"features": {"y": {"_type": "ClassLabel", "names": classes}}}}
        write(
            pa.table({"y": [0, 1], "name": [name] * 2}, metadata={"huggingface": json.dumps(info)}),
            tmp_path / name,
        )

    save("a.data", ["cat", "dog"])
    save("b.data", ["cat", "dog"])
    assert run(tmp_path / "*.data").count("train") == 4
    save("c.data", ["dog", "cat"])
    with pytest.raises(ShardwrightError, match=r"0=dog, 1=cat.*0=cat, 1=dog"):
        run(tmp_path / "*.data")


def test_a_tensors_axes_are_named(tmp_path):
    kind = pa.fixed_shape_tensor(pa.int8(), (1, 2), dim_names=["y", "x"])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([[1, 2]], kind.storage_type))
    fields, _ = read(save_arrow(tmp_path / "a.arrow", t=tensors))
    assert [axis.name for axis in fields["t"].meaning.axes] == [None, "y", "x"]


def test_a_file_without_rows_adds_none(tmp_path, run):
    save_arrow(tmp_path / "a.arrow", x=np.arange(4))
    save_arrow(tmp_path / "b.arrow", x=pa.array([], pa.int64()))
    assert run(tmp_path / "*.arrow").count("train") == 4
