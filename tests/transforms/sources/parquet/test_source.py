import datetime
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from unittest import mock

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import SourceError
from transforms.sources.api import PARSED_DTYPES, ReadOptions
from transforms.sources.parquet import reader
from transforms.sources.parquet import source as parquet


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    def opened(columns, wanted=(), **options):
        path = tmp_path_factory.mktemp("parquet") / "t.parquet"
        pq.write_table(pa.table(columns), path, **options)
        return parquet.open_source(str(path), ReadOptions(wanted_names=wanted))

    return opened


def values(source, name, start=0, stop=None, dtype=None):
    field = source.fields[name]
    dtype = dtype or field.dtype
    column = source.read({name: dtype}, (slice(start, field.shape[0] if stop is None else stop),))[name]
    samples = [column.sample(row, dtype) for row in range(len(column))]
    plain = [sample.tolist() if hasattr(sample, "tolist") else sample for sample in samples]
    return [value if present else None for value, present in zip(plain, column.presence, strict=True)]


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("kind", "rows", "dtype", "shape"),
    [
        (pa.int8(), [1, None, -128], "int8", ()),
        (pa.uint64(), [2**64 - 1, None], "uint64", ()),
        (pa.int64(), [2**53 + 1, 0], "int64", ()),
        (pa.float16(), [np.float16(0.5), None], "float16", ()),
        (pa.float64(), [0.620390625, None, 1e300], "float64", ()),
        (pa.bool_(), [True, None, False], "bool", ()),
        (pa.string(), [" é ", None, "", "NA"], "string", ()),
        (pa.binary(), [b"\xff\0", None], "bytes", ()),
        (pa.binary(2), [b"a\0", None], "bytes", ()),
        (pa.dictionary(pa.int8(), pa.string()), ["a", None, "b", "a"], "string", ()),
        (pa.timestamp("us"), [datetime.datetime(2024, 1, 2, 3, 4, 5, 6), None], "datetime64[us]", ()),
        (pa.date32(), [datetime.date(1900, 1, 2), None], "datetime64[D]", ()),
        (pa.duration("s"), [datetime.timedelta(seconds=5), None], "timedelta64[s]", ()),
        (pa.list_(pa.float32()), [[1.0, 2.0], None, [3.0, 4.0]], "float32", (2,)),
        (pa.list_(pa.int16(), 2), [[1, 2], [3, 4], [5, 6]], "int16", (2,)),
        (pa.large_list(pa.string()), [["a"], [], None, ["b", "c"]], "string", (None,)),
        (pa.list_(pa.list_(pa.int32())), [[[1, 2]], None, [[3, 4], [5, 6]]], "int32", (None, 2)),
        (pa.list_(pa.list_(pa.int32())), [[[1, 2]], [], [], [], [[3, 4], [5, 6]]], "int32", (None, 2)),
    ],
)
def test_each_type_comes_back_exactly(opened, kind, rows, dtype, shape, statistics):
    with opened({"x": pa.array(rows, kind)}, row_group_size=2, write_statistics=statistics) as source:
        field = source.fields["x"]
        assert (field.dtype, field.shape, field.optional) == (dtype, (len(rows), *shape), None in rows)
        assert values(source, "x") == rows
        assert values(source, "x", 1, 1) == []


def test_structs_maps_and_lists_of_structs(opened):
    source = opened(
        {
            "a": [{"b": 1, "c": {"d": "x"}}, None],
            "jets": [[{"pt": 1.5, "q": 1}, {"pt": 2.5, "q": -1}], None],
            "m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
            "a.b": [7, 8],
        }
    )
    assert {name: values(source, name) for name in source.fields} == {
        "a/b": [1, None],
        "a/c/d": ["x", None],
        "jets/pt": [[1.5, 2.5], None],
        "jets/q": [[1, -1], None],
        "m/key": [["k"], []],
        "m/value": [[1], []],
        "a.b": [7, 8],
    }


def test_tensors_and_boxes_inside_rows(opened):
    cubes = np.arange(24, dtype="f4").reshape(2, 3, 4)
    source = opened({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(cubes)})
    box = (slice(1, 2), slice(0, 2), slice(2, 4))
    assert source.fields["x"].shape == cubes.shape
    np.testing.assert_array_equal(source.read({"x": "float32"}, box)["x"].dense(), cubes[box])


def test_decimals_are_exact(opened):
    long = Decimal("12345678901234567890.123456789")
    source = opened(
        {
            "price": pa.array([Decimal("0.07"), None], pa.decimal128(10, 2)),
            "id": pa.array([Decimal(2**53 + 1), None], pa.decimal128(18, 0)),
            "long": pa.array([long, None], pa.decimal128(38, 9)),
        }
    )
    assert [values(source, name) for name in source.fields] == [
        [0.07, None],
        [2**53 + 1, None],
        [str(long), None],
    ]
    assert "dtype: float64" in source.fields["long"].warning
    assert values(source, "long", dtype="float64") == [float(long), None]
    with pytest.raises(SourceError, match="row 0, column 'long'"):
        values(source, "long", dtype="int64")


def test_a_column_of_nulls_fits_any_type(opened):
    source = opened({"x": pa.nulls(2)})
    assert (source.fields["x"].candidate_dtypes, source.fields["x"].optional) == (PARSED_DTYPES, True)
    assert values(source, "x", dtype="string") == values(source, "x", dtype="int64") == [None, None]


def test_a_name_that_two_columns_have_is_a_problem_of_those_alone(opened):
    twice = opened(pa.table([[1], [2], [3]], names=["x", "x", "y"]))
    assert "more than one column" in twice.fields["x"].problem
    assert values(twice, "y") == [3]


def test_an_unnamed_pandas_index_is_hidden_and_times_are_utc(opened):
    times = pa.array([datetime.datetime.fromisoformat("2024-01-01T01:00+01:00")])
    source = opened(pa.Table.from_pandas(pd.DataFrame(index=["a"])).add_column(0, "t", times))
    assert [field.hidden for field in source.fields.values()] == [False, True]
    assert values(source, "t") == [datetime.datetime(2024, 1, 1)]


@given(
    st.lists(st.none() | st.lists(st.integers(-5, 5), max_size=3), max_size=40),
    st.integers(1, 30),
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=6),
)
def test_any_ranges_from_any_threads(opened, rows, group, ranges):
    ranges = [sorted(min(end, len(rows)) for end in pair) for pair in ranges]
    with opened({"x": pa.array(rows, pa.list_(pa.int8()))}, row_group_size=group) as source:
        opener = pickle.loads(pickle.dumps(source.opener()))
    with opener() as source, ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda pair: values(source, "x", *pair), ranges))
    assert found == [rows[start:stop] for start, stop in ranges]


def test_a_huge_row_group_is_read_once_in_small_batches(opened, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 1 << 16)
    monkeypatch.setattr(parquet, "SEEKABLE_GROUP_BYTES", 1 << 20)
    numbers = np.random.default_rng(0).normal(size=3_000_000)
    source = opened({"x": numbers}, row_group_size=len(numbers))
    assert source.opener() is None
    before = pa.total_allocated_bytes()
    for start in range(0, len(numbers), 100_000):
        rows = slice(start, start + 100_000)
        np.testing.assert_array_equal(source.read({"x": "float64"}, (rows,))["x"].values, numbers[rows])
        assert pa.total_allocated_bytes() - before < numbers.nbytes / 3


def test_a_remote_file_and_damaged_ones():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"x": np.arange(1000)}), sink, write_page_checksum=True)
    data = sink.getvalue().to_pybytes()

    def read(data):
        fsspec.filesystem("memory").pipe("/tables/t.parquet", data)
        with parquet.open_source("memory://tables/t.parquet", ReadOptions()) as source:
            return values(source, "x")

    assert read(data) == list(range(1000))
    for damaged in (b"", data[:-9], data[:500] + bytes([data[500] ^ 1]) + data[501:]):
        with pytest.raises(SourceError, match="not a sound Parquet file"):
            read(damaged)


def everything(source):
    with pickle.loads(pickle.dumps(source.opener()))() as worker:
        return {name: values(worker, name) for name in source.fields}


def test_uneven_lists_and_nulls_in_lists_lose_nothing(opened):
    source = opened({"x": [[[1], [2, 3]], None, [None, []]], "t": [["a", None], [""], None]})
    assert everything(source) == {
        "x": [[1, 2, 3], None, []],
        "x/lengths": [[1, 2], None, [-1, 0]],
        "t": [["a", ""], [""], None],
        "t/present": [[True, False], [True], None],
    }
    assert not source.warnings_about(list(source.fields))
    with pytest.raises(SourceError, match="add `t/present: "):
        source.verify(["t"])
    with pytest.raises(SourceError, match="add `x/lengths: "):
        source.verify(["x"])
    source.verify(["t", "t/present", "x", "x/lengths"])


def test_a_regular_file_gives_the_parts_that_the_recipe_names(opened):
    source = opened({"x": [[[1, 2], [3, 4]]]}, wanted=("x", "x/lengths", "x/present"))
    assert everything(source) == {"x": [[1, 2, 3, 4]], "x/lengths": [[2, 2]], "x/present": [[True] * 4]}


@pytest.mark.parametrize(
    "value",
    [True, b"a", Decimal("1.5"), Decimal("1" * 25), datetime.date(2020, 1, 2), datetime.timedelta(1), None],
)
def test_a_null_in_a_list_of_any_type(opened, value):
    assert everything(opened({"x": [[value, None]]}))["x/present"] == [[value is not None, False]]


def _lists(inner):
    return st.none() | st.lists(inner, max_size=3)


@given(st.lists(_lists(_lists(_lists(st.none() | st.text("ab", max_size=1)))), min_size=1, max_size=6))
def test_nested_lists_can_be_put_together_again(opened, rows):
    names = ("x", "x/present", "x/lengths_1", "x/lengths_2")
    kind = pa.list_(pa.list_(pa.list_(pa.string())))
    found = everything(opened({"x": pa.array(rows, kind)}, wanted=names, row_group_size=4))

    def grouped(items, lengths):
        rest = iter(items)
        return [None if length < 0 else [next(rest) for _ in range(length)] for length in lengths]

    def whole(texts, present, outer, inner):
        items = [text if there else None for text, there in zip(texts, present, strict=True)]
        return grouped(grouped(items, inner), outer)

    parts = zip(*(found[name] for name in names), strict=True)
    assert [None if part[0] is None else whole(*part) for part in parts] == rows


FAR = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), None, datetime.datetime(1, 1, 1)]


def test_int96_times_keep_far_years_and_nanoseconds(opened):
    columns = {
        "far": FAR,
        "in": [{"list": FAR}] * 3,
        "fine": pa.array([1, None, 10**18 + 1], pa.timestamp("ns")),
    }
    source = opened(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    found = everything(source)
    assert (found["far"], found["fine"]) == (FAR, [1, None, 10**18 + 1])
    assert found["in/list"][0][::2] == FAR[::2]
    assert (source.fields["far"].dtype, source.fields["fine"].dtype) == ("datetime64[us]", "datetime64[ns]")


def test_int96_times_with_both_far_years_and_nanoseconds_are_refused(tmp_path):
    path = tmp_path / "t.parquet"
    table = pa.table({"t": FAR[:1]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, compression="none")
    stored = (86_400 * 10**9 - 1000).to_bytes(8, "little")
    path.write_bytes(path.read_bytes().replace(stored, (86_400 * 10**9 - 1).to_bytes(8, "little")))
    with parquet.open_source(str(path), ReadOptions()) as source:
        assert "both nanoseconds and times outside" in source.fields["t"].problem


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize(("null_lists", "null_items"), [*itertools.product([True, False], repeat=2)])
@pytest.mark.parametrize("last", [[7.0], [], None, [None]])
def test_a_lists_footer_says_what_its_rows_would(opened, last, null_lists, null_items, dictionary):
    last = [5.0] if (last is None and not null_lists) or (last == [None] and not null_items) else last
    kind = pa.list_(pa.field("element", pa.float32(), null_items))
    rows = [[1.0], [2.0, 3.0], *[[4.0]] * 40, last]
    table = pa.table({"x": rows}, pa.schema([pa.field("x", kind, null_lists)]))
    options = {"row_group_size": 10, "use_dictionary": dictionary}
    with opened(table, **options) as counted, opened(table, write_statistics=False, **options) as read:
        assert counted.fields == read.fields
        assert counted.fields["x"].optional == (last is None)


@pytest.mark.parametrize(
    ("writer", "is_believed"), [(b"parquet-cpp-arrow", True), (b"some-other-writer", False)]
)
def test_opening_decodes_few_ragged_lists_if_their_writer_counts_nulls(
    tmp_path, monkeypatch, writer, is_believed
):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": [[1], [2, 3]] * 500}), path, row_group_size=100)
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp-arrow", writer))
    cursor = mock.Mock(side_effect=reader._decode)
    monkeypatch.setattr(reader, "_decode", cursor)
    with parquet.open_source(str(path), ReadOptions()) as source:
        assert (source.fields["x"].shape, source.fields["x"].nbytes) == ((1000, None), 1500 * 8)
    assert cursor.call_count == (1 if is_believed else 10)


def test_a_writers_name_that_is_not_text_is_damage(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": [[1], [2, 3]] * 500}), path, row_group_size=100)
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp-arrow", b"parquet\xd3cpp-arrow"))
    with pytest.raises(SourceError, match="Parquet"):
        parquet.open_source(str(path), ReadOptions())


def test_a_damaged_footer_never_aborts_the_process(tmp_path):
    table, path = pa.table({"x": [0.5, None], "l": [[1], [2, 3]]}), tmp_path / "t.parquet"
    pq.write_table(table, path, store_schema=False)
    data, refused = path.read_bytes(), 0
    for place in range(len(data) - 8 - pq.read_metadata(path).serialized_size, len(data) - 8):
        path.write_bytes(data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :])
        try:
            parquet.open_source(str(path), ReadOptions()).close()
        except SourceError:
            refused += 1
    assert refused > 50
