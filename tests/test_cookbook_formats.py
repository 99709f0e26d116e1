"""Runs the cookbook's jobs on ROOT, Zarr and sound, and judges their samples with each format's library."""

import runpy
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import soundfile
import uproot
import xarray

from beam_jobs.cli.main import main
from shardwright import open_dataset
from tests.helpers import values
from tests.without_beam import without_beam

COOKBOOK = Path(__file__).parents[1] / "examples/cookbook"


def cooked(job, folder):
    shutil.copytree(COOKBOOK / job, folder, dirs_exist_ok=True)
    with chdir(folder), without_beam():
        runpy.run_path("make_input.py")
        assert not main(["convert", "--recipe", "recipe.yaml", "-o", "out", "--strict"])
    return open_dataset(folder / "out")


def test_root_jets(tmp_path):
    dataset, expected = cooked("root_jets", tmp_path), []
    for process in ("qcd", "top"):
        with uproot.open(tmp_path / f"jets/{process}.root") as file:
            for jet in file["Jets"].arrays().tolist():
                good = [
                    [pt, eta] for pt, eta in zip(jet["part_pt"], jet["part_eta"], strict=True) if pt > 0.5
                ]
                expected += [(jet["jet_pt"], (good + [[0, 0]] * 8)[:8], process)] * (jet["jet_pt"] > 200)
    columns = (values(dataset, name) for name in ("jet_pt", "particles", "process"))
    assert sorted(zip(*columns, strict=True)) == sorted(expected)


def test_zarr_tiles(tmp_path):
    dataset = cooked("zarr_tiles", tmp_path)
    ocean = xarray.open_zarr(tmp_path / "ocean.zarr", consolidated=False)
    for name in ("temperature", "eddy"):
        tiles = ocean[name].values.reshape(2, 4, 2, 16, 3, 16).transpose(0, 2, 4, 1, 3, 5)
        np.testing.assert_array_equal(values(dataset, name), tiles.reshape(-1, 4, 16, 16).astype("float32"))


def test_spoken_digits(tmp_path):
    dataset, recordings = cooked("spoken_digits", tmp_path), {}
    for path in (tmp_path / "recordings").iterdir():
        sound = soundfile.read(path, 1000, dtype="float32", always_2d=True, fill_value=0)[0]
        recordings[sound.tobytes()] = path.name.split("_")
    speakers = {"train": set(), "test": set()}
    for split, own in speakers.items():
        for sample in dataset.samples(split):
            digit, speaker, _ = recordings.pop(sample["audio"].tobytes())
            assert str(sample["digit"]) == digit
            own.add(speaker)
    assert not recordings
    assert all(speakers.values()) and speakers["train"].isdisjoint(speakers["test"])
