"""What `export` writes is judged by TFDS, which reads it."""

import runpy
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from beam_jobs.cli.main import main
from shardwright.example.schema import Feature
from shardwright.format.manifest import Part
from shardwright.format.tfds import _feature_obstacle
from tests.beam_jobs.job.nightly import aged
from tests.shardwright.example.samples import DTYPES, all_bits, for_tensorflow, random_samples
from tests.shardwright.reader.datasets import NUMBERED, numbered, numbers, write, write_numbered
from tests.without_beam import without_beam

MLPF = Path(__file__).parents[3] / "examples/cookbook/mlpf_parquet"


def export(dataset, output, *flags):
    return main(["export", str(dataset), "--to", "array_record", "-o", str(output), *flags])


def read(output, split="train"):
    return list(tfds.builder_from_directory(output).as_data_source(split))


def test_tfds_reads_each_kind_of_feature_exactly(tmp_path):
    shapes = [(), (2, 3), (None,), (None, 2)]
    features = [
        Feature(f"{dtype[:10]}_{encoding}_{number}", dtype, shape, encoding)
        for dtype in DTYPES
        for encoding in ("list", "raw")
        for number, shape in enumerate(shapes)
    ]
    # TFDS raises an error for a list with a uint64 above 2**63.
    features = [f for f in features if not _feature_obstacle(f) and "uint64_list" not in f.name]
    samples = random_samples(np.random.default_rng(0), features, 9)
    features.append(Feature("a/b", "int8", (None, None), "raw"))
    samples = [sample | {"a/b": np.eye(n + 2, 3, dtype=np.int8)} for n, sample in enumerate(samples)]
    hidden = Feature("shardwright/extent", "int64", (1,), "list")
    stored = [sample | {hidden.name: [1]} for sample in samples]
    write(tmp_path / "out", features, {"train": stored}, per_shard=4, compression="gzip", hidden=[hidden])
    assert export(tmp_path / "out", tmp_path / "copy") == 0
    for found, sample in zip(read(tmp_path / "copy"), samples, strict=True):
        for name, value in sample.items():
            np.testing.assert_equal(found[name], for_tensorflow(value)[()])


def test_a_new_export_replaces_the_last_only_once_it_is_whole(tmp_path, capsys):
    root, copy = tmp_path / "out", tmp_path / "copy"
    write_numbered(root, 0, 20)
    write_numbered(root, 20, 30, append=True)
    assert export(root, copy) == 0 and numbers(read(copy)) == [*range(30)]
    assert export(root, copy, "--version=1") == 0 and numbers(read(copy)) == [*range(20)]
    before = sorted(copy.iterdir())
    shard = root / "train-00003.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-5] + bytes(5))
    assert export(root, copy) == 1 and "train-00003.tfrecord: record 6" in capsys.readouterr().err
    assert sorted(copy.iterdir()) == before and len(before) == 5 and numbers(read(copy)) == [*range(20)]


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("out", [], "holds other files"),
        ("memory://copy", [], "only local files"),
        ("copy", ["--name=../x"], "--name is"),
    ],
)
def test_bad_arguments(tmp_path, capsys, output, flags, message):
    write_numbered(tmp_path / "out")
    with chdir(tmp_path):
        assert export("out", output, *flags) == 2 and message in capsys.readouterr().err


def test_what_tfds_would_misread_is_refused(tmp_path, capsys):
    write(tmp_path / "out", [*NUMBERED, Feature("age", "int8", (), "list", True)], {"train": numbered(0, 2)})
    assert export(tmp_path / "out", tmp_path / "copy") == 1
    assert "cannot read 'age'" in capsys.readouterr().err and not (tmp_path / "copy").exists()


def test_a_dataset_that_waits_for_a_task_is_copied_only_by_its_version(tmp_path, capsys):
    write_numbered(tmp_path / "out", part=Part(0, 2))
    assert export(tmp_path / "out", tmp_path / "copy") == 1 and "--version 1" in capsys.readouterr().err
    assert export(tmp_path / "out", tmp_path / "copy", "--version=1") == 0


def mlpf_events(path):
    import awkward as ak

    record = ak.from_parquet(path)
    for number in range(len(record["genmet"])):

        def rows(name, width, number=number):
            return np.array(record[name][number].to_list(), np.float32).reshape(-1, width)

        event = {"X": np.vstack([np.pad(rows("X_track", 16), [(0, 0), (0, 1)]), rows("X_cluster", 17)])}
        for name in ("ytarget", "ycand"):
            event[name] = np.vstack([rows(f"{name}_track", 14), rows(f"{name}_cluster", 14)])
            event[name][:, 0] = [[0, 211, 130, 22, 11, 13].index(kind) for kind in event[name][:, 0]]
        if len(event["X"]):
            jets = {"genjets": rows("genjet", 4), "targetjets": rows("targetjet", 4)}
            yield event | jets | {"genmet": rows("genmet", 1)[0, 0]}


def test_the_cookbook_takes_mlpfs_parquet_to_what_its_training_opens(tmp_path):
    commands = [line.split()[2:] for line in (MLPF / "recipe.yaml").read_text().splitlines()[1:3]]
    shutil.copy(MLPF / "recipe.yaml", tmp_path)
    with chdir(tmp_path):
        runpy.run_path(str(MLPF / "make_input.py"))
        files = [aged(path) for path in Path("events").iterdir()]
        with without_beam():
            assert main(commands[0]) == 0
        assert main(commands[1]) == 0
        expected = [event for path in files for event in mlpf_events(path)]
    builder = tfds.builder("clic_edm_ttbar_pf/1:3.2.0", data_dir=tmp_path / "tfds")
    found = [event for split in ("train", "test") for event in builder.as_data_source(split)]
    assert (builder.name, builder.builder_config.name) == ("clic_edm_ttbar_pf", "1")
    found = [event | {"genmet": np.float32(event["genmet"])} for event in found]
    assert all(event["ytarget"].flags.writeable for event in found)
    assert all_bits(sorted(found, key=lambda e: e["genmet"])) == all_bits(
        sorted(expected, key=lambda e: e["genmet"])
    )
