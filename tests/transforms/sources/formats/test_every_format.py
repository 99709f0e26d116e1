"""What the job can do with one format, it can do with each."""

import shutil
import sys
from functools import partial

import fsspec
import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import open_dataset
from shardwright.errors import ShardwrightError
from tests.helpers import values
from tests.transforms.sources.formats import writers
from tests.without_beam import without_beam


def table(save, **options):
    return lambda path, array: save(path, x=array, **options)


# By file name: a function that saves a matrix of small integers, and the name of that field.
FORMATS = {
    "2.zarr": (table(writers.save_zarr, version=2), "x"),
    "3.zarr": (table(writers.save_zarr), "x"),
    "tree.root": (table(writers.save_root), "x"),
    "ntuple.root": (table(writers.save_root, ntuple=True), "x"),
    "table.fits": (table(writers.save_fits_table), "x"),
    "image.fits": (writers.save_fits_image, "data"),
    "rows.jsonl": (table(writers.save_json), "x"),
    "rows.json": (table(writers.save_json, lines=False), "x"),
    "file.arrow": (table(writers.save_arrow), "x"),
    "stream.arrow": (table(writers.save_arrow, stream=True), "x"),
    "classic.nc": (table(writers.save_netcdf3), "x"),
    "sound.wav": (lambda path, array: writers.save_sound(path, array.astype("float32")), "audio"),
    "slice.dcm": (writers.save_slice, "image"),
}
X = np.arange(32, dtype="int16").reshape(8, 4)


class Files:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self._save, self.field = FORMATS[name]
        self.pattern = f"{folder}/*-{name}"
        self.features = {"x": {"from": self.field}}
        folder.mkdir()

    def save(self, stem, array):
        return self._save(self.folder / f"{stem}-{self.name}", array)


@pytest.fixture(params=FORMATS)
def files(request, tmp_path):
    return Files(tmp_path / "in", request.param)


def test_splits_weights_expressions_and_appends(files, tmp_path):
    recipe = {
        "version": 1,
        "explode": "rows",
        "features": {**files.features, "y": {"expr": f"{files.field}[0] % 8 == 0", "dtype": "int64"}},
        "splits": {"fractions": {"train": 0.75, "test": 0.25}},
        "weights": {"label": "y"},
    }
    again = partial(convert, files.pattern, tmp_path / "out", recipe=recipe)
    with without_beam():
        files.save("a", X)
        again()
        first = values(open_dataset(tmp_path / "out"), "x")
        files.save("b", X + 32)
        again()
    dataset = open_dataset(tmp_path / "out")
    train, test = values(dataset, "x"), values(dataset, "x", "test")
    assert sorted(train + test) == np.vstack([X, X + 32]).tolist()
    assert train[: len(first)] == first
    labels = [int(row[0] % 8 == 0) for row in train]
    assert values(dataset, "y") == labels
    assert dataset.class_weights() == pytest.approx({n: len(labels) / 2 / labels.count(n) for n in (0, 1)})


def test_tiles(files, run):
    dataset = run(files.save("a", X), features=files.features, explode={"tiles": [4, 2]})
    assert values(dataset, "x") == [X[r : r + 4, c : c + 2].tolist() for r in (0, 4) for c in (0, 2)]


def test_as_a_partner(files, run):
    files.save("a", X)
    np.save(files.folder / "a.npy", X + 1)
    source = {"files": {"x": f"{files.folder}/{{key}}-{files.name}", "y": f"{files.folder}/{{key}}.npy"}}
    dataset = run(None, source=source, explode="file")
    assert (values(dataset, "x"), values(dataset, "y")) == ([X.tolist()], [(X + 1).tolist()])


def test_under_load(files, run):
    files.save("a", X)
    (files.folder / "list.csv").write_text(f"file,y\na-{files.name},1\n")
    dataset = run(files.folder / "list.csv", features={"x": {"from": "file", "load": "array"}, "y": {}})
    assert values(dataset, "x") == [X.tolist()]


def test_in_an_archive(files, run, tmp_path):
    files.save("a", X)
    archive = shutil.make_archive(tmp_path / "data", "zip", files.folder)
    dataset = run(f"{archive}/a-{files.name}", features=files.features, explode="rows")
    assert values(dataset, "x") == X.tolist()


def test_from_a_url(files, run, tmp_path):
    files.save("a", X)
    store, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put(str(files.folder), folder, recursive=True)
    try:
        assert (
            values(run(f"{folder}/a-{files.name}", features=files.features, explode="rows"), "x")
            == X.tolist()
        )
    finally:
        store.rm(folder, recursive=True)


@pytest.mark.parametrize("kept", [0.31, 0.71])
def test_a_file_that_is_cut_short_is_refused_by_name(files, run, kept):
    path = files.save(
        "a", np.arange(4000, dtype="int16").reshape(1000, 4)[: 9 if "zarr" in files.name else 999]
    )
    member = max((p for p in path.rglob("[0-9]*") if p.is_file()), default=path)
    writers.cut(member, int(member.stat().st_size * kept))
    with pytest.raises(ShardwrightError, match=rf"(?s)a-{files.name}.*(cut short|Fetch it again)"):
        run(path, features=files.features, explode="rows")


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("3.zarr", "zarr", "zarr"),
        ("tree.root", "uproot", "root"),
        ("image.fits", "astropy.io.fits", "fits"),
        ("classic.nc", "scipy.io", "netcdf"),
        ("sound.wav", "soundfile", "audio"),
        ("slice.dcm", "pydicom", "dicom"),
    ],
)
def test_a_missing_library_names_its_extra(name, library, extra, run, tmp_path, monkeypatch):
    path = Files(tmp_path / "in", name).save("a", X)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ShardwrightError, match=rf'pip install "\.\[{extra}\]"'):
        run(path)
