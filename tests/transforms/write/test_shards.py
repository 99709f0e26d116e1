import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from beam_jobs.convert import convert
from shardwright import ShardwrightError, UsageError, open_dataset
from tests.helpers import save_h5, save_npz, save_text, shard_bytes, shard_lengths, tf_records, values
from tests.without_beam import without_beam
from transforms.write.shuffle import permute


@pytest.mark.parametrize(
    ("count", "output", "lengths"),
    [
        (3, {"num_shards": 8}, [1, 1, 1]),
        (90, {"num_shards": 4}, [23, 23, 22, 22]),
        (90, {"samples_per_shard": 20}, [20, 20, 20, 20, 10]),
        (90, {"samples_per_shard": 20, "compression": "gzip"}, [20, 20, 20, 20, 10]),
        (90, {"files_per_shard": 2, "compression": "zlib"}, [60, 30]),
    ],
)
def test_shards_by_count(tmp_path, run, small_blocks, count, output, lengths):
    for number, part in enumerate(np.split(np.arange(count), 3)):
        save_npz(tmp_path / f"in/{number}.npz", x=part)
    dataset = run(tmp_path / "in", output=output)
    assert shard_lengths(dataset) == lengths
    assert values(dataset, "x") == list(range(count))


def test_shards_come_close_to_their_size_and_never_pass_it(tmp_path, run):
    lengths = np.random.default_rng(0).integers(1, 900, 500)
    table = save_text(tmp_path / "a.csv", "n,text\n" + "".join(f"{n},{'x' * n}\n" for n in lengths))
    sizes = [os.path.getsize(path) for path in run(table, output={"shard_size": "20kB"}).files("train")]
    assert max(sizes) <= 20_000 and min(sizes[:-1]) > 17_000


def test_a_template_names_shards_by_file_and_in_folders(tmp_path, run):
    for folder in "ab":
        save_npz(tmp_path / f"in/{folder}/u.npz", x=[1, 2, ord(folder)])
    run(
        tmp_path / "in",
        output={"names": "{split}/{folder}_{stem}_{index:03d}.tfrecord", "samples_per_shard": 2},
    )
    assert sorted(os.listdir(tmp_path / "out0/train")) == [
        f"{f}_u_00{n}.tfrecord" for f in "ab" for n in (0, 1)
    ]
    with pytest.raises(ShardwrightError, match=r"two shards would be named u\.tfrecord"):
        run(tmp_path / "in", output={"names": "{stem}.tfrecord"})
    with pytest.raises(ShardwrightError, match="below the output folder"):
        run(tmp_path / "in", output={"names": "../{index}"})


@settings(max_examples=25)
@given(
    rows=st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(any),
    by=st.sampled_from(["sample", "file", "group"]),
    cut=st.sampled_from(["shard_size", "samples_per_shard", "files_per_shard", "num_shards"]),
    size=st.integers(1, 12),
    shuffle=st.booleans(),
    workers=st.integers(1, 3),
)
def test_every_plan_holds_every_sample_once(rows, by, cut, size, shuffle, workers):
    shuffle = shuffle and cut != "files_per_shard"
    output = {cut: size * (150 if cut == "shard_size" else 1), "shuffle": shuffle}
    recipe = {
        "version": 1,
        "splits": {"fractions": {"a": 0.5, "b": 0.3, "c": 0.2}, "by": by},
        "output": output,
    }
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch, without_beam():
        patch.setattr("transforms.explode.grid._BLOCK_SAMPLES", 7)
        patch.setattr("transforms.explode.ranges._RANGE_BYTES", 1000)
        for number, count in enumerate(rows):
            save_npz(
                Path(folder, f"in/{number}.npz"),
                x=number * 100 + np.arange(count),
                group=np.arange(count) // 5,
            )
        convert(f"{folder}/in", f"{folder}/out", recipe=recipe, workers=workers)
        dataset = open_dataset(f"{folder}/out")
        found = {split: values(dataset, "x", split) for split in dataset.splits}
        assert sorted(x for split in found.values() for x in split) == [
            n * 100 + i for n, count in enumerate(rows) for i in range(count)
        ]
        assert shuffle or all(split == sorted(split) for split in found.values())
        for split in found:
            lengths = shard_lengths(dataset, split)
            assert all(lengths) and sum(lengths) == len(found[split])
            assert cut != "samples_per_shard" or set(lengths[:-1]) <= {size}
            assert cut != "num_shards" or len(lengths) == min(size, len(found[split]))


@pytest.mark.parametrize(
    "output", [{"compression": "gzip", "samples_per_shard": 9}, {"shard_size": "4kB", "shuffle": True}]
)
def test_bytes_do_not_depend_on_workers_processes_or_input_order(tmp_path, output):
    rng = np.random.default_rng(0)
    inputs = [
        save_h5(tmp_path / f"{n}.h5", x=rng.random((30, 9)), y=rng.integers(0, 3, 30)) for n in range(4)
    ]
    recipe = {"version": 1, "weights": {"label": "y", "feature": "w"}, "output": output}
    ways = [
        (inputs, 1, []),
        (inputs, 2, []),
        (inputs[::-1], 5, []),
        (inputs, 2, ["--direct_running_mode=multi_processing"]),
    ]
    results = []
    for number, (files, workers, flags) in enumerate(ways):
        out = tmp_path / f"out{number}"
        convert(
            files, out, recipe=recipe, split={"train": 0.7, "test": 0.3}, workers=workers, beam_args=flags
        )
        results.append(shard_bytes(out))
    assert len(results[0]) > 4 and all(result == results[0] for result in results)


def test_a_shuffle_mixes_across_shards_and_keeps_every_record(tmp_path, run, small_blocks):
    for number in range(3):
        save_npz(tmp_path / f"in/{number}.npz", x=np.arange(100) + 100 * number)
    plain = run(tmp_path / "in")
    first, again, other = (
        run(tmp_path / "in", output={"num_shards": 3, "shuffle": {"seed": s}}) for s in (0, 0, 1)
    )
    assert sorted(r for path in first.files("train") for r in tf_records(path)) == sorted(
        tf_records(plain.files("train")[0])
    )
    order = values(first, "x")
    assert order == values(again, "x") != values(other, "x")
    assert all(
        20 < count < 47 for count in Counter((i // 100, x // 100) for i, x in enumerate(order)).values()
    )


@given(total=st.integers(1, 3000), seed=st.integers(0, 2**64 - 1))
def test_the_shuffle_is_a_permutation(total, seed):
    assert sorted(permute(np.arange(total), total, seed)) == list(range(total))


def test_the_shuffle_is_uniform():
    """Over seeds, where two neighbours land is evenly spread, and independent."""
    total = 130
    pairs = np.array([permute(np.arange(2), total, seed) for seed in range(2500)])
    assert chisquare(np.bincount(pairs[:, 0], minlength=total)).pvalue > 0.001
    assert chisquare(np.bincount((pairs[:, 1] - pairs[:, 0]) % total, minlength=total)[1:]).pvalue > 0.001


def test_a_shuffle_in_two_passes_gives_the_same_bytes(tmp_path, run, small_blocks, monkeypatch):
    source = save_npz(tmp_path / "a.npz", x=np.arange(600))
    run(source, output={"shuffle": True, "samples_per_shard": 70})
    monkeypatch.setattr("transforms.write.spills._MANY_SPILLS", 2)
    run(source, output={"shuffle": True, "samples_per_shard": 70})
    assert len(shard_bytes(tmp_path / "out0")) == 9
    assert shard_bytes(tmp_path / "out1") == shard_bytes(tmp_path / "out0")


def test_a_name_too_long_for_a_file_is_refused_before_anything_is_written(tmp_path, run):
    source = save_npz(tmp_path / f"{'é' * 124}.npz", x=np.arange(3))
    with pytest.raises(UsageError, match="limited to 255 bytes"):
        run(source, output={"names": "{stem}.tfrecord"})
    assert not list(tmp_path.glob("out0/**/*.json"))


def test_a_wide_table_read_several_blocks_at_once_gives_the_same_bytes(
    tmp_path, run, small_blocks, monkeypatch
):
    source = save_npz(tmp_path / "a.npz", x=np.arange(200), y=np.arange(200) % 3)
    splits = {"fractions": {"train": 0.7, "test": 0.3}, "stratify": True}
    recipe = {
        "where": "x % 5 > 0",
        "splits": splits,
        "weights": {"label": "y"},
        "output": {"shard_size": 2000},
    }
    for blocks in (1, 3):
        monkeypatch.setattr("transforms.write.tasks._blocks_at_once", lambda _, blocks=blocks: blocks)
        run(source, **recipe)
    assert len(shard_bytes(tmp_path / "out0")) > 4
    assert shard_bytes(tmp_path / "out1") == shard_bytes(tmp_path / "out0")


def test_shuffled_shards_of_uneven_samples_keep_to_the_size_limit(tmp_path, run, small_blocks):
    lengths = np.random.default_rng(0).choice([5, 3000], 200, p=[0.9, 0.1])
    rows = "".join(f"{number},{'a' * length}\n" for number, length in enumerate(lengths))
    (tmp_path / "a.csv").write_text(f"id,text\n{rows}")
    splits = {"fractions": {"train": 0.7, "test": 0.3}}
    dataset = run(tmp_path / "a.csv", splits=splits, output={"shard_size": 8000, "shuffle": True})
    whole = run(tmp_path / "a.csv", splits=splits, output={"shuffle": True})
    for split in ("train", "test"):
        *sizes, last = map(os.path.getsize, dataset.files(split))
        assert 4000 < min(sizes) <= max(*sizes, last) <= 8000
        assert values(dataset, "id", split) == values(whole, "id", split)


def test_floats_that_are_kept_as_float32_give_the_same_bytes(tmp_path, run, monkeypatch):
    cells = [1, 2**24 + 1, 2**40 + 2**16 + 1, "", 0.1, 1e-50, "-0.0", 1 / 3, "inf", 3.4e38]
    rows = "".join(f"{cell},0.1,{row}\n" for row, cell in enumerate(np.repeat(np.array(cells, object), 4)))
    (source := tmp_path / "a.csv").write_text(f"x,exact,n\n{rows}")
    recipe = {"features": {"x": {}, "exact": {"dtype": "float64"}, "n": {}}, "output": {"float32": True}}
    monkeypatch.setattr("transforms.sources.csv.scan.BLOCK_BYTES", 64)
    run(source, **recipe)
    monkeypatch.setattr("transforms.sources.csv.source.KEPT_SIZES", range(1 << 20))
    assert {sample["exact"] for sample in run(source, **recipe).samples("train")} == {0.1}
    assert shard_bytes(tmp_path / "out1") == shard_bytes(tmp_path / "out0")
    source.write_text(f"x,exact,n\n{rows}1e39,0.1,0\n")
    with pytest.raises(ShardwrightError, match=r"line 42: 'x' holds 1e\+39, which float32 cannot hold"):
        run(source, **recipe)
