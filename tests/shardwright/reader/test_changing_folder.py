"""Each way of reading gives the samples of the version that was opened, or an error."""

import shutil

import fsspec
import numpy as np
import pytest
import tensorflow as tf

from shardwright import DamageError, ShardwrightError, open_dataset
from shardwright.example.schema import Feature
from tests.shardwright.reader.datasets import (
    NUMBERED,
    numbered,
    numbers,
    write,
    write_numbered,
    write_unplaced,
)

ERRORS = (ShardwrightError, tf.errors.OpError)


@pytest.fixture(params=["samples", "random_access", "to_tf", "batches"])
def reader(request):
    """Opens a dataset and sets up a way to read it, which has yet to read anything."""
    if request.param == "batches":
        return lambda root: ({"n": n} for batch in open_dataset(root).batches("train", 1) for n in batch["n"])
    return lambda root: getattr(open_dataset(root), request.param)("train")


def read_until_error(samples, message=None):
    seen = []
    with pytest.raises(ERRORS, match=message):
        for sample in samples:
            seen.append(int(sample["n"]))
    return seen


@pytest.mark.parametrize("into_the_record", [0, 5, 20])
def test_a_truncated_shard(tmp_path, reader, into_the_record):
    write_numbered(tmp_path)
    samples, shard = reader(tmp_path), tmp_path / "train-00001.tfrecord"
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size // 7 * 3 + into_the_record])
    seen = read_until_error(samples, "train-00001.tfrecord: this shard has")
    assert seen == [*range(len(seen))]


def test_a_missing_shard(tmp_path, reader):
    write_numbered(tmp_path)
    (tmp_path / "train-00002.tfrecord").unlink()
    with pytest.raises(DamageError, match=r"train-00002\.tfrecord: this shard is missing"):
        list(reader(tmp_path))


def test_a_flipped_bit(tmp_path, reader):
    write_numbered(tmp_path)
    shard = tmp_path / "train-00000.tfrecord"
    data = bytearray(shard.read_bytes())
    data[-5] ^= 1
    shard.write_bytes(data)
    assert len(read_until_error(reader(tmp_path), "checksum|corrupted")) <= 6


def test_samples_notices_shards_that_changed_places(tmp_path):
    write_numbered(tmp_path)
    shutil.copy(tmp_path / "train-00000.tfrecord", tmp_path / "train-00001.tfrecord")
    read_until_error(open_dataset(tmp_path).samples("train"), "not the shard that was written")


@pytest.mark.parametrize("deleted_first", [False, True])
def test_an_overwrite_with_shards_of_the_same_size(tmp_path, reader, deleted_first):
    root = tmp_path / "out"
    write_numbered(root, 0, 20)
    samples = reader(root)
    if deleted_first:
        shutil.rmtree(root)
    write_numbered(root, 40, 60)
    assert read_until_error(samples, "version 1 was overwritten") == []


def test_an_overwrite_in_mid_epoch(tmp_path, reader):
    features = [*NUMBERED, Feature("bulk", "uint8", (1_200_000,), "raw")]  # More than is read ahead.

    def version(start):
        samples = [
            {**sample, "bulk": np.zeros(1_200_000, np.uint8)} for sample in numbered(start, start + 40)
        ]
        write(tmp_path, features, {"train": samples}, per_shard=5)

    version(0)
    samples = iter(reader(tmp_path))
    assert next(samples)["n"] == 0
    version(40)
    seen = read_until_error(samples, "version 1 was overwritten")
    assert seen == [*range(1, len(seen) + 1)]


def test_shards_move_from_staging_into_place(tmp_path, reader):
    write_numbered(tmp_path, 40, 60)
    finish = write_unplaced(tmp_path, 0, 20)
    assert all("staging" in path for path in open_dataset(tmp_path).files("train"))
    assert numbers(reader(tmp_path)) == [*range(20)]
    unstarted, started = reader(tmp_path), iter(reader(tmp_path))
    first = next(started)
    finish()
    assert numbers([first, *started]) == numbers(unstarted) == [*range(20)]


def test_a_url(tmp_path, upload, reader):
    write_numbered(tmp_path)
    assert numbers(reader(upload(tmp_path))) == [*range(20)]


@pytest.fixture
def large_shard():
    """Options for one shard that takes several requests to read."""
    padding = Feature("bulk", "uint8", (500_000,), "raw")

    def samples(start):
        return [{**sample, "bulk": np.zeros(500_000, np.uint8)} for sample in numbered(start, start + 20)]

    return lambda root, start: write(root, [*NUMBERED, padding], {"train": samples(start)}, per_shard=20)


def test_an_object_moves_while_it_is_read(tmp_path, upload, large_shard):
    [stored] = large_shard(tmp_path, 0).shards["train"]
    url, store = upload(tmp_path), fsspec.filesystem("memory")
    staged, placed = f"{url}/_shardwright/staging/{stored.shard.id}.shard", f"{url}/{stored.shard.name}"
    store.mv(placed, staged)
    samples = open_dataset(url).samples("train")
    first = next(samples)
    store.mv(staged, placed)
    assert numbers([first, *samples]) == [*range(20)]


def test_an_object_is_replaced_while_it_is_read(tmp_path, upload, large_shard):
    large_shard(tmp_path, 0)
    samples = open_dataset(upload(tmp_path)).samples("train")
    next(samples)
    large_shard(tmp_path, 40)
    upload(tmp_path)
    assert max(read_until_error(samples, "overwritten"), default=0) < 20
