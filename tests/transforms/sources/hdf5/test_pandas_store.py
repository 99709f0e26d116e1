import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from tests.transforms.sources.arrays import lists_of, open_file, reopened, rows_of, visible

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")

FRAME = pd.DataFrame(
    {
        "id": [2**53 + 1, 2, 3],
        "x": [0.5, 1e300, 2],
        "small": np.float32([1, 2, 3]),
        "y": [7.0, 8, 9],
        "flag": [True, False, True],
        "name": ["nan", None, "é."],
        "when": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
        "local": pd.date_range("2020", periods=3, tz="Europe/Paris"),
        "took": pd.to_timedelta([1, 2, 3], "s"),
    }
)


def frame_for(layout):
    """Return what this pandas can write. Its tables of version 2 mix up "nan" and missing text."""
    is_faithful = layout == "fixed" or not pd.__version__.startswith("2.")
    return FRAME if is_faithful else FRAME.assign(name=["a", "b", "é."])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def assert_columns(path, frame, prefix=""):
    with open_file(path, scratch=str(path.with_name("scratch"))) as source, reopened(source) as worker:
        for name, series in frame.items():
            if isinstance(series.dtype, pd.DatetimeTZDtype):
                series = series.dt.tz_convert(None)
            expected = [None if pd.isna(value) else value for value in series]
            assert (
                rows_of(source, f"{prefix}{name}") == rows_of(source, f"{prefix}{name}", worker) == expected
            )
            if isinstance(series.dtype, np.dtype) and series.dtype != object:
                assert source.fields[f"{prefix}{name}"].dtype == series.dtype.name
        return visible(source)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"complevel": 1, "complib": "blosc"},
        {"format": "table"},
        {"format": "table", "data_columns": True, "complevel": 1},
        {"format": "table", "nan_rep": "-", "encoding": "latin-1"},
    ],
)
def test_columns_by_name(path, options):
    frame = FRAME
    if "complib" in options:  # pandas fails to compress a block of times.
        frame = FRAME.drop(columns=["when", "local", "took"])
    frame.to_hdf(path, key="df", **options)
    assert assert_columns(path, pd.read_hdf(path)) == list(frame)


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("index", ["id", "name", "local", ["id", "small"]])
def test_a_named_index_is_a_column(path, layout, index):
    frame_for(layout).set_index(index).to_hdf(path, key="df", format=layout)
    assert sorted(assert_columns(path, frame_for(layout))) == sorted(FRAME)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_several_keys_a_series_and_numbered_columns(path, layout):
    pd.DataFrame(np.eye(2)).to_hdf(path, key="train", format=layout)
    frame_for(layout)["name"].to_hdf(path, key="deep/names", format=layout)
    assert assert_columns(path, pd.DataFrame(np.eye(2)), "train/") == [
        "deep/names/name",
        "train/0",
        "train/1",
    ]
    assert_columns(path, frame_for(layout)[["name"]], "deep/names/")


def test_categories(path):
    frame = pd.DataFrame({"a": ["b", None, "a"], "n": [5, 7, 5], "none": [None] * 3}).astype("category")
    frame.to_hdf(path, key="df", format="table")
    assert assert_columns(path, frame) == list(frame)


def test_a_table_from_before_pandas_recorded_each_columns_missing_text(path):
    pd.DataFrame({"name": ["abc", None]}).to_hdf(path, key="df", format="table", nan_rep="nan")
    with h5py.File(path, "a") as file:
        if "data_col_nan_rep" in file["df"].attrs:
            del file["df"].attrs["data_col_nan_rep"]
    assert_columns(path, pd.DataFrame({"name": ["abc", None]}))


def test_ragged_cells_periods_and_no_rows(path):
    periods = pd.period_range("2020", periods=2, freq="M")
    pd.DataFrame({"hits": [np.ones(1), np.zeros(2)]}, periods).to_hdf(path, key="a")
    FRAME.iloc[:0].to_hdf(path, key="b")
    with open_file(path) as source:
        assert lists_of(source, "a/hits") == [[1], [0, 0]]
        assert "periods" in source.fields["a/index"].problem
        assert [source.fields[f"b/{name}"].shape for name in FRAME] == [(0,)] * len(FRAME.columns)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickles_in_attributes_and_cells_never_run(path, tmp_path):
    payload = MakesAFolder(tmp_path / "ran")
    pd.DataFrame({"x": [1], "cell": [payload]}).to_hdf(path, key="df")
    with h5py.File(path, "a") as file:
        file["df/axis0"].attrs["name"] = file["df"].attrs["note"] = np.bytes_(pickle.dumps(payload, 0))
    with open_file(path) as source:
        assert lists_of(source, "x") == [1] and "source.trusted" in source.fields["cell"].problem
    assert not (tmp_path / "ran").exists()


def test_bools_of_one_bit_are_read_whatever_version_of_pytables_is_installed(tmp_path):
    # The type that PyTables 3.12 writes. h5py has no call that sets a bit field's precision.
    bit = h5py.h5t.decode(h5py.h5t.STD_B8LE.encode()[:-2] + b"\1\0")
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 3)
    record.insert(b"n", 0, h5py.h5t.STD_U8LE)
    record.insert(b"flags", 1, h5py.h5t.array_create(bit, (2,)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        space = h5py.h5s.create_simple((2,))
        h5py.h5a.create(file.id, b"on", bit, space).write(np.uint8([1, 0]), mtype=bit)
        h5py.h5d.create(file.id, b"x", bit, space).write(space, space, np.uint8([0, 1]), bit)
        h5py.h5d.create(file.id, b"t", record, space).write(
            space, space, np.uint8([7, 1, 0, 9, 0, 1]), record
        )
    with open_file(tmp_path / "a.h5") as source:
        found = [lists_of(source, name) for name in ("@on", "x", "t/n", "t/flags")]
        assert found == [[1, 0], [0, 1], [7, 9], [[1, 0], [0, 1]]]
        assert source.read({"t/n": "uint8"}, (slice(1, 2),))["t/n"].values.tolist() == [9]
