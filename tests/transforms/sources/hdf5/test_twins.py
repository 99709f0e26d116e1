import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from transforms.sources.base import ReadOptions
from transforms.sources.formats import open_source
from transforms.sources.hdf5 import twins, walk


@pytest.fixture
def walked(monkeypatch):
    paths, real = [], walk.walk
    monkeypatch.setattr(twins, "_walked", {})
    monkeypatch.setattr(walk, "walk", lambda *given: paths.append(given[1]) or real(*given))
    return paths


def save(path, attributes=(), **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return path


def read(path, name):
    options = ReadOptions(allowed_folders=(str(path.parent),))
    with open_source(str(path), None, options) as source:
        field, opener = source.fields[name], pickle.dumps(source.opener())
    assert not field.problem, field.problem
    with pickle.loads(opener)() as source:
        return source.read({name: field.dtype}, tuple(slice(0, n) for n in field.shape[:1]))[name].dense()


def test_files_that_differ_only_in_values_are_walked_once_and_give_their_own(tmp_path, walked):
    for number in range(4):
        x = np.random.default_rng(number).random((5, 3))
        path = save(tmp_path / f"{number}.h5", {"unit": 3}, x=x, y=np.arange(5) + number)
        assert read(path, "x").tolist() == x.tolist()
        assert read(path, "y").tolist() == list(range(number, number + 5))
        assert read(path, "@unit").tolist() == [3]
    assert len(walked) == 1


def test_files_of_one_size_with_other_types_shapes_or_attributes_are_told_apart(tmp_path, walked):
    arrays = [
        np.arange(12).astype(dtype).reshape(shape)
        for dtype in ("<i4", ">i4", "<f4")
        for shape in ((3, 4), (4, 3))
    ]
    paths = [save(tmp_path / f"{n}.h5", {"run": n // 6}, x=x) for n, x in enumerate([*arrays, arrays[-1]])]
    assert len({path.stat().st_size for path in paths}) == 1
    for path in paths:
        with h5py.File(path) as file:
            assert read(path, "x").tolist() == file["x"][...].tolist()
            assert read(path, "@run").tolist() == [file.attrs["run"]]
    assert len(walked) == len(paths)


def test_equal_files_follow_their_own_links(tmp_path, walked):
    for number in (1, 2):
        (folder := tmp_path / str(number)).mkdir()
        save(folder / "data.h5", x=np.arange(3 * number))
        path = save(folder / "main.h5", x=h5py.ExternalLink("data.h5", "x"))
        assert read(path, "x").tolist() == list(range(3 * number))


def test_frames_keep_their_own_column_names(tmp_path, walked):
    for name in "ab":
        pd.DataFrame({name: [1.0, 2.0]}).to_hdf(tmp_path / f"{name}.h5", key="t")
        assert read(tmp_path / f"{name}.h5", name).tolist() == [1.0, 2.0]
