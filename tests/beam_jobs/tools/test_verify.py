import base64
import json
import shutil
import zlib

import numpy as np
import pytest

from tests.beam_jobs.tools.files import cut, flip, numbered, read, write

FRAMED = len(numbered(1, 1)[0]) + 16


def edit_manifest(dataset, change):
    path = dataset / "_shardwright/manifest-000001.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]  # As the first release wrote it.
    change(manifest)
    path.write_text(json.dumps(manifest))
    return manifest


def test_sound_files_of_any_message(cli, tmp_path):
    write(tmp_path / "a.tfrecord", numbered(3))
    write(tmp_path / "deep/part-m-00000", [b"not protobuf"], "GZIP")
    (tmp_path / "empty.tfrecord").touch()
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "notes.txt").write_text("These are not records.")
    result = cli("verify", tmp_path)
    assert result.lines == ["ok: 4 records in 3 files"]
    assert "notes.txt" in result.err


def test_all_damage_is_reported(cli, tmp_path):
    first, second = (
        write(tmp_path / "a.tfrecord", numbered(9, 1)),
        write(tmp_path / "b.tfrecord", numbered(9, 1)),
    )
    flip(first, FRAMED + 14, 3 * FRAMED + 1, 6 * FRAMED + 14)
    cut(second, 8 * FRAMED + 5)
    result = cli("verify", tmp_path / "*.tfrecord")
    assert result.code == 1
    assert [
        line.rpartition(f"{record * FRAMED}:")[0]
        for line, record in zip(result.out.splitlines(), [1, 3, 6, 8], strict=True)
    ] == [
        f"{path}: record {record} at offset "
        for path, record in [(first, 1), (first, 3), (first, 6), (second, 8)]
    ]


def test_a_file_that_is_damaged_throughout_is_given_up(cli, tmp_path):
    path = write(tmp_path / "a.tfrecord", [b"abcd"] * 500)
    flip(path, *range(13, 10_000, 20))
    lines = cli("verify", path).out.splitlines()
    assert len(lines) == 101
    assert "given up" in lines[-1]


def test_a_damaged_first_header_does_not_hide_a_file(cli, tmp_path):
    write(tmp_path / "data.0", numbered(2))
    flip(write(tmp_path / "data.1", numbered(2)), 0)
    result = cli("verify", tmp_path)
    assert result.code == 1
    assert "data.1: record 0 at offset 0" in result.out


def test_what_is_not_there_or_holds_no_records(cli, tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n3,4\n5,6\n")
    assert "not a TFRecord file" in cli("verify", tmp_path / "table.csv").out
    for path, code, text in [
        ("", 1, "no TFRecord files"),
        ("gone", 2, "no such file"),
        ("*.gz", 2, "no file matches"),
    ]:
        result = cli("verify", tmp_path / path)
        assert result.code == code
        assert text in result.err


@pytest.mark.parametrize(
    ("present", "named"),
    [
        ([0, 1, 3], "d-00002-of-00004.gz"),
        ([0, 1, 2], "d-00003-of-00004.gz"),
        ([2, 3], "d-00000-of-00004.gz to d-00001-of-00004.gz"),
        ([1, 2, 4], "d-00003-of-00004.gz"),
        ([0, 1, 2, 3], None),
        ([1, 2, 3, 4], None),
    ],
)
def test_gaps_in_a_series(cli, tmp_path, present, named):
    paths = [write(tmp_path / f"d-{number:05d}-of-00004.gz", numbered(1), "GZIP") for number in present]
    for result in (cli("verify", tmp_path), cli("verify", *paths), cli("verify", tmp_path / "d-*")):
        assert result.code == bool(named)
        assert not named or f"missing from a series: {named}." in result.out
    assert cli("verify", paths[0]).code == 0


def test_a_gap_in_plain_numbers_is_a_warning(cli, tmp_path):
    for number in (0, 1, 3):
        write(tmp_path / f"chunk_{number}.tfrecords", numbered(1))
    result = cli("verify", tmp_path)
    assert result.code == 0
    assert "chunk_2.tfrecords" in result.err


def test_a_sidecar_shows_a_cut_at_a_record_boundary(cli, tmp_path):
    path = write(tmp_path / "a.tfrec", numbered(3, 1))
    (tmp_path / "a.tfrec.meta").write_text('{"type_map": {}, "count": 3}')
    assert cli("verify", *tmp_path.iterdir()).code == 0
    cut(path, 2 * FRAMED)
    result = cli("verify", path)
    assert result.code == 1
    assert f"record 2 at offset {2 * FRAMED}: the file ends here, and a.tfrec.meta gives it 3" in result.out
    assert cli("dump", path, "--field", "id").code == cli("inspect", path).code == 1


def test_tfds_gives_counts_and_names(cli, tfds_folder):
    assert cli("verify", tfds_folder).lines == ["ok: 9 records in 3 files"]
    shortened = tfds_folder / "toy-fit.tfrecord-00000-of-00002"
    write(shortened, read(shortened)[:2])
    (tfds_folder / "toy-holdout.tfrecord-00000-of-00001").unlink()
    first, second = cli("verify", tfds_folder).out.splitlines()
    assert "dataset_info.json gives it 3 records" in first
    assert "toy-holdout.tfrecord-00000-of-00001: this file is missing" in second


@pytest.mark.parametrize("sidecar", ["a.tfrec.meta", "dataset_info.json"])
def test_a_broken_sidecar_is_damage_and_the_records_are_still_checked(cli, tmp_path, sidecar):
    flip(write(tmp_path / "a.tfrec", numbered(1)), 14)
    (tmp_path / sidecar).write_text("{")
    first, second = cli("verify", tmp_path).out.splitlines()
    assert "record 0" in first
    assert sidecar in second


def test_a_sound_dataset(cli, dataset):
    for path in (dataset, dataset.parent, dataset / "*"):
        result = cli("verify", path)
        assert (result.lines, result.err) == (["ok: 100 records in 4 files"], "")


def test_every_kind_of_damage_to_a_dataset_at_once(cli, dataset):
    shards = [dataset / f"train-{index:05d}.tfrecord" for index in range(3)]
    shutil.copy(shards[0], dataset / "train-00007.tfrecord")
    write(shards[0], read(shards[0])[:-1])
    write(shards[1], read(shards[1])[::-1])
    shards[2].unlink()
    flip(dataset / "test-00000.tfrecord", 20)
    result = cli("verify", dataset)
    assert result.code == 1
    for text in [
        "train-00000.tfrecord: record 29 at offset",
        f"train-00000.tfrecord: it has {shards[0].stat().st_size} bytes",
        "train-00001.tfrecord: its checksum is not the manifest's",
        "train-00002.tfrecord: this file is missing",
        "test-00000.tfrecord: record 0 at offset 0",
        "train-00007.tfrecord: a stray file",
    ]:
        assert text in result.out


def test_one_shard_is_held_to_its_manifest(cli, dataset):
    shard = dataset / "train-00001.tfrecord"
    write(shard, read(shard)[:5])
    assert "the manifest gives it 30 records" in cli("verify", shard).out
    assert cli("verify", dataset / "train-00000.tfrecord").code == 0


def test_a_subfolder_is_held_to_the_manifest(cli, convert, arrays):
    dataset = convert(arrays, output={"names": "{split}/{index}.tfrecord", "samples_per_shard": 60})
    (dataset / "train/1.tfrecord").unlink()
    assert "1.tfrecord: this file is missing" in cli("verify", dataset / "train").out


def test_other_files_in_a_dataset_are_only_mentioned(cli, dataset):
    (dataset / "report.html").write_text("<html></html>")
    result = cli("verify", dataset)
    assert result.code == 0
    assert "report.html" in result.err


@pytest.mark.parametrize(
    ("column", "text"), [(0, "does not fit"), (1, "does not fit"), (None, "missing or damaged")]
)
def test_the_record_index(cli, dataset, column, text):
    def spoil(manifest):
        shard = manifest["shards"][0]
        rows = np.frombuffer(zlib.decompress(base64.b64decode(shard["index"])), "<i8").reshape(-1, 3).copy()
        rows[4, column] += 1
        shard["index"] = base64.b64encode(zlib.compress(rows[:-1] if column is None else rows)).decode()

    edit_manifest(dataset, spoil)
    result = cli("verify", dataset)
    assert result.code == 1
    assert "record index" in result.out
    assert text in result.out


def test_a_missing_task(cli, dataset):
    edit_manifest(dataset, lambda manifest: manifest.update(part={"task": 1, "of": 3}))
    result = cli("verify", dataset)
    assert result.code == 1
    assert "tasks 0, 2 is missing" in result.out


def test_a_shard_that_is_still_in_staging(cli, dataset):
    shard = edit_manifest(dataset, lambda _: None)["shards"][0]
    (dataset / "_shardwright/staging").mkdir()
    (dataset / shard["name"]).rename(dataset / f"_shardwright/staging/{shard['id']}.shard")
    assert cli("verify", dataset).lines == ["ok: 100 records in 4 files"]
    assert len(cli("dump", dataset, "--field", "id").lines) == 100


def test_a_damaged_manifest(cli, dataset):
    cut(dataset / "_shardwright/manifest-000001.json", 50)
    result = cli("verify", dataset)
    assert result.code == 1
    assert result.out.count("the manifest is damaged") == 1
    assert "read 100 records" in result.err
    assert "the manifest is damaged" in cli("inspect", dataset).err
