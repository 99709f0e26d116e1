"""Array files that can be misread give the right values, or stop with lines that work."""

import gzip
import io
import pickle
import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import yaml

from shardwright.errors import ShardwrightError
from shardwright.format.meaning import Missing
from tests.transforms.sources.arrays import assert_box, lists_of, open_file, visible

X, Y = np.arange(30.0).reshape(6, 5), np.arange(6) % 2
SAVED_BY_MATLAB = Path(scipy.io.__file__).parent / "matlab/tests/data"


def values(dataset, name):
    return [np.asarray(sample[name]).tolist() for sample in dataset.samples("train")]


def readings(run, path, **recipe):
    """Convert with each recipe line that a stop gives."""
    with pytest.raises(ShardwrightError) as stop:
        run(path, **recipe)
    lines = re.findall(r"`((?:features|source): \{.*?\})`", str(stop.value), re.DOTALL)
    return [run(path, **recipe, **yaml.safe_load(line.replace(", ...", ""))) for line in lines]


def save_netcdf(path, stored, units="days since 2020-01-01", times=None, fill=None, **attributes):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(stored))
        time = file.createVariable("time", "f8", "time")
        time[:], time.units = times or range(len(stored)), units
        variable = file.createVariable("v", stored.dtype, "time", fill_value=fill)
        variable[:] = stored
        variable.setncatts(attributes)
    return path


def test_packed_files_are_unpacked_each_by_its_own_scale(tmp_path, run):
    save_netcdf(tmp_path / "a.nc", np.int16([1000]), scale_factor=0.25, add_offset=40.0)
    save_netcdf(tmp_path / "b.nc", np.int16([2000]), scale_factor=0.125, add_offset=40.0)
    assert values(run(tmp_path / "*.nc"), "v") == [290, 290]
    assert values(run(tmp_path / "*.nc", source={"decode": False}), "v") == [1000, 2000]


@pytest.mark.parametrize("attributes", [{}, {"scale_factor": 1.0, "add_offset": 0.0}])
def test_a_mask_keeps_its_dtype_and_its_class_255(tmp_path, attributes):
    with open_file(save_netcdf(tmp_path / "a.nc", np.uint8([0, 255]), **attributes)) as source:
        assert_box(source, "v", np.uint8([0, 255]))
        assert source.fields["v"].meaning.missing is None


@pytest.mark.parametrize("scaling", [{}, {"scale_factor": np.float32(0.1)}, {"scale_factor": -2.0}])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"fill": 7},
        {"missing_value": np.int16([7, 100])},
        {"valid_range": np.int16([0, 100])},
        {"valid_min": np.int16(7)},
        {"_Unsigned": "True", "fill": -1, "valid_max": np.int16(-5)},
    ],
)
def test_what_is_missing_is_what_netcdf4_masks(tmp_path, scaling, attributes):
    import netCDF4

    path = save_netcdf(tmp_path / "a.nc", np.int16([-32767, -3, -1, 7, 100, 101]), **scaling, **attributes)
    with netCDF4.Dataset(path) as file, open_file(path) as source:
        expected, found = file["v"][:], np.array(lists_of(source, "v"), source.fields["v"].dtype)
        mask = (source.fields["v"].meaning.missing or Missing()).mask(found)
    assert mask.tolist() == np.ma.getmaskarray(expected).tolist()
    np.testing.assert_allclose(found[~mask], expected.compressed(), rtol=1e-6)


def test_times_in_different_units_stop_or_are_read_in_one(tmp_path, run):
    save_netcdf(tmp_path / "a.nc", np.float32([1, 2]))
    save_netcdf(tmp_path / "b.nc", np.float32([3, 4]), "hours since 2021-1-1 00:00:00")
    with pytest.raises(ShardwrightError, match="hours since 2021"):
        run(tmp_path / "*.nc", features={"time": {}})
    samples = run(tmp_path / "*.nc", features={"time": {"from": "time/datetime"}}).samples("train")
    expected = np.array(["2020-01-01", "2020-01-02", "2021-01-01", "2021-01-01T01"], "M8[us]")
    assert [sample["time"] for sample in samples] == list(expected)


def test_equal_times_are_equal_labels_in_any_unit(tmp_path):
    def axes(units, times):
        with open_file(save_netcdf(tmp_path / "a.nc", np.float32([1, 2]), units, times)) as source:
            return source.fields["v"].meaning.axes

    assert axes("days since 2020-01-01", [1, 2]) == axes("hours since 2020-01-02", [0, 24])
    assert axes("days since 2020-01-01", [1, 2]) != axes("days since 2021-01-01", [1, 2])


def test_genes_in_another_order_stop(tmp_path, run):
    for name, genes in (("a", "pqrst"), ("b", "qprst")):
        with h5py.File(tmp_path / f"{name}.h5ad", "w") as file:
            file["X"], file["var/_index"], file["obs/_index"] = X, list(genes), list(name * 6)
            file["var"].attrs["_index"] = file["obs"].attrs["_index"] = "_index"
    with pytest.raises(ShardwrightError, match="order"):
        run(tmp_path / "*.h5ad")


@pytest.mark.parametrize(("chunks", "written"), [(None, 0), ((2,), 0), ((2,), 4)])
def test_what_was_never_written_is_zeros_only_if_that_is_said(tmp_path, run, chunks, written):
    for name, fill in (("a.h5", None), ("chosen.h5", 0)):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("y", (6,), "i4", chunks=chunks, fillvalue=fill)[:written] = 1
    [zeros] = readings(run, tmp_path / "a.h5")
    assert (
        values(zeros, "y") == values(run(tmp_path / "chosen.h5"), "y") == [1] * written + [0] * (6 - written)
    )


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_rows_after_an_npy_array_stop(tmp_path, run, compress):
    np.save(saved := io.BytesIO(), X)
    (tmp_path / "a.npy").write_bytes(compress(saved.getvalue() + X.tobytes()))
    with pytest.raises(ShardwrightError, match="240 bytes follow"):
        run(tmp_path / "a.npy")


@pytest.mark.parametrize("x", [X, X[:, 0]])
def test_a_row_vector_is_a_vector(tmp_path, run, x):
    scipy.io.savemat(tmp_path / "a.mat", {"X": x, "y": Y, "fs": 250})
    dataset = run(tmp_path / "a.mat", weights={"label": "y"})
    assert (values(dataset, "X"), values(dataset, "y")) == (x.tolist(), Y.tolist())


def test_one_signal_with_its_one_hot_label_is_one_sample(tmp_path, run):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X.ravel(), "y": [0, 1, 0]})
    assert values(run(tmp_path / "a.mat", target="y"), "x") == [X.ravel().tolist()]


def test_the_matlab_class_decides_the_dtype(tmp_path):
    with open_file(SAVED_BY_MATLAB / "testmatrix_7.4_GLNX86.mat") as source:
        assert source.fields["testmatrix"].dtype == "float64"
    path, large = tmp_path / "a.mat", 2**24 + 1
    scipy.io.savemat(path, {"z": [[1j]], "s": {"single": np.complex64([[2j]]), "on": [[True]]}})
    # MATLAB stores a double that is a whole number as an integer.
    real = struct.pack("<IId", 9, 8, 0)
    path.write_bytes(path.read_bytes().replace(real, struct.pack("<IIii", 5, 4, large, 0), 1))
    with open_file(path) as source:
        assert_box(source, "z", np.complex128([[large + 1j]]))
        assert_box(source, "s/single", np.complex64([[2j]]))
        assert_box(source, "s/on", np.array([[True]]))


def test_functions_beside_arrays_are_left_out(run):
    path = SAVED_BY_MATLAB / "some_functions.mat"
    with open_file(path) as source:
        assert visible(source) == ["a", "b", "c"]
    assert values(run(path), "a") == scipy.io.loadmat(path)["a"].tolist()


@pytest.mark.parametrize("stored", [np.asarray, np.transpose])
def test_the_label_tells_along_which_axis_matlab_7_3_has_its_samples(tmp_path, run, stored):
    with h5py.File(tmp_path / "a.mat", "w") as file:
        for name, array in (("X", X), ("y", Y[:, None])):
            file[name] = stored(array)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    assert values(run(tmp_path / "a.mat", weights={"label": "y"}), "X") == X.tolist()
    with h5py.File(tmp_path / "a.mat", "a") as file:
        del file["y"]
    found = [values(dataset, "X") for dataset in readings(run, tmp_path / "a.mat")]
    assert found == [stored(X).T.tolist(), stored(X).tolist()]


def test_a_square_sparse_matrix_of_no_stated_format(tmp_path, run):
    matrix = scipy.sparse.csc_matrix(X[:5])
    parts = {f"m_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "a.npz", **parts)
    assert [values(each, "m") for each in readings(run, tmp_path / "a.npz")] == [
        X[:5].T.tolist(),
        X[:5].tolist(),
    ]


def test_a_pickled_list_of_two_arrays(tmp_path, run):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([X, -X]))
    pair, samples = readings(run, tmp_path / "a.pkl")
    assert [values(pair, "x"), values(pair, "y")] == values(samples, "data") == [X.tolist(), (-X).tolist()]


def test_pickles_in_a_row_that_may_be_batches(tmp_path, run):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"x": X[:4]}) + pickle.dumps({"x": X[4:]}))
    batches, samples = readings(run, tmp_path / "a.pkl")
    assert (values(batches, "x"), values(samples, "x")) == (X.tolist(), [X[:4].tolist(), X[4:].tolist()])
