import copy
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import ShardwrightError, UsageError, kernel, open_dataset
from shardwright.example.schema import Feature, Label
from shardwright.reader import loader, offsets, planning, records
from tests.shardwright.example.samples import bits, tables
from tests.shardwright.reader.datasets import NUMBERED, numbered, write, write_numbered


def steps(batches):
    return [batch["n"].tolist() for batch in batches]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("numbered")
    write_numbered(root, 0, 329, per_shard=100)
    return open_dataset(root)


@settings(max_examples=40)
@given(tables(), st.integers(1, 4), st.sampled_from(["none", "gzip"]))
def test_any_table_comes_back_exactly(tmp_path_factory, table, batch_size, compression):
    (features, samples), root = table, tmp_path_factory.mktemp("table")
    numbered_samples = [{**sample, "n": n} for n, sample in enumerate(samples)]
    write(root, [*features, NUMBERED[0]], {"train": numbered_samples}, per_shard=3, compression=compression)
    seen = []
    for batch in open_dataset(root).batches("train", batch_size, shuffle=True):
        for row, number in enumerate(batch["n"]):
            seen.append(number)
            for name in (feature.name for feature in features):
                assert (name in samples[number]) == (
                    f"{name}/present" not in batch or batch[f"{name}/present"][row]
                )
                if name in samples[number]:
                    shape = batch[f"{name}/shape"][row] if f"{name}/shape" in batch else ()
                    inside = (row, *map(slice, shape), ...)
                    assert bits(batch[name][inside]) == bits(samples[number][name])
                    batch[name][inside] = b"" if batch[name].dtype == object else 0
                    assert not np.asarray(batch[name][row, ...]).astype(bool).any()
    assert sorted(seen) == [*range(len(samples))]


def test_it_is_a_sequence(dataset, monkeypatch):
    monkeypatch.setattr(loader, "CHUNK_BYTES", 5000)
    batches = dataset.batches("train", 32, shuffle=True)
    whole = steps(batches)
    assert len(batches) == len(whole) == 11 and len(whole[-1]) == 9
    assert steps(batches[n] for n in range(-11, 0)) == whole
    for part in (slice(4, None), slice(1, None, 3), slice(None, None, -2), slice(11, None)):
        assert steps(batches[part]) == whole[part]
    assert steps(pickle.loads(pickle.dumps(batches[3:]))) == steps(copy.deepcopy(batches)[3:]) == whole[3:]
    with pytest.raises(IndexError, match="no batch 11"):
        batches[11]


def test_the_order_depends_only_on_seed_and_epoch(dataset, tmp_path):
    def order(dataset, batch_size=32, **options):
        return np.concatenate(steps(dataset.batches("train", batch_size, shuffle=True, **options))).tolist()

    write_numbered(tmp_path, 0, 329, per_shard=17, compression="gzip")
    assert order(dataset, seed=1, epoch=2) == order(open_dataset(tmp_path), 5, seed=1, epoch=2)
    orders = [order(dataset, seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    assert len(set(map(tuple, orders))) == 4 and all(sorted(each) == [*range(329)] for each in orders)


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_other_workers_see_the_same_steps(dataset, drop_remainder):
    options = {"shuffle": True, "weights": True, "drop_remainder": drop_remainder}
    alone = steps(dataset.batches("train", 60, **options))
    for workers in (2, 3, 60):
        shares = [
            dataset.batches("train", 60 // workers, worker=(n, workers), **options) for n in range(workers)
        ]
        for parts, expected in zip(zip(*shares, strict=True), alone, strict=True):
            step = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            assert len(step["n"]) == 60 and step["n"][step["sample/valid"]].tolist() == expected
            np.testing.assert_array_equal(step["sample_weight"] > 0, step["sample/valid"])


def test_several_targets_and_the_recipes_inputs_with_ragged_shapes(tmp_path):
    features = [Feature(name, "float32", (None, 3), "raw") for name in ("pos", "forces")]
    features += [Feature(name, "float32", (), "list") for name in ("energy", "other")]
    samples = [
        {"pos": np.ones((n, 3)), "forces": np.ones((n, 3)), "energy": n, "other": 0} for n in (1, 2, 3)
    ]
    write(tmp_path, features, {"train": samples}, recipe={"inputs": ["pos"], "target": ["energy", "forces"]})
    [(x, y)] = open_dataset(tmp_path).batches("train", supervised=True)
    assert (set(x), set(y)) == ({"pos", "pos/shape"}, {"energy", "forces", "forces/shape"})
    assert x["pos"].sum(axis=(1, 2)).tolist() == [3, 6, 9] and x["pos/shape"][:, 0].tolist() == [1, 2, 3]
    [(_, y, weight)] = open_dataset(tmp_path).batches("train", 2, supervised=True, worker=(1, 2))
    assert (y["energy"].tolist(), weight.tolist()) == ([3, 1], [1, 0])


@pytest.mark.parametrize(("scheme", "rare"), [("balanced", 500), ("inverse_sqrt", 250), ("count", 12)])
def test_balance_draws_by_count_times_weight(tmp_path, scheme, rare):
    samples = [{"n": n, "y": n % 10 == 0} for n in range(1000)]
    write(
        tmp_path,
        NUMBERED,
        {"train": samples},
        per_shard=400,
        label=Label("y", scheme),
        counts={"train": {0: 900, 1: 100}},
    )
    common = []
    for epoch in (0, 1):
        [(n, y, weight)] = open_dataset(tmp_path).batches(
            "train", 1000, supervised=True, balance=True, epoch=epoch
        )
        assert len(n) == 1000 and abs(y.sum() - rare) <= 1 and (weight == 1).all()
        assert 0 < y[:500].sum() < y.sum() and (y == (n % 10 == 0)).all()
        for own in (n[y == 0], n[y == 1]):
            assert np.ptp(list(Counter(own).values())) <= 1
        common.append(sorted(n[y == 0]))
    assert common[0] != common[1]


def test_balance_skips_ignored_values_and_keeps_event_weights(run, tmp_path):
    y = np.array(["a", "a", "a", "b", "void"] * 20)
    np.savez(tmp_path / "a.npz", n=np.arange(100), y=y, event=np.full(100, 0.5))
    dataset = run([tmp_path / "a.npz"], weights={"label": "y", "ignore": ["void"], "times": "event"})
    [batch] = dataset.batches("train", 100, balance=True, weights=True)
    assert Counter(batch["y"]) == {"a": 50, "b": 50} and (batch["sample_weight"] == 0.5).all()


def test_balance_needs_one_class_for_each_sample(tmp_path):
    write(tmp_path, [Feature("y", "int8", (2,), "raw")], {"train": [{"y": [0, 1]}]}, label=Label("y"))
    with pytest.raises(UsageError, match="one class for each sample"):
        open_dataset(tmp_path).batches("train", balance=True)


@pytest.mark.parametrize("groups", [15_000, 100_000])
def test_records_whose_lengths_differ_only_late_in_a_long_shard(run, tmp_path, monkeypatch, groups):
    monkeypatch.setattr(offsets, "_MOST_GROUPS", groups)
    values = np.r_[np.arange(70_000) % 100 + 200, np.arange(30_000)]
    np.savez(tmp_path / "a.npz", n=values)
    [batch] = run([tmp_path / "a.npz"]).batches("train", 100_000)
    np.testing.assert_array_equal(batch["n"], values)


@pytest.mark.parametrize("native", [kernel.native, None])
def test_a_sparse_index_finds_each_record_and_never_its_neighbour(tmp_path, upload, monkeypatch, native):
    monkeypatch.setattr(offsets, "_MOST_GROUPS", 12)
    monkeypatch.setattr(kernel, "native", native)
    values = [n if n < 30 else 3 ** (n - 30) for n in range(60)]
    values[3] = 300
    for name in ("none", "gzip"):
        write(
            tmp_path / name,
            NUMBERED[:1],
            {"train": [{"n": n} for n in values]},
            per_shard=13,
            compression=name,
        )
    cached = open_dataset(tmp_path / "gzip", cache=tmp_path / "cache")
    for dataset in (open_dataset(tmp_path / "none"), open_dataset(upload(tmp_path / "none")), cached):
        assert steps(dataset.batches("train", 60)) == [values]
        assert [sample["n"] for sample in dataset.random_access("train")] == values

    shard = tmp_path / "none/train-00000.tfrecord"
    data = bytearray(shard.read_bytes())
    data[0] += data[0] + 16  # A length that leads to the third record's header.
    shard.write_bytes(data)
    with pytest.raises(ShardwrightError, match="tfrecord: record 1 "):
        open_dataset(tmp_path / "none").batches("train", 1)[1]


def test_a_damaged_index(tmp_path):
    write(
        tmp_path, NUMBERED, {"train": [{"n": 3 ** (n * n % 37), "y": 0} for n in range(999)]}, per_shard=999
    )
    [index] = (tmp_path / "_shardwright/index").iterdir()
    index.write_bytes(index.read_bytes()[:-1] + b"?")
    with pytest.raises(ShardwrightError, match="its record index is missing or damaged"):
        open_dataset(tmp_path).batches("train")[0]


def test_more_shards_than_may_be_mapped(dataset, monkeypatch):
    expected = steps(dataset.batches("train", shuffle=True))
    monkeypatch.setattr(records, "_MOST_MAPS", 2)
    assert steps(pickle.loads(pickle.dumps(dataset)).batches("train", shuffle=True)) == expected


def test_a_shard_that_is_cut_while_it_is_mapped(tmp_path):
    write_numbered(tmp_path, 0, 2000, per_shard=2000)
    batches = open_dataset(tmp_path).batches("train", shuffle=True)
    batches[0]
    (tmp_path / "train-00000.tfrecord").write_bytes(b"")
    with pytest.raises(ShardwrightError, match="this shard has 0 bytes"):
        batches[1]


def test_shards_too_large_for_memory(tmp_path, upload, monkeypatch):
    features = [*NUMBERED, Feature("bulk", "uint8", (100_000,), "raw")]
    samples = [{**sample, "bulk": np.zeros(100_000, np.uint8)} for sample in numbered(0, 60)]
    for name in ("_BUFFER_BYTES", "_HELD_BYTES", "_HELD_IN_ORDER"):
        monkeypatch.setattr(planning, name, 1 << 20)
    for compression in ("none", "gzip"):
        write(tmp_path / compression, features, {"train": samples}, per_shard=30, compression=compression)
    local, remote = open_dataset(tmp_path / "none"), open_dataset(upload(tmp_path / "none"))
    assert steps(remote.batches("train", 7, shuffle=True)) == steps(local.batches("train", 7, shuffle=True))
    compressed = open_dataset(tmp_path / "gzip")
    assert steps(compressed.batches("train", 7)[::-1]) == steps(local.batches("train", 7))[::-1]
    with pytest.raises(UsageError, match="Give open_dataset a `cache`"):
        compressed.batches("train", shuffle=True)
    buffered = [int(sample["n"]) for sample in compressed.to_tf("train", features=["n"], shuffle=True)]
    assert buffered != sorted(buffered) == [*range(60)]


@pytest.mark.parametrize(
    "arguments", [{"epoch": -1}, {"seed": "a"}, {"batch_size": None}, {"within": "n"}, {"window": {"a": "n"}}]
)
def test_bad_arguments(dataset, arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        dataset.batches("train", **arguments)


def test_it_imports_no_framework_and_ends_with_an_iterator_left_open(tmp_path):
    write_numbered(tmp_path)
    code = f"""
import sys, shardwright
batches = iter(shardwright.open_dataset({str(tmp_path)!r}).batches("train", 2, shuffle=True, supervised=True))
next(batches)
assert not {{"tensorflow", "keras", "apache_beam", "h5py"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
