import fcntl

import h5py
import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import open_dataset
from shardwright.errors import SourceError
from tests.transforms.sources.arrays import assert_box, open_file, reopened, visible
from transforms import limits
from transforms.sources.hdf5.links import READS_VIRTUAL_FILES

X = np.arange(12, dtype="i4").reshape(4, 3)


@pytest.fixture
def path(tmp_path):
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
        with h5py.File(tmp_path / folder / "part.h5", "w") as file:
            file["g/x"] = X
        (tmp_path / folder / "part.bin").write_bytes(b"skip" + X.tobytes())
    return tmp_path / "in" / "main.h5"


def external_link(file, stem):
    file["x"] = h5py.ExternalLink(f"{stem}.h5", "/g/x")


def soft_link_through_an_external_one(file, stem):
    file["other"] = h5py.ExternalLink(f"{stem}.h5", "/")
    file["x"] = h5py.SoftLink("/other/g/x")


def external_storage(file, stem):
    pieces = [(f"{stem}.bin", 4, 10), (f"{stem}.bin", 14, h5py.h5f.UNLIMITED)]
    file.create_dataset("x", X.shape, X.dtype, external=pieces)


def virtual(file, stem, name="g/x", key="x"):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    source = h5py.VirtualSource("." if stem is None else f"{stem}.h5", name, X.shape)
    layout[:1], layout[1:] = source[:1], source[1:]
    file.create_virtual_dataset(key, layout)


def virtual_over_virtual(file, stem):
    virtual(file, stem, key="inner")
    virtual(file, None, "inner")


WAYS = [external_link, soft_link_through_an_external_one, external_storage, virtual, virtual_over_virtual]
READABLE_WAYS = WAYS if READS_VIRTUAL_FILES else WAYS[:-2]


def assert_virtual(source, expected):
    if READS_VIRTUAL_FILES:
        assert_box(source, "x", expected)
    else:
        assert "h5py>=3.13" in source.fields["x"].problem


def linking(path, way, *arguments):
    with h5py.File(path, "w") as file:
        way(file, *arguments)
    return path


@pytest.mark.parametrize("way", READABLE_WAYS)
def test_data_in_a_neighbour_is_read_and_reported(path, way):
    part = path.with_name("part.bin" if way is external_storage else "part.h5")
    linking(path, way, "part")
    with open(part) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with open_file(path) as source:
            assert source.linked_files(["x"]) == [str(part)]
            worker = reopened(source)
        with worker:
            assert_box(worker, "x", X)


@pytest.mark.parametrize("way", READABLE_WAYS)
@pytest.mark.parametrize("route", ["relative", "absolute", "symlink"])
def test_other_folders_must_be_allowed(path, way, route):
    outside = path.parent.with_name("out")
    path.with_name("door").symlink_to(outside)
    linking(
        path, way, {"relative": "../out/part", "absolute": f"{outside}/part", "symlink": "door/part"}[route]
    )
    with open_file(path) as source:
        assert "outside the source folders" in source.fields["x"].problem
        assert "x" in visible(source)
    with open_file(path, allowed_folders=(str(outside),)) as source:
        assert_box(source, "x", X)


@pytest.mark.parametrize("way", WAYS)
def test_a_file_that_has_gone_is_named(path, way):
    with open_file(linking(path, way, "gone")) as source:
        assert "gone." in source.fields["x"].problem and "missing" in source.fields["x"].problem


def test_a_broken_link_stops_the_job_unless_the_recipe_does_without_it(path, tmp_path):
    with h5py.File(linking(path, external_link, "gone"), "a") as file:
        file["y"] = [0, 1]
    with pytest.raises(SourceError, match=r"'x': it is a link to gone\.h5"):
        convert([str(path)], str(tmp_path / "records"))
    convert([str(path)], str(tmp_path / "records"), recipe={"version": 1, "features": {"y": {}}})
    assert open_dataset(tmp_path / "records").count("train") == 2


def test_sources_for_which_hdf5_would_return_zeros(path):
    with open_file(linking(path, virtual, "part", "g/other")) as source:
        assert "'g/other'" in source.fields["x"].problem
    with h5py.File(path.with_name("part.h5"), "w") as file:
        file["g/x"] = X[:3]
    with open_file(linking(path, virtual, "part")) as source:
        assert "has shape (3, 3)" in source.fields["x"].problem
    path.with_name("part.bin").write_bytes(bytes(20))
    with open_file(linking(path, external_storage, "part")) as source:
        assert "cut short" in source.fields["x"].problem


def test_a_virtual_dataset_of_whole_sources(path):
    layout = h5py.VirtualLayout((2, *X.shape), X.dtype)
    layout[0] = layout[1] = h5py.VirtualSource("part.h5", "g/x", X.shape)
    with open_file(linking(path, lambda file: file.create_virtual_dataset("x", layout))) as source:
        assert_virtual(source, np.stack([X, X]))


def test_an_hdf5_that_may_return_zeros_reads_only_virtual_datasets_within_a_file(path, monkeypatch):
    monkeypatch.setattr("transforms.sources.hdf5.links.READS_VIRTUAL_FILES", False)
    with h5py.File(linking(path, virtual, "part"), "a") as file:
        file["own"] = X
        virtual(file, None, "own", "within")
    with open_file(path) as source:
        assert "can return zeros" in source.fields["x"].problem
        assert_box(source, "within", X)


def test_cycles_end(path):
    with h5py.File(path, "w") as file:
        file["g/x"] = X
        file["g/hard"] = file["/"]
        file["g/soft"] = h5py.SoftLink("/g")
        file["g/external"] = h5py.ExternalLink(path.name, "/")
        file["loop"] = h5py.SoftLink("/loop")
        virtual(file, None, "own", "own")
    with open_file(path) as source:
        assert list(source.fields) == ["g/x", "loop", "own"]
        assert "circle" in source.fields["loop"].problem and "own source" in source.fields["own"].problem


def test_nesting_and_the_number_of_paths_are_limited(path, monkeypatch):
    with h5py.File(path, "w") as file:
        file["g/" * (limits.NESTING + 1) + "x"] = X
    with pytest.raises(SourceError, match="nested more than"):
        open_file(path)
    monkeypatch.setattr(limits, "FEATURES", 1000)
    with h5py.File(path, "w") as group:
        for _ in range(30):
            group["twin"] = inner = group.create_group("g")
            group = inner
    with pytest.raises(SourceError, match="more than 1,000 groups"):
        open_file(path)


@pytest.mark.parametrize(("rows", "is_whole"), [(10, True), (9, True), (6, False)])
def test_an_unlimited_virtual_dataset_with_a_short_source_is_refused(tmp_path, rows, is_whole):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    endless = h5py.h5s.UNLIMITED
    for first, count in enumerate((10, rows)):
        with h5py.File(tmp_path / f"{first}.h5", "w") as file:
            file.create_dataset("x", data=first + 2 * np.arange(count), maxshape=(None,))
        taken, space = h5py.h5s.create_simple((1,), (endless,)), h5py.h5s.create_simple((2,), (endless,))
        taken.select_hyperslab((0,), (1,), block=(endless,))
        space.select_hyperslab((first,), (endless,), (2,))
        properties.set_virtual(space, f"{first}.h5".encode(), b"x", taken)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT64, space, properties).close()
    with open_file(tmp_path / "all.h5") as source:
        if is_whole:
            assert_virtual(source, np.arange(10 + rows))
        else:
            assert "1.h5 has shape (6,), less than" in source.fields["x"].problem
            assert "less than the virtual dataset takes" in source.fields["x"].problem
