import shutil

import numpy as np
import pytest

from shardwright.io import storage
from tests.beam_jobs.job.nightly import aged
from tests.transforms.read.trees import keys, rows, save, touch
from transforms.sources import registry
from transforms.sources.api import Format

LOADER = """
from pathlib import Path
import numpy as np

def load(folder):
    yield {"total": sum(np.load(path).sum() for path in Path(folder).rglob("*.npy"))}
"""


@pytest.fixture
def runs(job):
    (job.base / "loader.py").write_text(LOADER)
    for number in (1, 2):
        save(job.raw / f"run{number}" / "a.npy", np.array([number]))
        save(job.raw / f"run{number}" / "deep" / "b.npy", np.array([10]))
    job.add_text("README.md", "About the runs")
    job.use_recipe(source={"path": "raw/run{n}", "unit": "folder", "loader": "loader.py:load"})
    job.run(inputs=[])
    return job


def test_a_loader_gets_each_folder_and_a_new_folder_is_an_append(runs):
    save(runs.raw / "run3" / "a.npy", np.array([3]))
    assert runs.run(inputs=[])["action"] == "appended"
    assert rows(runs.out, "n", "total") == [("1", 11), ("2", 12), ("3", 3)]


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: save(folder / "deep" / "b.npy", np.array([11])),
        lambda folder: save(folder / "c.npy", np.array([0])),
        lambda folder: (folder / ".settings").write_text(""),
        lambda folder: (folder / "a.npy").unlink(),
        lambda folder: (folder / "a.npy").rename(folder / "z.npy"),
    ],
)
def test_a_change_to_any_member_is_a_change(runs, change):
    change(runs.raw / "run2")
    for path in (runs.raw / "run2").rglob("*"):
        aged(path)
    assert "run2" in runs.refused(inputs=[])


def test_touched_browsed_and_moved_folders_are_no_change(runs):
    aged(runs.raw / "run1" / "a.npy")
    (runs.raw / "run2" / ".DS_Store").write_text("")
    assert runs.run(inputs=[])["action"] == "nothing"
    shutil.move(runs.raw, runs.base / "moved")
    assert runs.run(inputs=[runs.base / "moved" / "run{n}"])["action"] == "nothing"


@pytest.fixture
def folder_formats(monkeypatch):
    def is_series(paths):
        return len({storage.read_bytes(path) for path in paths}) == 1

    added = {
        "store": Format(open=dict, markers=("store.meta",)),
        "slices": Format(open=dict, suffixes=(".slice",), is_series=is_series, secondary=True),
    }
    every = {**registry.formats(), **added}
    monkeypatch.setattr("transforms.read.folder_sources.formats", lambda: every)
    monkeypatch.setattr("transforms.checks.file_kinds.formats", lambda: every)
    monkeypatch.setattr(registry, "formats", lambda: every)
    monkeypatch.setitem(registry._by_suffix(), ".slice", ["slices"])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["cat/a.store", "dog/b.store"]),
        ("cat/a.store", ["a.store"]),
        ("cat/a.store/x", ["x"]),
        ("cat/*", ["a.store"]),
        ("*/*.store", ["cat/a.store", "dog/b.store"]),
        ("**/*.store", ["cat/a.store", "dog/b.store"]),
        ("{label}/{name}.store", ["cat/a.store", "dog/b.store"]),
        ("{label}/*", ["cat/a.store", "dog/b.store"]),
        ("{label}", ["cat/a.store", "dog/b.store"]),
    ],
)
def test_the_outermost_folder_with_a_marker_is_one_source(tmp_path, folder_formats, pattern, expected):
    for store in ("cat/a.store", "dog/b.store"):
        touch(tmp_path / store, "store.meta", "x/store.meta", "x/0.0", "notes.csv")
    assert keys(tmp_path / pattern) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["p1", "p2"]),
        ("*", ["p1", "p2"]),
        ("p{id}", ["p1", "p2"]),
        ("{id}/*", ["p1", "p2"]),
        ("p1", ["p1"]),
        ("p1/*.slice", ["1.slice", "2.slice"]),
    ],
)
def test_a_series_is_one_source_unless_the_pattern_names_its_files(
    tmp_path, folder_formats, pattern, expected
):
    touch(tmp_path, "p1/1.slice", "p1/2.slice", "p1/report.xml", "p2/1.slice", "p2/2.slice")
    assert keys(tmp_path / pattern) == expected


def test_files_that_are_no_series_stay_apart(tmp_path, folder_formats):
    touch(tmp_path, "1.slice")
    (tmp_path / "2.slice").write_text("another")
    assert keys(tmp_path) == ["1.slice", "2.slice"]
