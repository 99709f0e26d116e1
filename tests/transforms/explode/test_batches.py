"""Batches of small files are a matter of speed alone: every result is that of the files one by one."""

import pickle
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from shardwright.format.index import read_index
from tests.beam_jobs.job.nightly import snapshot_of
from tests.helpers import save_h5, save_npz, save_text, shard_bytes, values
from tests.without_beam import without_beam
from transforms.explode import batch, file_reader
from transforms.sources import cache
from transforms.write import shuffle

RECIPES = [
    {},
    {"splits": {"fractions": {"train": 0.6, "test": 0.4}}, "weights": {"label": "y", "feature": "w"}},
    {"splits": {"fractions": {"train": 0.6, "test": 0.4}, "by": "file"}},
    {"splits": {"fractions": {"train": 0.6, "test": 0.4}, "by": "y"}},
    {"splits": {"ordered": {"train": 0.5, "test": 0.3}}},
    {"explode": "file", "features": {"x": {"shape": [None, 2]}, "text": {"shape": [None]}}},
    {"explode": {"tiles": [3], "edge": "pad"}, "features": ["x", "y"], "weights": {"label": "y"}},
    {
        "where": "x[0] % 200 < 100 and y > 0 or x[0] % 100 == 0",
        "splits": {"fractions": {"train": 0.6, "test": 0.4}},
    },
    {
        "where": "len(text) % 3 > 0 or y == 0",
        "features": {"x": {"expr": "x[x % 3 > 0]"}, "text": None, "odd": {"expr": "y % 2"}},
        "weights": {"label": "odd", "feature": "w"},
    },
    {"explode": {"tiles": [2], "edge": "pad", "within": "y"}, "splits": {"folds": 2, "by": "y"}},
]
OUTPUTS = [
    {"shard_size": 900},
    {"shard_size": 9000, "shuffle": True},
    {"samples_per_shard": 7, "compression": "gzip"},
    {"files_per_shard": 3},
    {"names": "{split}-{stem}-{index}.tfrecord"},
]


@pytest.fixture
def batched(monkeypatch):
    monkeypatch.setattr("transforms.read.batch._LEAST_BATCHES", 1)


@settings(max_examples=50, phases=[Phase.generate])
@given(
    rows=st.lists(st.integers(0, 9), min_size=6, max_size=12).filter(lambda rows: sum(rows) > 9),
    recipe=st.sampled_from(RECIPES),
    output=st.sampled_from(OUTPUTS),
)
def test_batches_change_no_byte_and_no_origin(rows, recipe, output):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch, without_beam():
        for number, count in enumerate(rows):
            save_npz(
                Path(folder, f"in/{number:02d}.npz"),
                x=np.arange(2 * count).reshape(count, 2) + 100 * number,
                y=(np.arange(count) + number) % 3,
                text=np.array(["ab" * (number * 9 + row) for row in range(count)], str),
            )
        found = []
        for least_batches in (1000, 1):
            patch.setattr("transforms.read.batch._LEAST_BATCHES", least_batches)
            out = f"{folder}/out{least_batches}"
            convert(f"{folder}/in", out, recipe={"version": 1, **recipe, "output": output})
            dataset = open_dataset(out)
            origins = {
                split: [
                    dataset.random_access(split).origin(number)
                    for number in range(len(values(dataset, "x", split)))
                ]
                for split in dataset.splits
                if "compression" not in output
            }
            found.append((shard_bytes(out), origins, "weights" in recipe and dataset.class_counts("train")))
        assert found[0] == found[1]


def test_files_that_are_alike_share_a_block_and_others_do_not(tmp_path, run, batched, monkeypatch):
    sizes, make = [], batch.SampleBatch
    monkeypatch.setattr(batch, "SampleBatch", lambda *given: sizes.append(len(given[1])) or make(*given))
    for number in range(8):
        save_npz(
            tmp_path / f"in/{number}.npz", x=np.full(number + 1, number, "int16" if number == 5 else "int8")
        )
    dataset = run(tmp_path / "in", features={"x": {"dtype": "int32"}})
    assert sizes == [5, 1, 2]
    assert values(dataset, "x") == [number for number in range(8) for _ in range(number + 1)]


@pytest.mark.parametrize(
    ("cell", "recipe"), [("300,1", {"features": {"x": {"dtype": "uint8"}}}), ("3,1.5", {})]
)
def test_each_bad_file_of_a_block_is_named_with_its_own_row(tmp_path, run, batched, cell, recipe):
    for number in range(8):
        save_text(
            tmp_path / f"in/{number}.csv", f"x,y\n{number},0.0\n{cell if number in (2, 5) else '2,1.0'}\n"
        )
    with pytest.raises(ShardwrightError) as failure:
        run(tmp_path / "in", weights={"label": "y"}, **recipe)
    named = [line.split("/")[-1].split(":")[:2] for line in str(failure.value).splitlines() if ".csv" in line]
    assert named == [["2.csv", " line 3"], ["5.csv", " line 3"]]


def test_a_batch_that_does_not_fit_the_schema_has_all_its_files_named(tmp_path, run, batched):
    for number in range(8):
        save_npz(tmp_path / f"in/{number}.npz", x=np.full((2, 3 if number in (3, 4) else 2), number))
    with pytest.raises(ShardwrightError, match=r"(?s)2 files.*3\.npz.*4\.npz"):
        run(tmp_path / "in")


def test_beam_carries_batches_by_reference(tmp_path, run, batched):
    for number in range(16):
        (tmp_path / f"{number:02d}.pkl").write_bytes(pickle.dumps({"x": np.arange(3) + 3 * number}))
    assert values(run(tmp_path / "*.pkl", workers=2), "x") == list(range(48))


def test_too_many_classes_in_a_batch_set_no_file_aside(tmp_path, batched, monkeypatch):
    monkeypatch.setattr("transforms.limits.CLASSES", 5)
    for number in range(8):
        save_npz(tmp_path / f"in/{number}.npz", x=[number], y=[min(number, 5)])
    with without_beam(), pytest.raises(ShardwrightError, match="more than 5 distinct values"):
        convert(tmp_path / "in", tmp_path / "out", label="y", skip_bad=8)


@pytest.mark.parametrize(
    "output", [{}, {"compression": "gzip", "statistics": True}, {"samples_per_shard": 5}]
)
def test_many_workers_share_the_files_of_a_few_shards(tmp_path, monkeypatch, output):
    monkeypatch.setattr("transforms.core.context._FILES_TO_SHARE", 10)
    encoded, encode = [], shuffle.encode_piece
    monkeypatch.setattr(shuffle, "encode_piece", lambda *given: encoded.append(1) or encode(*given))
    for number in range(40):
        save_h5(tmp_path / "in" / f"{number}.h5", x=np.full((3, 100), number), y=np.arange(3))
    splits = {"fractions": {"train": 0.7, "test": 0.3}}
    recipe = {"version": 1, "splits": splits, "weights": {"label": "y", "feature": "w"}, "output": output}
    with without_beam():
        convert(tmp_path / "in", tmp_path / "one", recipe=recipe, workers=1)
    assert not encoded
    convert(tmp_path / "in", tmp_path / "many", recipe=recipe, workers=8)
    assert bool(encoded) == ("samples_per_shard" not in output)
    assert shard_bytes(tmp_path / "many") == shard_bytes(tmp_path / "one") != {}
    one, many = (snapshot_of(tmp_path / name) for name in ("one", "many"))
    for ours, theirs in zip(many.shards["test"], one.shards["test"], strict=True):
        np.testing.assert_equal(read_index(many, ours), read_index(one, theirs))


def _compressed_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


SAVERS = {
    "h5": _compressed_h5,
    "npz": np.savez_compressed,
    "pkl": lambda path, **arrays: path.write_bytes(pickle.dumps(arrays)),
    "parquet": lambda path, **arrays: pd.DataFrame(arrays).to_parquet(path),
}


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("suffix", SAVERS)
def test_small_files_are_decoded_once_if_there_is_room(tmp_path, run, batched, monkeypatch, suffix, has_room):
    reopened, read = [], file_reader.FileReader.read
    monkeypatch.setattr(file_reader.FileReader, "read", lambda *given: reopened.append(1) or read(*given))
    monkeypatch.setattr(cache, "shortage", lambda *_: None if has_room else "no room")
    x = np.random.default_rng(0).random((4, 5)).astype(">f4" if suffix != "parquet" else "f4")
    (tmp_path / "in").mkdir()
    for number, rows in enumerate(x):
        SAVERS[suffix](tmp_path / "in" / f"{number}.{suffix}", x=rows, y=rows > 0.5)
    dataset = run(tmp_path / "in" / f"{{run}}.{suffix}", weights={"label": "y"})
    assert values(dataset, "x") == x.reshape(-1).tolist()
    assert values(dataset, "y") == (x > 0.5).reshape(-1).tolist()
    assert values(dataset, "run") == [str(number) for number in range(4) for _ in range(5)]
    assert bool(reopened) != (has_room or suffix in ("npz", "pkl"))  # These two need a copy in any case.
