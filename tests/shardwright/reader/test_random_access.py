import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardwright import ShardwrightError, open_dataset
from shardwright.example.schema import Feature
from tests.shardwright.example.samples import all_bits, random_samples
from tests.shardwright.reader.datasets import numbers, write, write_numbered


def test_any_sample_of_a_ragged_dataset_from_any_thread(tmp_path):
    features = [Feature("x", "uint8", (None, None), "raw"), Feature("t", "string", (), "list", optional=True)]
    samples = random_samples(np.random.default_rng(0), features, 900)
    write(tmp_path, features, {"train": samples}, per_shard=400)
    assert list((tmp_path / "_shardwright" / "index").iterdir())
    access, order = open_dataset(tmp_path).random_access("train"), np.random.default_rng(1).permutation(900)
    with ThreadPoolExecutor(4) as pool:
        assert all_bits(pool.map(access.__getitem__, order)) == all_bits(samples[n] for n in order)


def test_it_indexes_like_a_list(tmp_path):
    write_numbered(tmp_path)
    access = open_dataset(tmp_path).random_access("train")
    assert (len(access), access[-1]["n"], access[-20]["n"]) == (20, 19, 0)
    for index in (20, -21):
        with pytest.raises(IndexError):
            access[index]
    with pytest.raises(TypeError):
        access[1.0]


def test_the_origin_of_a_sample_after_an_append(tmp_path):
    write_numbered(tmp_path, 0, 9)
    write_numbered(tmp_path, 9, 20, append=True)
    access = open_dataset(tmp_path).random_access("train")
    assert [access.origin(n) for n in (8, 9, -1)] == [("/raw/0.h5", 8), ("/raw/1.h5", 0), ("/raw/1.h5", 10)]


def test_a_pickle_is_small_and_keeps_its_version(tmp_path):
    write_numbered(tmp_path, 0, 100, per_shard=2)
    access = open_dataset(tmp_path).random_access("train", features=["n"], weights="w")
    expected, pickled = list(access), pickle.dumps(access)
    assert len(pickled) < 600 + 2 * len(str(tmp_path))
    write_numbered(tmp_path, 100, 110, append=True)
    assert list(pickle.loads(pickled)) == list(copy.deepcopy(access)) == expected
    write_numbered(tmp_path)
    with pytest.raises(ShardwrightError, match="overwrit"):
        pickle.loads(pickled)[0]


def test_forked_workers_share_it(tmp_path):
    write_numbered(tmp_path, 0, 100, per_shard=30)
    script = """
import multiprocessing, sys, shardwright
access = shardwright.open_dataset(sys.argv[1]).random_access("train")
def read(index): return int(access[index]["n"])
read(0)
with multiprocessing.get_context("fork").Pool(3) as pool: print(pool.map(read, range(100), 1))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == f"{[*range(100)]}\n"
    )


def test_compressed_shards_are_refused(tmp_path):
    write_numbered(tmp_path, compression="gzip")
    assert numbers(open_dataset(tmp_path).samples("train")) == [*range(20)]
    with pytest.raises(ShardwrightError, match="compression: none"):
        open_dataset(tmp_path).random_access("train")
