import hashlib
import json
import os

import pytest

from shardwright import ShardwrightError
from shardwright.format.manifest import Stamp
from tests.transforms.read.trees import keys, recipe_of, touch
from transforms.core.files import current_stamp
from transforms.read.fingerprints import has_same_content, with_fingerprint
from transforms.read.matching import Matcher


@pytest.mark.parametrize(
    ("names", "format", "expected"),
    [
        ("a.h5 plot.png", None, "a.h5"),
        ("a.JPG b.png notes.txt", None, "a.JPG b.png"),
        ("a.nii.gz t.tfrecord-00000-of-00001", None, "a.nii.gz t.tfrecord-00000-of-00001"),
        ("a.png labels.csv notes.txt", "image", "a.png"),
        ("a.dat plot.png b.csv", "csv", "a.dat b.csv"),
        ("train-00000 README", "tfrecord", "train-00000"),
        ("a.mat notes.txt", "mat", "a.mat"),
        ("_temporary/0/a.parquet _old/a.parquet _k=1/a.parquet", None, "_k=1/a.parquet"),
    ],
)
def test_which_files_of_a_folder_are_sources(tmp_path, names, format, expected):
    touch(tmp_path, *names.split())
    assert keys(tmp_path, source={"format": format}) == expected.split()


def test_a_plot_that_stays_in_an_emptied_folder_is_not_appended(job):
    (source,) = job.add(1)
    job.add_text("plot.png", "")
    job.run()
    source.unlink()
    assert job.run()["action"] == "nothing"


def test_the_advice_for_unknown_names_works(run, tmp_path):
    touch(tmp_path, "in/deep/a.txt", "in/b.txt", "in/c.log")
    with pytest.raises(ShardwrightError, match="If such files are tables, give '") as error:
        run(tmp_path / "in")
    assert len(list(run(str(error.value).split("'")[-2]).samples("train"))) == 2
    (tmp_path / "film").mkdir()
    (tmp_path / "film/a.avi").write_bytes(b"RIFF\0\0\0\0AVI ")
    with pytest.raises(ShardwrightError, match=r"No built-in format reads a\.avi.*source\.loader"):
        run(tmp_path / "film")


def test_links_count_once_and_only_links_and_folders_are_resolved(tmp_path, monkeypatch):
    touch(tmp_path, *(f"{number:02d}.csv" for number in range(30)))
    (tmp_path / "latest.csv").symlink_to("29.csv")
    resolved, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path: resolved.append(path) or realpath(path))
    assert (len(keys(tmp_path)), len(resolved)) == (30, 2)


def delta(folder, *commits):
    touch(folder, "k=1/a.parquet", "k=1/b.parquet", "_delta_log/00.checkpoint.parquet")
    for number, action in enumerate(commits):
        (folder / f"_delta_log/{number:020d}.json").write_text(json.dumps(action) + "\n")


def iceberg(folder, operation, total):
    touch(folder, "data/a.parquet", "data/b.parquet", "metadata/v9.metadata.json")
    snapshot = {"snapshot-id": 1, "summary": {"operation": operation, "total-data-files": str(total)}}
    metadata = {"current-snapshot-id": 1, "snapshots": [snapshot]}
    (folder / "metadata/v10.metadata.json").write_text(json.dumps(metadata))


ADD = {"add": {"path": "k%3D1/a.parquet"}}
HUDI = (".hoodie/hoodie.properties", "p/f1-0_1-2-3_001.parquet")


@pytest.mark.parametrize(
    ("make", "taken"),
    [
        (lambda folder: delta(folder, ADD), 1),
        (lambda folder: iceberg(folder, "append", 2), 2),
        (lambda folder: touch(folder, *HUDI, "p/f2-0_1-2-3_002.parquet"), 2),
    ],
)
def test_a_table_that_only_grew_gives_its_committed_files(tmp_path, make, taken):
    make(tmp_path)
    assert len(keys(tmp_path)) == taken


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda folder: delta(folder, ADD, {"remove": ADD["add"]}), ""),
        (lambda folder: delta(folder, ADD, {"remove": ADD["add"]}), "k=1/*.parquet"),
        (lambda folder: delta(folder, {"add": ADD["add"] | {"deletionVector": {"cardinality": 1}}}), ""),
        (lambda folder: delta(folder, "not an action"), ""),
        (lambda folder: iceberg(folder, "overwrite", 2), "data"),
        (lambda folder: iceberg(folder, "append", 1), ""),
        (lambda folder: touch(folder, *HUDI, "p/f1-0_1-2-3_002.parquet"), ""),
        (lambda folder: touch(folder, *HUDI, "p/.f1-0_001.log.1_1-2-3"), ""),
        (lambda folder: touch(folder, *HUDI, ".hoodie/002.replacecommit"), ""),
    ],
)
def test_a_table_whose_log_removes_data_is_refused(tmp_path, make, part):
    make(tmp_path)
    with pytest.raises(ShardwrightError, match=f"{tmp_path}: this .* table .* Export it"):
        keys(tmp_path / part)


def test_an_object_is_known_by_its_content_whatever_its_etag(tmp_path):
    path, data = str(tmp_path / "a"), bytes(range(256)) * 24_000
    (tmp_path / "a").write_bytes(data)
    parts = b"".join(hashlib.md5(part).digest() for part in (data[: 5 << 20], data[5 << 20 :]))
    recorded = [
        with_fingerprint(path, Stamp(len(data), 0, "etag-of-an-encrypted-object")),
        Stamp(len(data), 0, hashlib.md5(data).hexdigest()),
        Stamp(len(data), 0, f"{hashlib.md5(parts).hexdigest()}-2"),
    ]
    assert all(has_same_content(stamp, path, Stamp(len(data), 1, "other")) for stamp in recorded)
    (tmp_path / "a").write_bytes(data[::-1])
    assert not any(has_same_content(stamp, path, current_stamp(path)) for stamp in recorded)


def signature(path, **source):
    return Matcher(recipe_of(path, source), None).signature()


@pytest.mark.parametrize("pattern", ["", "**/*.npy", "{label}/*.npy"])
@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(b"longer than before"),
        lambda file: os.utime(file, (1, 1)),
        lambda file: file.rename(file.with_name("2.npy")),
        lambda file: touch(file.parent, "deeper/1.npy"),
    ],
)
def test_the_signature_of_a_listing_changes_with_any_file(tmp_path, pattern, change):
    touch(tmp_path, "cat/1.npy", "dog/1.npy")
    before = signature(tmp_path / pattern)
    assert before and before == signature(tmp_path / pattern)
    change(tmp_path / "dog/1.npy")
    assert signature(tmp_path / pattern) != before


@pytest.mark.parametrize("source", [{"max_files": 1}, {"leave_out": ["2.npy"]}])
def test_the_signature_changes_with_what_the_recipe_takes(tmp_path, source):
    touch(tmp_path, "1.npy", "2.npy")
    assert signature(tmp_path, **source) != signature(tmp_path)


def test_files_that_a_tables_log_may_retire_have_no_signature(tmp_path):
    touch(tmp_path, "a.parquet")
    assert signature(tmp_path / "*.parquet") is None
