import bz2
import collections
import datetime
import gzip
import lzma
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from shardwright.errors import SourceError
from tests.transforms.sources.arrays import NUMBERS, assert_box, lists_of, noise, open_file, rows_of, visible
from transforms.sources.pickle import screen
from transforms.sources.pickle.unpickler import load_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
DTYPES = st.one_of(NUMBERS, npst.datetime64_dtypes(), npst.timedelta64_dtypes(), npst.byte_string_dtypes())
PLAIN = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(allow_nan=False),
        st.complex_numbers(allow_nan=False),
        st.text(),
        st.binary(max_size=400),
        st.binary().map(bytearray),
        st.dates(),
        st.datetimes().map(lambda time: time.replace(fold=0)),
        st.timedeltas(),
    ),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@pytest.fixture
def saved(tmp_path):
    def save(value, protocol=4, name="a.pkl"):
        (tmp_path / name).write_bytes(value if protocol is None else pickle.dumps(value, protocol))
        return tmp_path / name

    return save


def contents(path, **options):
    with open_file(path, **options) as source:
        return {name: lists_of(source, name) for name in visible(source)}


@given(PLAIN, st.sampled_from(PROTOCOLS), st.sampled_from([1, 3, 100, 1 << 14]))
def test_plain_values_load_as_with_pickle_wherever_the_reads_end(saved, monkeypatch, value, protocol, size):
    monkeypatch.setattr(screen, "_READ_BYTES", size)
    assert load_pickle(saved(value, protocol)) == value


@given(
    DTYPES | DTYPES.map(lambda inner: np.dtype([("a", inner), ("b", [("c", inner, (2,))])])),
    npst.array_shapes(min_dims=0, min_side=0),
    st.sampled_from("CF"),
    st.sampled_from(PROTOCOLS),
)
def test_arrays_load_as_with_pickle(saved, dtype, shape, order, protocol):
    path = saved(np.asarray(noise(shape, dtype), order=order), protocol)
    found, expected = load_pickle(path), pickle.loads(path.read_bytes())
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_rest_of_numpys_forms(saved, protocol):
    values = [
        noise((300, 400), "u2").reshape(300, 20, 20).transpose(1, 2, 0),
        np.array(["é", ""], ">U2"),
        np.rec.fromarrays([[1.5], [2]], names="pt,typ"),
        np.array([(1, "a")], [("n", "i1"), ("o", "O")]),
        np.array([(1, "a")], [("n", "i1"), ("o", "O")])[0],
        np.array([(1, 2)], np.dtype("i1,i8", align=True))[0],
        np.array([[1, "a"], [None, b""]], object).T,
        *(np.float32(0.1), np.str_(""), np.bytes_(b"a"), np.datetime64("2020-01-02"), np.True_),
    ]
    found = load_pickle(saved(values, protocol))
    assert [value.tolist() for value in found] == [value.tolist() for value in values]
    assert pickle.loads(pickle.dumps(found[0])).tolist() == values[0].tolist()


def test_python_2(saved):
    dtype = b"cnumpy\ndtype\n(S'i2'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(L2L\nt"
    array += dtype + b"I00\nS'\\xff\\xff\\x80\\x00'\ntb"
    ordered = b"ccollections\nOrderedDict\n((l(lS'n'\naI5\naatR"
    path = saved(b"(dS'x'\n" + array + b"sS'jpeg'\n(lS'\\xff\\xd8'\nasS'o'\n" + ordered + b"s.", None)
    assert contents(path) == {"x": [-1, 128], "jpeg": [b"\xff\xd8"], "o/n": [5]}


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(saved, suffix, module):
    content = module.compress(pickle.dumps({"x": np.arange(3)}))
    assert contents(saved(content, None, f"a.pkl.{suffix}")) == {"x": [0, 1, 2]}
    with pytest.raises(SourceError, match="cut short"):
        open_file(saved(content[:-4], None, f"a.pkl.{suffix}"))


IMAGE, LABELS = np.eye(2, dtype="u1"), np.array([3, 4])
ROWS = [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (IMAGE, {"data": ROWS}),
        (ROWS, {"data": ROWS}),
        ([(1, 0), (0, 1)], {"data": ROWS}),
        ([np.ones(1), np.ones(2)], {"data": [[1], [1, 1]]}),
        ([LABELS, np.array([])], {"data": [[3, 4], []]}),
        (np.ones(1, "i1,f4"), {"f0": [1], "f1": [1]}),
        ({"train": {"x": IMAGE}, 7: [1, None]}, {"train/x": ROWS, "7": [1, None]}),
        ({"size": (2, 3), "name": "run", "key": b"a\0"}, {"size": [2, 3], "name": ["run"], "key": [b"a\0"]}),
        (collections.OrderedDict(x=range(2)), {"x": [0, 1]}),
        (collections.defaultdict(list, x=[2**63]), {"x": [2**63]}),
        ((IMAGE, LABELS), {"0": ROWS, "1": [3, 4]}),
        ([IMAGE, LABELS], {"0": ROWS, "1": [3, 4]}),
        (((IMAGE, LABELS),) * 2, {"0/0": ROWS, "0/1": [3, 4], "1/0": ROWS, "1/1": [3, 4]}),
        ([(IMAGE, "cat"), (IMAGE, "dog")], {"0": [ROWS, ROWS], "1": ["cat", "dog"]}),
        ([[IMAGE, 1], [IMAGE, 0]], {"0": [ROWS, ROWS], "1": [1, 0]}),
        ([{"a": {"b": 1}, "c": "x"}, {"a": {"b": 2}}], {"a/b": [1, 2], "c": ["x", None]}),
        ([{"hits": np.ones(n, "f4,i1")} for n in (0, 2)], {"hits/f0": [[], [1, 1]], "hits/f1": [[], [1, 1]]}),
        ({"events": [{"e": [1, 2.5]}, {"e": []}]}, {"events/e": [[1, 2.5], []]}),
        ([{"hits": pd.DataFrame({"e": [0.5] * n})} for n in (1, 2)], {"hits/e": [[0.5], [0.5, 0.5]]}),
        ({"y": pd.Series([3, 4], name="label")}, {"y": [3, 4]}),
        (np.ma.masked_array([1, 2], [True, False]), {"data": [None, 2]}),
        ({"day": [datetime.date(2020, 1, 2)]}, {"day": [datetime.date(2020, 1, 2)]}),
    ],
)
@pytest.mark.parametrize("trusted", [False, True])
def test_layouts(saved, value, expected, trusted):
    assert contents(saved(value), trusted=trusted) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([2**53 + 1, 0.5], "no one type"),
        ([2**64], "more than 64 bits"),
        ([np.ones(1, "f4"), np.ones(1, "f8")] * 9, "differ in type"),
        ([[[1], [1, 2]]], "unequal length"),
        ([1, "a"] * 9, "differ in type"),
        (np.ma.masked_array([[1, 2]], [[True, False]]), "partly masked"),
    ],
)
def test_what_no_type_holds_exactly_is_not_converted(saved, rows, message):
    with open_file(saved({"x": rows, "y": LABELS})) as source:
        assert message in source.fields["x"].problem


@pytest.mark.parametrize("trusted", [False, True])
def test_pickles_in_a_row(saved, trusted):
    def row(*values):
        return saved(b"".join(map(pickle.dumps, values)) + b"\n", None)

    assert contents(row({"e": 1}, {"e": 2}), trusted=trusted) == {"e": [1, 2]}
    assert contents(row([1, 2], [3]), trusted=trusted) == {"data": [1, 2, 3]}
    assert contents(row(IMAGE, LABELS), trusted=trusted) == {"0": ROWS, "1": [3, 4]}
    with open_file(row([1], [2])) as source:
        assert "2 pickles in a row" in source.notices[0]
    with pytest.raises(SourceError, match="cut short"):
        open_file(saved(pickle.dumps([1]) + pickle.dumps([2])[:-2], None), trusted=trusted)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_matrix", "coo_matrix", "csr_array", "coo_array"])
@pytest.mark.parametrize(("protocol", "trusted"), [(0, False), (4, False), (4, True)])
def test_a_sparse_matrix_is_dense_rows(saved, kind, protocol, trusted):
    repeated = scipy.sparse.coo_matrix((np.float32([1, 2, 4, 8]), ([3, 0, 3, 1], [1, 2, 1, 0])), (5, 3))
    with open_file(saved(getattr(scipy.sparse, kind)(repeated), protocol), trusted=trusted) as source:
        for box in (None, (slice(1, 4), slice(1, 3))):
            assert_box(source, "data", repeated.toarray(), box)


def test_a_joblib_file_is_called_one(tmp_path):
    joblib.dump({"x": np.arange(99.0)}, tmp_path / "a.pkl")
    with pytest.raises(SourceError, match="written by joblib"):
        open_file(tmp_path / "a.pkl")


def test_a_sparse_matrix_with_an_index_outside_it(saved):
    matrix = scipy.sparse.eye(2, format="csr")
    matrix.indices[0] = -1
    with pytest.raises(SourceError, match="outside"):
        open_file(saved(matrix))


def test_unused_objects_need_no_library(saved):
    event = pickle.dumps({"x": IMAGE, "matrix": scipy.sparse.eye(2, format="dok"), "graph": "GRAPH"}, 0)
    graph = b"cnetworkx.classes.graph\nGraph\n)\x81(dV_adj\n(dsb"
    path = saved(b"(l" + event[:-1].replace(b"VGRAPH\n", graph) + b"a.", None)
    script = """
import sys
sys.modules.update(scipy=None, networkx=None, pandas=None)
from transforms.sources.api import ReadOptions
from transforms.sources.pickle.contents import open_source
fields = open_source(sys.argv[1], ReadOptions()).fields
print(fields["x"].shape, fields["graph"].problem)
"""
    said = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert said.startswith("(1, 2, 2) row 0 needs networkx.classes.graph.Graph")


FRAME = pd.DataFrame(
    {
        "id": [2**53 + 1, 2],
        "x": [0.5, 1e300],
        "flag": [True, False],
        "y": [7.0, 8],
        "text": ["é", None],
        "objects": pd.Series(["a", np.nan], dtype=object),
        "python": pd.array([None, "a"], "string[python]"),
        "kind": pd.Categorical([None, "b"]),
        "grade": pd.Categorical([3, None]),
        "count": pd.array([None, 2**53 + 1], "Int64"),
        "arrow": pd.array([2**53 + 1, None], "int64[pyarrow]"),
        "when": pd.to_datetime(["2020-01-01", None]),
        "took": pd.to_timedelta([1, 2], "s"),
    }
)


@pytest.mark.parametrize(("protocol", "trusted"), [(2, False), (4, False), (5, False), (5, True)])
@pytest.mark.parametrize("index", [None, "when", ["id", "text"]])
def test_a_data_frame(saved, protocol, trusted, index):
    with open_file(saved(FRAME.set_index(index) if index else FRAME, protocol), trusted=trusted) as source:
        assert sorted(visible(source)) == sorted(FRAME)
        for name, series in FRAME.items():
            assert rows_of(source, name) == [None if pd.isna(value) else value for value in series], name


def test_a_data_frame_as_pandas_before_1_0_wrote_it(saved):
    def body(value):
        return pickle.dumps(value, 2)[2:-1]

    def index(values):
        start = b"cpandas.core.indexes.base\n_new_Index\ncpandas.core.indexes.base\nIndex\n"
        return start + body({"data": values, "name": None}) + b"\x86R"

    blocks = [
        {"values": np.array([[1, 2], [3, 4]]), "mgr_locs": np.array([2, 0])},
        {"values": np.array([["x", np.nan]], object), "mgr_locs": slice(1, 2, 1)},
    ]
    axes = b"(" + index(np.array([b"a", b"b", b"c"], object)) + index(np.arange(2)) + b"l"
    state = b"(]]](S'0.14.1'\n(S'axes'\n" + axes + b"S'blocks'\n" + body(blocks) + b"ddt"
    manager = b"cpandas.core.internals\nBlockManager\n)\x81" + state + b"b"
    frame = b"\x80\x02cpandas.core.frame\nDataFrame\n)\x81(S'_data'\n" + manager + b"db."
    assert contents(saved(frame, None)) == {"a": [3, 4], "b": ["x", None], "c": [1, 2]}
