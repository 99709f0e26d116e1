from dataclasses import replace

import anndata
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from beam_jobs.convert import convert
from shardwright import ShardwrightError, UsageError, open_dataset
from shardwright.format.manifest import dump_commit, parse_commit
from shardwright.format.meaning import Axis, Labels, Meaning, Placement, conflict
from tests.helpers import save_npz, save_text, values
from tests.without_beam import without_beam
from transforms.explode import batch

GRID = np.arange(18, dtype="f4").reshape(2, 3, 3)
LAT = (10, 20, 30)


def save_nc(path, data=GRID, axes=("time", "lat", "lon"), lat=LAT, start=0, fill=None, **attributes):
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        coordinates = {"time": start + np.arange(len(data)), "lat": lat, "lon": LAT}
        for name in axes:
            file.createDimension(name, len(coordinates[name]))
            file.createVariable(name, "f8", (name,))[:] = coordinates[name]
        variable = file.createVariable("v", data.dtype, axes, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable[:] = data
        variable.setncatts({"units": "K"} | attributes)
    return path


@pytest.fixture
def nightly(tmp_path):
    def nightly(**recipe):
        with without_beam():
            convert(tmp_path / "in", tmp_path / "out", recipe={"version": 1, **recipe})
        return open_dataset(tmp_path / "out")

    return nightly


@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"units": "degC"}, "has the units 'degC', and .* has 'K'"),
        ({"axes": ("time", "lon", "lat")}, r"has the axes \(time, lon, lat\)"),
        ({"lat": LAT[::-1]}, "has the axis 'lat' descending"),
    ],
)
def test_files_that_mean_different_things_stop(tmp_path, nightly, other, cause, appended):
    save_nc(tmp_path / "in/a.nc")
    if appended:
        nightly()
    save_nc(tmp_path / "in/b.nc", start=2, **other)
    with pytest.raises(ShardwrightError, match=rf"b\.nc: 'v' {cause}.*`ignore_meaning: \[v\]`"):
        nightly()
    assert values(nightly(ignore_meaning=["v"]), "v") == [*GRID.tolist()] * 2


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"units": "degC"}, "has the units 'degC'"),
        ({"scale_factor": np.float32(2)}, "--rebuild.*decode: false"),
    ],
)
def test_an_append_is_held_to_a_dataset_that_recorded_no_meanings(tmp_path, nightly, other, message):
    save_nc(tmp_path / "in/a.nc")
    nightly()
    (path,) = (tmp_path / "out").rglob("*1.json")
    path.write_bytes(dump_commit(replace(parse_commit(path.read_bytes(), ""), meanings={}, reading_rules=2)))
    save_nc(tmp_path / "in/b.nc", start=2, **other)
    with pytest.raises(ShardwrightError, match=message):
        nightly()
    line = {"ignore_meaning": ["v"]} if "units" in other else {"source": {"decode": False}}
    assert values(nightly(**line), "v") == GRID.tolist() * 2


def test_the_operands_of_an_expression_are_compared_too(tmp_path, run):
    save_nc(tmp_path / "in/a.nc")
    save_nc(tmp_path / "in/b.nc", units="degC")
    with pytest.raises(ShardwrightError, match="'v' has the units"):
        run(tmp_path / "in", features={"warm": {"expr": "v > 3"}})


def test_other_times_and_regions_go_together_in_one_batch(tmp_path, run, monkeypatch):
    for number in range(4):
        lat = np.add(LAT, 30 * number)
        save_nc(tmp_path / f"in/{number}.nc", GRID + number, lat=lat, start=-number, fill=-1 - number)
    batches, make = [], batch.SampleBatch
    monkeypatch.setattr("transforms.read.batch._LEAST_BATCHES", 1)
    monkeypatch.setattr(batch, "SampleBatch", lambda *parts: batches.append(b := make(*parts)) or b)
    assert values(run(tmp_path / "in"), "v") == np.concatenate([GRID + n for n in range(4)]).tolist()
    assert [len(each.numbers) for each in batches] == [4]


def test_genes_must_be_in_one_order_and_cells_need_not_be_the_same(tmp_path, run):
    (tmp_path / "in").mkdir()

    def save(name, genes):
        cells = pd.DataFrame(index=[f"{name}{n}" for n in range(3)])
        data = anndata.AnnData(GRID[0], obs=cells, var=pd.DataFrame(index=list(genes)))
        data.write_h5ad(tmp_path / f"in/{name}.h5ad")

    save("a", "xyz")
    save("b", "xyz")
    assert len(values(run(tmp_path / "in", features=["X"]), "X")) == 6
    save("c", "zyx")
    with pytest.raises(ShardwrightError, match=r"c\.h5ad: 'X' has the same labels in another order"):
        run(tmp_path / "in", features=["X"])


def test_planar_beside_interleaved_colours_stop(tmp_path, run):
    (tmp_path / "in").mkdir()
    pixels = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    tifffile.imwrite(tmp_path / "in/a.tif", pixels, photometric="rgb")
    tifffile.imwrite(tmp_path / "in/b.tif", pixels.transpose(2, 0, 1), photometric="rgb", planarconfig=2)
    with pytest.raises(ShardwrightError, match=r"b\.tif: .* has the axes"):
        run(tmp_path / "in")


def test_cmyk_beside_rgb_stops(tmp_path, run):
    (tmp_path / "in").mkdir()
    Image.new("RGBA", (8, 8)).save(tmp_path / "in/a.tif")
    Image.new("CMYK", (8, 8)).save(tmp_path / "in/b.tif")
    with pytest.raises(ShardwrightError, match=r"b\.tif: .* has the colours CMYK"):
        run(tmp_path / "in")


def test_partners_must_lie_in_one_place_and_files_need_not():
    def placed(step, origin):
        return Meaning(placement=Placement(((step, 0, origin), (0, 1, 0), (0, 0, 1))), units=str(step))

    assert conflict(placed(1, 0), placed(1.00001, 0.001), "b", partners=True) is None
    assert "affine" in conflict(placed(1, 0), placed(-1, 0), "b", partners=True)
    assert "affine" in conflict(placed(1, 0), placed(1, 0.5), "b", partners=True)
    assert conflict(placed(1, 0), placed(1, 70), "b") is None
    here, there = (Meaning((Axis("lat", Labels.of(lat)),)) for lat in (LAT, (40, 50, 60)))
    assert conflict(here, there, "b") is None
    assert "other labels" in conflict(here, there, "b", partners=True)


def test_text_in_a_column_of_numbers_stops_unless_most_files_have_text(tmp_path, run):
    save_text(tmp_path / "in/a.csv", "id,x\n7,1\n")
    save_text(tmp_path / "in/b.csv", "id,x\nb7,2\n")
    with pytest.raises(ShardwrightError, match=r"b\.csv: line 2: 'id' holds 'b7'.*dtype: string"):
        run(tmp_path / "in")
    assert values(run(tmp_path / "in", features={"id": {"dtype": "string"}}), "id") == ["7", "b7"]
    save_text(tmp_path / "in/c.csv", "id,x\nc7,3\n")
    assert values(run(tmp_path / "in"), "id") == ["7", "b7", "c7"]


def with_gaps(fill, dtype="f4"):
    data = (GRID % 3).astype(dtype)
    data[0, 0] = fill
    return data


@pytest.mark.parametrize("statistics", [False, True])
@pytest.mark.parametrize(
    ("fill", "dtype", "marks"),
    [
        (-9999, "i2", {"fill": -9999}),
        (50, "i2", {"valid_range": np.int16([0, 9])}),
        (netCDF4.default_fillvals["i4"], "i4", {}),
        (netCDF4.default_fillvals["f4"], "f4", {}),
    ],
)
def test_missing_values_are_in_no_statistic_and_no_count(tmp_path, run, fill, dtype, marks, statistics):
    path = save_nc(tmp_path / "a.nc", with_gaps(fill, dtype), **marks)
    with netCDF4.Dataset(path) as file:
        masked = file["v"][:]
    measured = run(path, output={"statistics": statistics}).statistics("train")["v"]
    assert (measured.count, measured.mean, measured.max) == (15, pytest.approx(masked.mean()), masked.max())
    if dtype != "f4":
        dataset = run(path, weights={"label": "v", "feature": "w"})
        assert dataset.class_counts("train") == {0: 5, 1: 5, 2: 5}
        assert values(dataset, "w") == (~masked.mask).astype(float).tolist()


def test_files_may_differ_in_their_nodata_until_one_holds_the_others(tmp_path, run):
    save_nc(tmp_path / "in/a.nc", with_gaps(-9, "i2"), fill=-9)
    save_nc(tmp_path / "in/b.nc", with_gaps(-7, "i2"), fill=-7)
    assert run(tmp_path / "in").statistics("train")["v"].min == 0
    save_nc(tmp_path / "in/c.nc", with_gaps(-7, "i2"), fill=-9)
    with pytest.raises(ShardwrightError, match=r"c\.nc: .*holds -7, which other.*`ignore_nodata: \[v\]`"):
        run(tmp_path / "in")
    assert run(tmp_path / "in", ignore_nodata=["v"]).statistics("train")["v"].min == -9


def test_an_append_brings_no_nodata_that_the_dataset_counts(tmp_path, nightly):
    save_nc(tmp_path / "in/a.nc", with_gaps(-9, "i2"), fill=-9)
    nightly()
    save_nc(tmp_path / "in/b.nc", with_gaps(1, "i2"), fill=-7)
    assert nightly().statistics("train")["v"].count == 33
    save_nc(tmp_path / "in/c.nc", with_gaps(-7, "i2"), fill=-7)
    with pytest.raises(ShardwrightError, match=r"c\.nc: .*--rebuild"):
        nightly()
    assert len(values(nightly(ignore_nodata=["v"]), "v")) == 6


def test_an_expression_passes_nodata_on_or_must_say_what_it_becomes(tmp_path, run):
    path = save_nc(tmp_path / "a.nc", with_gaps(-9, "i2"), fill=-9)
    assert run(path, features={"x": {"expr": "v[::-1]"}}).statistics("train")["x"].min == 0
    with pytest.raises(ShardwrightError, match="would compute with it") as stop:
        run(path, features={"x": {"expr": "v * 2"}})
    advised = str(stop.value).split("as with ")[1].split(" in place")[0]
    measured = run(path, features={"x": {"expr": f"{advised} * 2"}}).statistics("train")["x"]
    assert (measured.min, measured.nan) == (0, 3)


@pytest.mark.parametrize(
    ("shape", "recipe", "axes"),
    [
        ((5, 28, 28), {}, None),
        ((5, 13, 64, 32), {}, None),
        ((5, 8, 8, 3), {}, (0, 1, 2)),
        ((5, 7), {}, (0,)),
        ((5, 13, 6, 4), {"features": {"x": {"channels": 0}}}, (0, 2, 3)),
        ((5, 40, 6), {"features": {"x": {"channels": 0}}}, (0, 2)),
        ((5, 8, 3), {"features": {"x": {"channels": "none"}}}, None),
        ((8, 8, 8), {"explode": {"tiles": [4, 4, 4]}}, None),
        ((8, 8, 6), {"explode": {"tiles": [4, 4]}}, (0, 1)),
        ((6, 8, 8), {"explode": {"tiles": [None, 4, 4]}}, (1, 2)),
        ((32,), {"explode": {"tiles": [8]}}, None),
    ],
)
def test_channels_are_measured_apart_only_where_they_are_known(tmp_path, run, shape, recipe, axes):
    x = np.random.default_rng(0).normal(size=shape)
    measured = run(save_npz(tmp_path / "a.npz", x=x), **recipe).statistics("train")["x"]
    expected = x.mean(axis=axes).tolist() if axes else []
    assert [channel.mean for channel in measured.channels] == pytest.approx(expected)


def test_what_stack_made_has_channels(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", x=np.ones((2, 8, 8)))
    expression = "transpose(stack(x, x * 2, x * 3, x * 4, x * 5), (2, 0, 1)) + 1"
    measured = run(path, features={"s": {"expr": expression}}).statistics("train")["s"]
    assert [channel.mean for channel in measured.channels] == [2, 3, 4, 5, 6]
    with pytest.raises(UsageError, match=r"features\.x\.channels is 2"):
        run(path, features={"x": {"channels": 2}})


def test_one_mask_serves_statistics_counts_and_normalising_in_padded_tiles(tmp_path, run):
    scene = (np.arange(36).reshape(6, 6) % 3 + 300).astype("f4")
    scene[::5, ::5] = -9999
    tifffile.imwrite(tmp_path / "a.tif", scene, extratags=[(42113, "s", 0, "-9999")])
    features, real = {"x": "data", "y": "data"}, scene[scene > 0]
    tiles = {"tiles": [4, 4], "edge": "pad"}
    dataset = run(tmp_path / "a.tif", features=features, weights={"label": "y"}, explode=tiles)
    assert dataset.statistics("train")["x"].mean == pytest.approx(real.mean())
    assert dataset.class_counts("train") == {300: 10, 301: 12, 302: 10}
    first = next(iter(dataset.samples("train", normalise=["x"])))["x"]
    assert first[0, :2].tolist() == pytest.approx([0, (301 - real.mean()) / real.std()], abs=1e-5)
    assert first[0, 2] == pytest.approx(1 / real.std())
