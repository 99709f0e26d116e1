"""Sources and output on a real S3 server."""

import json
import subprocess

import h5py
import numpy as np
import pytest

import shardwright
from beam_jobs.cli.main import main
from beam_jobs.job.commit import locks
from shardwright.format.folder import Folder
from tests.cluster.support import COMMAND, SECRET, convert, shards, tile_job, write_recipe, write_volumes

pytestmark = pytest.mark.cluster


def convert_on_s3(bucket, tmp_path, flags):
    """Checks the shards against a local run's, and returns all that the command printed."""
    recipe = tile_job(tmp_path)
    convert(recipe, "-o", tmp_path / "direct")
    sources = bucket.upload((tmp_path / "raw").iterdir(), "raw")
    arguments = ["convert", sources, recipe, "-o", f"{bucket.url}/out", "--verbose", "--json", *flags]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    assert bucket.shards("out") == shards(tmp_path / "direct")
    stored = bucket.contents("out")
    assert len(stored) == sum(path.is_file() for path in (tmp_path / "direct").rglob("*"))
    assert not any(SECRET.encode() in data for data in stored.values())
    return done.stdout + done.stderr


@pytest.mark.parametrize("mode", ["in_memory", "multi_processing"])
def test_in_and_out_on_direct_runner(bucket, mode, tmp_path):
    assert SECRET not in convert_on_s3(bucket, tmp_path, [f"--direct_running_mode={mode}"])


@pytest.mark.parametrize("cluster", ["flink"], indirect=True)
def test_in_and_out_on_flink(bucket, cluster, tmp_path):
    assert SECRET not in convert_on_s3(bucket, tmp_path, cluster.flags)
    logs = cluster.logs()
    assert "Pipeline_options" in logs
    assert SECRET not in logs
    assert SECRET.encode().hex().upper() not in logs


def test_append_read_inspect_and_verify(bucket, tmp_path, capsys):
    recipe, out = tile_job(tmp_path, weights={"label": "mask"}), f"{bucket.url}/out"
    sources = bucket.upload((tmp_path / "raw").iterdir(), "raw")
    convert(sources, recipe, "-o", out)
    before = bucket.shards("out")
    write_volumes(tmp_path / "raw", [7])
    bucket.upload([tmp_path / "raw/volume-7.h5"], "raw")
    convert(sources, recipe, "-o", out)
    convert(sources, recipe, "-o", out)
    convert(recipe, "-o", tmp_path / "whole")

    assert before.items() < bucket.shards("out").items()
    remote, whole = shardwright.open_dataset(out), shardwright.open_dataset(tmp_path / "whole")
    assert remote.version == whole.version + 1
    assert remote.class_weights() == whole.class_weights()
    for split in whole.splits:
        for found, expected in zip(remote.samples(split), whole.samples(split), strict=True):
            np.testing.assert_array_equal(found["density"], expected["density"])
    assert sum(1 for _ in remote.to_tf("test")) == whole.count("test")
    capsys.readouterr()
    assert main(["inspect", out, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["records"] == 7 * 8
    assert main(["verify", out]) == 0

    name, data = before.popitem()
    (tmp_path / name).write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    bucket.upload([tmp_path / name], "out")
    assert main(["verify", out]) == 1


def test_a_second_run_exits_75(bucket, tmp_path):
    recipe, out = tile_job(tmp_path), f"{bucket.url}/out"
    with locks.hold(Folder.at(out), "run"):
        convert(recipe, "-o", out, code=75)
    convert(recipe, "-o", out)


def write_rows(path, random, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=random.random((3000, 1024), dtype=np.float32), **storage)
        file["y"] = random.integers(0, 5, 3000)
    return {"weights": {"label": "y", "feature": "w"}, "splits": {"fractions": {"train": 0.8, "test": 0.2}}}


def write_chunked_rows(path, random):
    return write_rows(path, random, chunks=(70, 200), compression="gzip")


def write_tiles(path, random, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=random.random((128, 128, 192), dtype=np.float32), **storage)
        file.create_dataset("y", data=random.integers(0, 5, (128, 128, 192), dtype=np.uint8), **storage)
    return {"explode": {"tiles": [32, 32, 32]}, "weights": {"label": "y", "feature": "w"}}


def write_chunked_tiles(path, random):
    return write_tiles(path, random, chunks=(16, 64, 64), compression="gzip")


def write_npz(path, random, save=np.savez):
    with open(path, "wb") as file:
        save(file, x=random.random((3000, 1024), dtype=np.float32), y=random.integers(0, 5, 3000))
    return {"weights": {"label": "y", "feature": "w"}, "splits": {"fractions": {"train": 0.8, "test": 0.2}}}


def write_compressed_npz(path, random):
    return write_npz(path, random, np.savez_compressed)


@pytest.mark.parametrize(
    "write",
    [write_rows, write_chunked_rows, write_tiles, write_chunked_tiles, write_npz, write_compressed_npz],
)
def test_a_remote_file_is_fetched_little_more_than_once(s3, bucket, write, tmp_path):
    file = tmp_path / ("source.npz" if "npz" in write.__name__ else "source.h5")
    recipe = write_recipe(tmp_path, **write(file, np.random.default_rng(0)), output={"shard_size": "2MiB"})
    url = f"{bucket.upload([file], 'raw')}/{file.name}"
    convert(url, recipe, "-o", tmp_path / "remote")
    convert(file, recipe, "-o", tmp_path / "local")

    assert shards(tmp_path / "remote") == shards(tmp_path / "local")
    assert 0.9 < s3.sent[url] / file.stat().st_size <= 1.5
