"""SciPy, anndata and xarray judge what the conventions make of a file."""

import contextlib
import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import rules_of_numpy_2, values
from tests.transforms.sources.arrays import assert_box, lists_of, open_file, reopened, visible
from transforms.sources.cache import SourceCache

MATRIX = scipy.sparse.random(9, 6, 0.3, "csr", np.float32, random_state=0)
PARTS = ("data", "indices", "indptr", "shape")


def prefixed(path, matrix, save=np.savez):
    with open(path, "wb") as file:
        save(file, y=np.arange(9), **{f"m_{part}": getattr(matrix, part) for part in PARTS})
    return "m"


def prefixed_and_compressed(path, matrix):
    return prefixed(path, matrix, np.savez_compressed)


def in_a_group(path, matrix):
    with h5py.File(path, "w") as file:
        for part in PARTS[:3]:
            file.create_dataset(f"m/{part}", data=getattr(matrix, part), compression="gzip")
        file["m"].attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
    return "m"


def ten_x(path, matrix):
    with h5py.File(path, "w") as file:
        for part in PARTS:
            file[f"matrix/{part}"] = getattr(matrix.T.tocsc(), part)
        file["matrix/barcodes"] = np.zeros(min(9, matrix.shape[0]), "S4")
    return "matrix"


def pickled(path, matrix):
    path.write_bytes(pickle.dumps({"m": matrix, "y": np.arange(9)}))
    return "m"


def saved_by_scipy(path, matrix):
    with open(path, "wb") as file:
        scipy.sparse.save_npz(file, matrix)
    return "data"


WAYS = [prefixed, prefixed_and_compressed, in_a_group, ten_x, pickled, saved_by_scipy]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_sparse_matrix_gives_dense_rows(tmp_path, way, kind, shared):
    name = way(tmp_path / "a", MATRIX.asformat(kind))
    with open_file(tmp_path / "a", scratch=str(tmp_path / "scratch") if shared else None) as source:
        assert set(visible(source)) - {"y", "matrix/barcodes"} == {name}
        with reopened(source) as again:
            for reader in (source, again):
                assert_box(reader, name, MATRIX.toarray())
                assert_box(reader, name, MATRIX.toarray(), (slice(2, 7), slice(1, 4)))
                if "y" in source.fields:
                    assert_box(reader, "y", np.arange(9))


@pytest.mark.parametrize("way", WAYS)
def test_a_matrix_of_terabytes_is_never_dense(tmp_path, way):
    name = way(tmp_path / "a", scipy.sparse.eye(10**4, 10**8, format="csr"))
    with open_file(tmp_path / "a", scratch=str(tmp_path / "scratch")) as source, reopened(source) as again:
        assert source.fields[name].nbytes == 8 * 10**12
        assert again.read({name: "float64"}, (slice(7, 8), slice(6, 9)))[name].values.tolist() == [0, 1, 0]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 10**6


@pytest.mark.parametrize(("part", "place", "value"), [("indices", 0, 6), ("indptr", 0, 1), ("indptr", 4, 99)])
def test_parts_that_do_not_fit_are_refused(tmp_path, part, place, value):
    matrix = MATRIX.copy()
    getattr(matrix, part)[place] = value
    prefixed(tmp_path / "a", matrix)
    with pytest.raises(SourceError, match=r"^'m': .*Save"):
        assert_box(open_file(tmp_path / "a"), "m", MATRIX.toarray())


@pytest.fixture
def cells(tmp_path):
    import anndata
    import pandas as pd

    with pd.option_context("future.infer_string", False):  # anndata cannot write pandas' new strings.
        columns = {"kind": pd.Categorical(["b", "t", None] * 3), "n": pd.array([1, None, 3] * 3, "Int32")}
        obs = pd.DataFrame(columns, index=list("abcdefghi"))
        data = anndata.AnnData(MATRIX, obs, uns={"nine": np.arange(9)})
        data.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def test_anndata_converts_with_the_cell_type_as_the_label(cells, run):
    dataset = run(cells, weights={"label": "obs/kind", "missing": "drop"})
    assert set(dataset.features) >= {"X", "obs/kind", "obs/n", "obs/_index"}
    assert not [name for name in dataset.features if name.startswith(("uns", "var", "X/", "obs/kind/"))]
    assert dataset.class_counts("train") == {"b": 3, "t": 3}
    samples = list(dataset.samples("train"))
    np.testing.assert_array_equal([sample["X"] for sample in samples], MATRIX.toarray()[np.arange(9) % 3 < 2])
    assert [sample.get("obs/n") for sample in samples] == [1, None] * 3
    assert run(cells, features={"values": {"from": "X/data"}}).count("train") == MATRIX.nnz


def test_older_categoricals_give_names(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["obs/kind"], file["obs/__categories/kind"] = np.int8([1, -1, 0]), ["b", "t"]
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    with open_file(tmp_path / "a.h5ad") as source:
        assert list(source.fields) == ["obs/__categories/kind", "obs/kind", "obs/kind/codes"]
        assert visible(source) == ["obs/kind"]
        assert lists_of(source, "obs/kind", reopened(source)) == ["t", None, "b"]
        assert lists_of(source, "obs/kind/codes") == [1, -1, 0]


def test_packed_netcdf_is_decoded_to_the_bits_that_xarray_gives(tmp_path):
    import netCDF4
    import xarray

    f4, f8 = np.float32, np.float64
    packings = [{}, {"scale_factor": f4(0.1)}, {"scale_factor": f8(0.1)}, {"add_offset": f4(0.3)}]
    packings += [{"scale_factor": a(0.1), "add_offset": b(273.15)} for a in (f4, f8) for b in (f4, f8)]
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 4)
        for dtype in ("i1", "u2", "i4", "f4"):
            values = np.array([-100 * 256 ** (int(dtype[1]) - 1), -1, 7, 100]).astype(dtype)
            extras = [{}, {"missing_value": values[2]}, *[{"_Unsigned": "true"}] * (dtype[0] == "i")]
            for settings in (packing | extra for packing in packings for extra in extras):
                for fill in (None, values[1]):
                    variable = file.createVariable(f"v{len(file.variables)}", dtype, "n", fill_value=fill)
                    variable[:] = values
                    variable.setncatts(settings)
    with (
        pytest.warns(xarray.SerializationWarning, match="multiple fill values"),
        xarray.open_dataset(tmp_path / "a.nc") as expected,
        open_file(tmp_path / "a.nc", decode=True) as source,
        reopened(source) as again,
    ):
        with rules_of_numpy_2():
            expected.load()
        assert source.warnings_about(list(expected)) == []
        for name, variable in expected.items():
            assert source.fields[name].dtype == variable.dtype.name
            assert_box(again, name, variable.values)


@pytest.mark.parametrize(("meanings", "agree"), [("cat dog fox", True), ("dog cat", False)])
def test_files_must_agree_in_what_their_class_codes_mean(tmp_path, run, meanings, agree):
    (tmp_path / "in").mkdir()
    for number, names in enumerate(["cat dog", meanings]):
        with h5py.File(tmp_path / "in" / f"{number}.h5", "w") as file:
            file.update(x=np.arange(4.0) + number, y=[0, 1, 1, 0])
            file["y"].attrs.update(flag_values=np.arange(len(names.split())), flag_meanings=names)
    with contextlib.nullcontext() if agree else pytest.raises(ShardwrightError, match="for the code 0"):
        assert values(run(tmp_path / "in"), "y") == [0, 1, 1, 0] * 2


def test_a_sparse_matrix_is_copied_without_a_scratch_folder(tmp_path):
    scipy.sparse.save_npz(path := tmp_path / "a.npz", MATRIX)
    with open_file(path) as source, SourceCache(None).readable(source, ["data"]) as copy:
        assert copy.opener() is None
        assert_box(copy, "data", MATRIX.toarray())
