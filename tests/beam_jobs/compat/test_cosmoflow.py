import itertools
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from tests.beam_jobs.compat.judge import RECIPES, shards

COSMOFLOW = "compat cosmoflow -i in -o out --sample-size 2"


@pytest.fixture
def universe(tmp_path):
    """Writes a cube of 4 x 4 x 4 x 2, and returns the shards that the original makes of it."""
    seeds = itertools.count()

    def write(name, start=None):
        rng, path = np.random.default_rng(next(seeds)), tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        full, parameters = rng.integers(-999, 999, (4, 4, 4, 2), np.int16), rng.random(4)
        with h5py.File(path, "w") as file:
            file["full"], file["unitPar"] = full, parameters
        tiles = [c for a in np.split(full, 2) for b in np.split(a, 2, 1) for c in np.split(b, 2, 2)]
        y = ("float_list", np.float32(parameters).tolist())
        return {
            f"{start or path.stem}_{number:03d}.tfrecord": [{"x": ("bytes_list", [tile.tobytes()]), "y": y}]
            for number, tile in enumerate(tiles)
        }

    return write


def test_command_and_recipe_give_the_originals_records(cli, reference):
    original = shards(reference / "cosmoflow/out")
    (reference / "cosmoflow/in/README").write_text("About these universes.")
    cli("compat cosmoflow -i cosmoflow/in -o out --sample-size 4 --n-workers 2")
    assert shards(reference / "out") == original
    assert sorted(os.listdir(reference / "out")) == list(original)
    cli("convert cosmoflow/in -o by_recipe --tiles 4,4,4 --recipe", RECIPES / "cosmoflow.yaml")
    assert shards(reference / "by_recipe") == original


def test_equal_names_are_refused_or_prefixed(cli, universe, tmp_path):
    wanted = universe("1/u.hdf5", "1_u") | universe("2/u.hdf5", "2_u")
    err = cli(COSMOFLOW, "--task", 0, "--n-tasks", 2, code=1).err
    assert "1/u.hdf5" in err and "2/u.hdf5" in err and "--prefix-folder" in err
    assert os.listdir(tmp_path) == ["in"]
    cli(COSMOFLOW, "--prefix-folder", "--gzip")
    assert shards(tmp_path / "out", "GZIP") == wanted


def test_a_size_that_does_not_divide_is_an_error(cli, universe, tmp_path):
    universe("u.hdf5")
    assert "u.hdf5" in cli(COSMOFLOW, "--sample-size", 3, code=1).err
    assert not shards(tmp_path / "out")


def test_four_tasks_at_once_give_what_one_gives(cli, universe, tmp_path):
    wanted = {name: shard for n in range(6) for name, shard in universe(f"{n % 2}/u{n}.hdf5").items()}
    command = [sys.executable, "-c", "from beam_jobs.cli.main import run; run()", *COSMOFLOW.split()]
    tasks = [
        subprocess.Popen([*command, "--task", str(task), "--n-tasks", "4"], cwd=tmp_path) for task in range(4)
    ]
    assert [task.wait() for task in tasks] == [0] * 4
    cli(COSMOFLOW, "-o", "alone")
    assert shards(tmp_path / "out") == shards(tmp_path / "alone") == wanted
    assert sorted(os.listdir(tmp_path / "out")) == sorted(wanted)
    assert "48 records" in cli("verify out").out


def test_verify_tells_of_a_missing_task_even_where_tasks_outnumber_the_files(cli, universe, tmp_path):
    first, second = universe("a.hdf5"), universe("b.hdf5")
    universe("c.hdf5")
    for task in (2, 0):
        cli(COSMOFLOW, "--max-files", 2, "--n-tasks", 3, "--task", task)
    assert shards(tmp_path / "out") == first
    assert "task" in cli("verify out", code=1).out
    cli(COSMOFLOW, "--max-files", 2, "--n-tasks", 3, "--task", 1)
    assert shards(tmp_path / "out") == first | second
    cli("verify out")
    cli(COSMOFLOW, "--n-tasks", 3, "--task", 3, code=2)


def test_split_keeps_universes_whole_and_where_they_were(cli, universe, tmp_path):
    wanted = {name: shard for n in range(8) for name, shard in universe(f"{n % 3}/u{n}.hdf5").items()}
    for split in ("train", "validation"):  # As sorted by hand after a run of the original.
        (tmp_path / "out" / split).mkdir(parents=True)
        (tmp_path / "out" / split / "u0_000.tfrecord").write_text("of the original")
    split = ("--split", "train=0.5,validation=0.5")
    cli(COSMOFLOW, *split, "--max-files", 3)
    cli(COSMOFLOW, *split)
    cli(COSMOFLOW, *split, "-o", "at_once")
    assert shards(tmp_path / "out") == shards(tmp_path / "at_once")
    train, validation = shards(tmp_path / "out/train"), shards(tmp_path / "out/validation")
    assert train and validation and train | validation == wanted
    assert not {name[:2] for name in train} & {name[:2] for name in validation}
    assert sorted(os.listdir(tmp_path / "out/train")) == list(train)


def test_a_deleted_source_keeps_its_shards(cli, universe, tmp_path):
    wanted = universe("a.hdf5")
    cli(COSMOFLOW)
    (tmp_path / "in/a.hdf5").unlink()
    wanted |= universe("b.hdf5")
    assert "a.hdf5" in cli(COSMOFLOW).err
    assert shards(tmp_path / "out") == wanted
    assert "--drop-gone" in cli(COSMOFLOW, "--sample-size", 4, code=1).err
    assert shards(tmp_path / "out") == wanted
    cli(COSMOFLOW, "--sample-size", 4, "--drop-gone")
    assert os.listdir(tmp_path / "out") == ["b_000.tfrecord"]


def test_a_rerun_replaces_the_originals_tiles_and_restores_a_removed_folder(cli, universe, tmp_path):
    wanted, out = universe("a.hdf5"), tmp_path / "out"
    out.mkdir()
    for name in ("a_000.tfrecord", "a_063.tfrecord", "other_000.tfrecord"):
        (out / name).write_text("of the original")
    cli(COSMOFLOW)
    (out / "other_000.tfrecord").unlink()  # It stays: its source may be gone for good.
    assert shards(out) == wanted
    shutil.rmtree(out)
    cli(COSMOFLOW)
    assert shards(out) == wanted
    wanted = universe("a.hdf5")
    cli(COSMOFLOW)
    assert shards(out) == wanted
