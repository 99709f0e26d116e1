import resource
import signal
import subprocess
import sys

import fsspec
import pytest

from shardwright import DamageError, UsageError, open_dataset
from tests.shardwright.reader.datasets import numbers, write_numbered

ALL = [*range(300)]
READ = """
import sys, shardwright
{}
batches = shardwright.open_dataset(sys.argv[1], cache=sys.argv[2]).batches("train", 50, shuffle=True)
print(sorted(n for batch in batches for n in batch["n"].tolist()))
"""


@pytest.fixture
def root(tmp_path):
    write_numbered(tmp_path / "out", 0, 300, per_shard=100, compression="gzip")
    return tmp_path / "out"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def read(dataset):
    return sorted(n for batch in dataset.batches("train", 50, shuffle=True) for n in batch["n"].tolist())


def start(root, cache, prelude="", **options):
    command = [sys.executable, "-c", READ.format(prelude), root, cache]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_cached_shards_are_not_fetched_again(root, cache, upload):
    url = upload(root)
    assert read(open_dataset(url, cache=cache)) == ALL
    fsspec.filesystem("memory").rm(f"{url}/*.tfrecord")
    dataset = open_dataset(url, cache=cache)
    assert (
        read(dataset) == numbers(dataset.samples("train")) == numbers(dataset.random_access("train")) == ALL
    )


def test_the_limit_holds_and_only_our_unused_copies_make_room(root, cache, tmp_path):
    cache.mkdir()
    (cache / "notes.txt").write_text("mine")
    write_numbered(tmp_path / "other", 500, 600, per_shard=100, compression="gzip")
    read(open_dataset(tmp_path / "other", cache=cache))
    [other] = cache.glob("*.records")
    assert read(open_dataset(root, cache=cache, cache_size="10KiB")) == ALL
    copies = list(cache.glob("*.records"))
    assert len(copies) == 2 and other not in copies and sum(p.stat().st_size for p in copies) <= 10240
    assert (cache / "notes.txt").exists()
    assert read(open_dataset(root, cache=tmp_path / "tiny", cache_size=1)) == ALL


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9] + b"?" + data[-8:], lambda data: data[:100], lambda _: b""]
)
@pytest.mark.parametrize("way", [read, lambda dataset: numbers(dataset.samples("train"))])
def test_damaged_copies_are_fetched_again(root, cache, damage, way):
    read(open_dataset(root, cache=cache))
    for copy in cache.glob("*.records"):
        copy.write_bytes(damage(copy.read_bytes()))
    assert way(open_dataset(root, cache=cache)) == ALL


def test_a_damaged_shard_leaves_no_copy(root, cache):
    shard = root / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-40] + bytes(40))
    with pytest.raises(DamageError, match="train-00000"):
        read(open_dataset(root, cache=cache))
    assert not list(cache.glob("*.records*"))


def test_processes_share_it_after_one_died_while_filling_it(root, cache):
    dying = start(root, cache, "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)")
    dying.communicate()
    assert dying.returncode == -signal.SIGKILL and list(cache.glob("*.part"))
    readers = [start(root, cache) for _ in range(3)]
    assert [reader.communicate()[0] for reader in readers] == [f"{ALL}\n"] * 3
    assert len(list(cache.glob("*.records"))) == 3 and not list(cache.glob("*.part"))


def test_a_disk_that_takes_no_more(root, cache):
    full = start(root, cache, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert "cannot write to the cache (File too large). Make room" in full.communicate()[1]
    assert not list(cache.glob("*.records*")) and read(open_dataset(root, cache=cache)) == ALL


@pytest.mark.parametrize(
    "options", [{"cache_size": 5}, {"cache": "c", "cache_size": "big"}, {"cache": "memory://c"}]
)
def test_bad_arguments(root, options):
    with pytest.raises(UsageError, match="cache"):
        open_dataset(root, **options)
