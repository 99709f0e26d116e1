import json

import numcodecs
import numpy as np
import pytest
import xarray
import zarr

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import values
from tests.transforms.sources.formats.writers import cut, read, save_zarr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X = np.arange(24, dtype="int32").reshape(6, 4)


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return tmp_path / "a.zarr"


def test_rows_that_consolidated_metadata_hides_are_read(store, version):
    zarr.consolidate_metadata(save_zarr(store, version, x=X))
    zarr.open_array(store / "x", mode="a").append(X)
    assert zarr.open_group(store)["x"].shape == X.shape
    assert read(store)[1]["x"] == [*X.tolist(), *X.tolist()]


def test_an_absent_chunk_is_the_fill_value_and_not_missing(store, version):
    zarr.create_array(store, shape=(4,), chunks=(2,), dtype="i2", fill_value=7, zarr_format=version)[:2] = 1
    fields, found = read(store)
    assert (found["data"], fields["data"].meaning.missing) == ([1, 1, 7, 7], None)


@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767},
        {"dtype": "float32", "_FillValue": -999.9},
        {},
    ],
)
def test_xarrays_values_masks_and_axes(store, version, encoding):
    times = np.array(["2024-01-01", "2024-01-03"], "M8[ns]")
    variables = {"t": (("time", "band"), [[280.5, np.nan], [281.0, 279.25]], {"units": "K"})}
    xarray.Dataset(variables, {"time": times, "band": ["red", "blue"]}, {"run": 4}).to_zarr(
        store, zarr_format=version, encoding={"t": encoding}
    )
    np.testing.assert_array_equal(read(store, decode=True)[1]["t"], xarray.open_zarr(store)["t"].values)
    fields, found = read(store)
    meaning = fields["t"].meaning
    assert [name for name, field in fields.items() if not field.hidden] == ["t"]
    assert (meaning.units, [axis.name for axis in meaning.axes], found["@run"]) == ("K", ["time", "band"], 4)
    assert (meaning.axes[1].labels.first, meaning.axes[1].is_channels) == (("red", "blue"), True)
    assert found["time/datetime"] == times.astype("M8[us]").tolist()
    stored = np.array(found["t"], fields["t"].dtype)
    assert (meaning.missing.mask(stored) if meaning.missing else np.isnan(stored)).tolist() == [
        [0, 1],
        [0, 0],
    ]


def test_fill_value_is_no_mask_in_version_3(store):
    zarr.create_group(store).create_array("x", data=np.array([0, 1]), fill_value=0, dimension_names=["n"])
    fields, found = read(store, decode=True)
    assert (found["x"], fields["x"].meaning.missing) == ([0, 1], None)


def test_an_ome_pyramid_is_one_image(store, version, run):
    save_zarr(store, version, **{"0": X, "1": X[::2, ::2]})
    levels = [{"path": str(n), "coordinateTransformations": [{"scale": [0.5 * 2**n, 2**n]}]} for n in (0, 1)]
    ome = {"multiscales": [{"axes": [{"name": n, "type": "space"} for n in "yx"], "datasets": levels}]}
    zarr.open_group(store).attrs.update(ome if version == 2 else {"ome": ome})
    assert read(store)[0]["0"].meaning.placement.affine == ((0.5, 0, 0), (0, 1, 0), (0, 0, 1))
    dataset = run(store)
    assert (list(dataset.features), values(dataset, "0")) == (["0"], [X.tolist()])


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("key", ["filters", "compressor"])
def test_the_pickle_codec_is_never_run(store, tmp_path, run, key):
    save_zarr(store, 2, x=X)
    metadata = json.loads((store / "x/.zarray").read_text()) | {"compressor": None}
    metadata[key] = [{"id": "pickle"}] if key == "filters" else {"id": "pickle"}
    (store / "x/.zarray").write_text(json.dumps(metadata))
    (store / "x/0.0").write_bytes(numcodecs.Pickle().encode(Touches(tmp_path / "ran")))
    with pytest.raises(ShardwrightError, match="codec pickle"):
        run(store)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "compressors": numcodecs.Blosc()},
        {"zarr_format": 2, "compressors": None, "order": "F"},
        {"compressors": zarr.codecs.BloscCodec()},
        {"shards": (500,)},
    ],
)
def test_a_chunk_that_is_cut_short_is_refused(store, options):
    noise = np.random.default_rng(0).integers(0, 256, 1000, dtype="uint8")
    zarr.create_array(store, data=noise, chunks=(250,), **options)
    assert read(store)[1]["data"] == noise.tolist()
    cut(next(store.rglob("1")), -20)
    with pytest.raises(SourceError, match="'data' is damaged"):
        read(store)


def test_an_array_that_lost_its_hidden_files_is_refused(store):
    save_zarr(store, 2, x=X, y=X)
    (store / "y/.zarray").unlink()
    with pytest.raises(SourceError, match="'y' has chunks, and no"):
        read(store)


def test_a_huge_chunk_is_refused_unread(store):
    zarr.create_array(store, shape=(2**40,), chunks=(2**40,), dtype="u1")
    assert "the limit is" in read(store)[0]["data"].problem


def test_groups_text_records_and_scalars(store):
    group = zarr.open_group(store, mode="w", zarr_format=2)
    group.create_array("a/rows", data=np.array([(1, 2.5)], [("n", "i2"), ("f", ">f4")]))
    group.create_array("a/name", shape=(2,), dtype=str)[:] = ["é", ""]
    group.create_array("one", data=np.array(1.5))
    assert read(store)[1] == {"a/name": ["é", ""], "a/rows/n": [1], "a/rows/f": [2.5], "one": 1.5}
    assert list(read(store, group="a")[1]) == ["name", "rows/n", "rows/f"]
