"""Files that could pass for other data than they hold, and what a run says of them."""

import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

from shardwright import ShardwrightError
from tests.beam_jobs.job.nightly import aged
from tests.transforms.read.trees import rows


def save_netcdf(path, unlimited=(), **variables):
    import xarray

    data = xarray.Dataset(
        {name: (axes, np.random.default_rng(0).random([3] * len(axes))) for name, axes in variables.items()}
    )
    data.to_netcdf(path, engine="netcdf4", unlimited_dims=unlimited)
    return data


@pytest.mark.parametrize("unlimited", [(), ("time",)])
def test_dimensions_that_only_have_equal_lengths_are_told_apart(job, unlimited):
    data = save_netcdf(job.raw / "a.nc", unlimited, t=("time", "lat", "lon"), oro=("lat", "lon"))
    error = job.refused()
    assert "'oro' is cut along lat and 't' along time" in error and "oro: {per: file}" in error
    job.use_recipe(features={"t": {}, "oro": {"shape": [3]}})
    assert job.run("--strict", "--dry-run")["samples"] == 3
    job.use_recipe(features={"t": {}, "oro": {"per": "file"}})
    job.run("--strict")
    assert rows(job.out, "t", "oro") == [(t.tolist(), data.oro.values.tolist()) for t in data.t.values]


def test_arrays_along_one_dimension_give_no_warning(job):
    save_netcdf(job.raw / "a.nc", t=("time", "lat", "lon"), wind=("time", "lon"))
    assert job.run("--strict")["samples"] == 3


def test_dimensions_that_were_lost_in_a_copy_give_no_warning(job):
    save_netcdf(job.base / "a.nc", t=("time", "lat", "lon"), wind=("time", "lon"))
    with h5py.File(job.base / "a.nc") as old, h5py.File(job.raw / "a.h5", "w") as new:
        for name in old:
            old.copy(name, new)
    assert job.run("--strict")["samples"] == 3


def test_an_empty_cell_that_takes_a_vector_with_it_stops_the_run(job):
    path = job.add_text("a.csv", "t1,t2,t3,u\n1,2,3,4\n5,,7,8\n")
    job.use_recipe(features={"v": {"expr": "2 * columns('t1', 't3')"}})
    assert "'t2' has empty cells, and in their rows all of 'v' would be absent" in job.refused()
    job.use_recipe(
        features={"v": {"expr": "stack(t1, fill(t2, nan), t3)"}, "w": {"expr": "columns('t3', 'u')"}}
    )
    job.run("--strict")
    np.testing.assert_array_equal([v for (v,) in rows(job.out, "v")], pd.read_csv(path).to_numpy()[:, :3])


def save_table(job, name, x, y):
    table, path = pd.DataFrame({"x": x, "Y": y}), job.raw / name
    (table.to_csv if name.endswith(".csv") else table.to_parquet)(path, index=False)
    aged(path)


def use_splits(job, label="y", missing="drop", **recipe):
    source, weights = {"path": "raw/{split}_*"}, {"label": label} | ({"missing": missing} if missing else {})
    job.use_recipe(source=source, splits={"names": ["train", "test"]}, weights=weights, **recipe)


@pytest.mark.parametrize(
    ("suffix", "recipe"),
    [
        ("csv", {}),
        ("csv", {"missing": None}),
        ("parquet", {}),
        ("csv", {"label": "big", "features": {"x": {}, "big": {"expr": "Y > 0"}}}),
    ],
)
def test_a_wholly_empty_label_makes_a_split_for_predictions(job, suffix, recipe):
    save_table(job, f"train_1.{suffix}", [1, 2], [0, 1])
    save_table(job, f"test_1.{suffix}", [3, 4], [np.nan] * 2)
    use_splits(job, **recipe)
    job.run("--strict", inputs=[])
    assert rows(job.out, "x", split="test") == [(3,), (4,)]


def test_a_file_with_an_empty_label_is_dropped_from_a_split_that_has_labels(job):
    save_table(job, "train_1.csv", [1, 2], [0, 1])
    save_table(job, "test_1.csv", [3], [np.nan])
    save_table(job, "test_2.csv", [4, 5], [0, 1])
    use_splits(job)
    job.run(inputs=[])
    save_table(job, "test_3.csv", [6], [np.nan])
    assert list(job.run(inputs=[])["counters"].values()) == [1]
    assert rows(job.out, "x", "Y", split="test") == [(4, 0), (5, 1)]
    assert job.run(inputs=[])["action"] == "nothing"


@pytest.mark.parametrize("separator", ["\t", " "])
def test_row_names_below_a_short_header_are_an_index(job, separator):
    path = job.add_text("a.tsv", "s1 s2\ng1 1 2\ng2 3 4\n".replace(" ", separator))
    job.use_recipe(features={"column_1": {}, "s1": {}, "s2": {}})
    job.run("--strict")
    assert rows(job.out, "column_1", "s1", "s2") == list(
        pd.read_csv(path, sep=separator).itertuples(name=None)
    )


def test_a_short_header_with_commas_is_told_what_to_do(job):
    job.add_text("a.csv", "s1,s2\ng1,1,2\ng2,3,4\n")
    assert "put a separator in front of the column names" in job.refused()


def test_dates_with_points_are_text_without_a_warning(job):
    path = job.add_text("a.csv", "day,x\n14.03.2024,1\n1.4.2024,2\n")
    job.run("--strict")
    assert rows(job.out, "day", "x") == list(pd.read_csv(path).itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("name", "member", "advice"),
    [
        ("a.xlsx", "xl/workbook.xml", "Save the sheet as CSV"),
        ("a.zip", "a.txt", "No built-in format reads a.txt"),
        ("a.zip", "x.npy", "has the format npz"),
    ],
)
def test_only_an_archive_of_arrays_is_called_npz(job, name, member, advice):
    with zipfile.ZipFile(job.raw / name, "w") as archive:
        archive.writestr(member, "")
    assert advice in job.refused()


def test_a_list_with_an_item_for_each_row_that_makes_no_array_stops_the_run(tmp_path, run):
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps({"x": np.zeros((30, 2)), "tags": [{n} for n in range(30)]}))
    with pytest.raises(ShardwrightError, match="'tags': row 0 holds set"):
        run(path)
    assert list(run(path, leave_out=["tags"]).features) == ["x"]
