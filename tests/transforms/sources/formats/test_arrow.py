import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shardwright.errors import SourceError
from tests.transforms.sources.formats.writers import cut, read, save_arrow


@pytest.mark.parametrize("stream", [False, True])
def test_it_reads_as_the_same_table_in_parquet(tmp_path, stream):
    import pyarrow.parquet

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
