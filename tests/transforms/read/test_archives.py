import gzip
import io
import itertools
import random
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shardwright.errors import SourceError
from shardwright.io import archive, inflated, storage
from tests.beam_jobs.job.nightly import aged, contents
from tests.transforms.read.trees import rows

TABLES = {"a.csv": b"x\n1\n2\n", "deep/b.csv": b"x\n3\n"}
KINDS = ["zip", "tar", "tar.gz", "tgz", "tar.bz2", "tar.xz"]
_names = itertools.count()


def tar_bytes(members, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_bytes(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as packed:
        for name, data in members.items() if isinstance(members, dict) else members:
            packed.writestr(name, data)
    return buffer.getvalue()


def pack(path, members):
    kind = path.name.rpartition(".")[2].replace("tgz", "gz").replace("tar", "")
    path.write_bytes(zip_bytes(members) if kind == "zip" else tar_bytes(members, f"w:{kind}"))
    return aged(path)


def saved(save, value):
    buffer = io.BytesIO()
    save(buffer, value)
    return buffer.getvalue()


def png(value):
    return saved(
        lambda file, array: Image.fromarray(array).save(file, "PNG"), np.full((2, 2), value, np.uint8)
    )


def listing(path):
    start = len(str(path)) + 1
    return {file.path[start:]: storage.read_bytes(file.path) for file in storage.list_files(str(path))}


NAME = st.lists(st.text("abé語 ", min_size=1, max_size=70).map("n{}".format), min_size=1, max_size=3).map(
    "/".join
)


@given(st.dictionaries(NAME, st.binary(max_size=1100), max_size=5), st.sampled_from(["zip", "gnu", "pax"]))
def test_members_are_those_that_the_standard_library_wrote(tmp_path, members, kind):
    path = tmp_path / f"{next(_names)}.{'zip' if kind == 'zip' else 'tar'}"
    format = tarfile.GNU_FORMAT if kind == "gnu" else tarfile.PAX_FORMAT
    path.write_bytes(zip_bytes(members) if kind == "zip" else tar_bytes(members, format=format))
    assert listing(path) == members


@settings(max_examples=20)
@given(st.integers(0, 99), st.sampled_from(["zip", "tar.gz"]))
def test_compressed_members_are_read_at_any_offset_with_few_checkpoints(tmp_path, monkeypatch, seed, kind):
    monkeypatch.setattr(inflated, "_BLOCK", 256)
    monkeypatch.setattr(inflated, "_INPUT", 100)
    monkeypatch.setattr(inflated, "_FED_AT_ONCE", 30)
    monkeypatch.setattr(inflated, "_MOST_CHECKPOINTS", 4)
    rng = random.Random(seed)
    data = bytes(rng.choices(b"aab\0", k=rng.choice([256 * 40, 20_001])))
    with storage.open_ranged(
        f"{pack(tmp_path / f'{next(_names)}.{kind}', {'a': b'x', 'b': data})}/b"
    ) as file:
        for offset, size in ((rng.randrange(len(data)), rng.randrange(900)) for _ in range(30)):
            assert file.read_at(offset, size) == data[offset : offset + size]


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_the_shards_of_its_folder_and_is_not_unpacked(job, kind):
    litter = {"__MACOSX/._a.csv": b"\0\5", "README.md": b"About"}
    path = pack(job.raw / f"data.{kind}", {f"./{name}": data for name, data in TABLES.items()} | litter)
    for name, data in TABLES.items():
        storage.write_bytes(str(job.base / "plain" / name), data)
        aged(job.base / "plain" / name)
    job.run("--split", "train=0.5,test=0.5", inputs=[path])
    job.run("--split", "train=0.5,test=0.5", inputs=[job.base / "plain"], out=job.base / "other")
    shards = [
        [data for name, data in contents(job.base / out).items() if name.endswith("tfrecord")]
        for out in ("out", "other")
    ]
    assert shards[0] == shards[1] != []
    assert list(job.raw.iterdir()) == [path]


@pytest.mark.parametrize("pattern", ["", "*", "*.tar", "*.tar/**/*.csv", "t-{n}.tar", "t-{n}.tar/**"])
def test_patterns_lead_into_several_archives(job, pattern):
    pack(job.raw / "t-0.tar", TABLES)
    pack(job.raw / "t-1.tar", {"a.csv": b"x\n4\n"})
    job.run(inputs=[job.raw / pattern])
    assert rows(job.out, "x") == [(1,), (2,), (3,), (4,)]


def test_partners_in_tars_and_a_further_tar_as_an_append(job):
    job.use_recipe(source={"files": {"image": "raw/t-{n}.tar/{key}.png", "y": "raw/t-{n}.tar/{key}.cls"}})
    for n in range(2):
        pack(
            job.raw / f"t-{n}.tar", {"a.png": png(n), "a.cls": b"%d" % n, "b.png": png(n + 5), "b.cls": b"7"}
        )
        assert job.run("--label", "y", inputs=[])["action"] == ("created", "appended")[n]
    assert rows(job.out, "image", "y") == [(png(0), 0), (png(5), 7), (png(1), 1), (png(6), 7)]


def test_a_table_loads_files_from_an_archive(job):
    pack(job.raw / "images.zip", {"1.png": png(1), "2.png": png(2)})
    job.add_text("t.csv", "id\n2\n1\n")
    job.use_recipe(features={"image": {"from": "id", "path": "images.zip/{}.png", "load": "bytes"}})
    job.run()
    assert rows(job.out, "image") == [(png(2),), (png(1),)]


def _hdf5(file, x):
    with h5py.File(file, "w") as opened:
        opened.create_dataset("x", data=x, compression="gzip")


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.h5", _hdf5),
        ("a.npz", lambda file, x: np.savez(file, x=x)),
        ("a.parquet", lambda file, x: pd.DataFrame({"x": x}).to_parquet(file)),
        ("a.pkl", lambda file, x: pd.to_pickle({"x": x}, file)),
        ("a.csv.gz", lambda file, x: pd.DataFrame({"x": x}).to_csv(file, index=False, compression="gzip")),
    ],
)
def test_large_members_of_each_format(run, tmp_path, kind, name, save):
    x = np.random.default_rng(0).integers(2**62, size=140_000)
    dataset = run(pack(tmp_path / f"data.{kind}", {name: saved(save, x)}))
    assert np.array_equal(
        np.concatenate([batch["x"] for batch in dataset.batches("train", batch_size=10_000)]), x
    )


def test_a_member_that_changes_under_its_old_size_and_time_is_a_change(job):
    pack(job.raw / "data.tar", TABLES)
    job.run()
    pack(job.raw / "data.tar", {"c.csv": b"x\n9\n"} | TABLES)
    assert job.run()["action"] == "appended"
    pack(job.raw / "data.tar", {"c.csv": b"x\n8\n"} | TABLES)
    assert "data.tar/c.csv" in job.refused()


def test_unpacking_a_converted_archive_is_no_change(job):
    job.run(inputs=[path := pack(job.base / "data.zip", TABLES)])
    shutil.unpack_archive(path, job.base / "plain")
    for each in (job.base / "plain").rglob("*"):
        aged(each)
    assert job.run(inputs=[job.base / "plain"])["action"] == "nothing"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_joined_tars_are_read_to_the_end(tmp_path, compress):
    (tmp_path / "a.tar").write_bytes(b"".join(compress(tar_bytes([item])) for item in TABLES.items()))
    assert listing(tmp_path / "a.tar") == TABLES


def test_links_lead_to_members_and_never_out_of_the_archive(tmp_path):
    (tmp_path / "secret").write_text("x")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "secret", "d/file")
        for name, kind, target in (
            ("hard", b"1", "d/file"),
            ("d/soft", b"2", "file"),
            ("out", b"2", "../secret"),
        ):
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            tar.addfile(info)
    assert [storage.read_bytes(f"{tmp_path}/a.tar/{name}") for name in ("hard", "d/soft")] == [b"x", b"x"]
    with pytest.raises(SourceError, match="no file in the archive"):
        storage.read_bytes(f"{tmp_path}/a.tar/out")


def _with(data, at, new):
    return data[:at] + new + data[at + len(new) :]


TAR, ZIP = tar_bytes(TABLES), zip_bytes(TABLES, zipfile.ZIP_STORED)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.tar", lambda: TAR[:1024], "cut short"),
        ("a.tar", lambda: TAR[:1538], "cut short"),
        ("a.tar", lambda: _with(TAR, 1030, b"?"), "damaged header at byte 1,024"),
        ("a.tar", lambda: _with(TAR, 1024, bytes(512)), "damaged header"),
        ("a.tar", lambda: tar_bytes([*TABLES.items(), ("./a.csv", b"x\n5\n")]), "a.csv twice"),
        ("a.tar", lambda: tar_bytes({"../a.csv": b"x\n1\n"}), "leads out"),
        ("a.tgz", lambda: gzip.compress(TAR)[:-9], "cut short"),
        ("a.tgz", lambda: gzip.compress(TAR)[:-8] + bytes(8), "damaged"),
        ("a.tar.xz", lambda: tar_bytes(TABLES, "w:xz")[:-20], "cut short"),
        ("a.zip", lambda: ZIP[:-30], "cut short"),
        ("a.zip", lambda: ZIP + zip_bytes({"c.csv": b"x\n1\n"}), "several joined"),
        ("a.zip", lambda: zip_bytes([*TABLES.items(), ("a.csv", b"x\n5\n")]), "a.csv twice"),
        ("a.zip", lambda: zip_bytes({"d/../../a.csv": b"x\n1\n"}), "leads out"),
        ("a.zip", lambda: ZIP.replace(b"x\n3\n", b"x\n4\n"), "checksum"),
        (
            "a.zip",
            lambda: zip_bytes({"a.csv": b"x\n" + b"12\n" * 400_000 + b"7\n"}, 0).replace(
                b"2\n7\n", b"2\n8\n"
            ),
            "checksum",
        ),
        ("a.zip", lambda: zip_bytes(TABLES, zipfile.ZIP_LZMA), "method 14"),
    ],
)
def test_a_bad_archive_is_refused_with_its_name_and_cause(job, name, make, cause):
    (job.raw / name).write_bytes(make())
    error = job.refused(inputs=[aged(job.raw / name)])
    assert name in error and cause in error


def test_archives_past_a_limit_are_refused(job, monkeypatch):
    monkeypatch.setattr(archive, "MOST_UNPACKED", 1000)
    assert "Decompress it to a plain .tar" in job.refused(inputs=[pack(job.raw / "a.tar.bz2", TABLES)])
    monkeypatch.setattr("shardwright.io.archive_index.MOST_MEMBERS", 1)
    assert "limit of 1 members" in job.refused(inputs=[pack(job.raw / "a.zip", TABLES)])


def test_a_folder_named_like_an_archive_a_zip_of_arrays_and_a_backup_keep_their_meaning(job):
    storage.write_bytes(str(job.raw / "d.zip" / "a.csv"), TABLES["a.csv"])
    aged(job.raw / "d.zip" / "a.csv")
    pack(job.raw / "backup.tar", TABLES)
    job.run()
    assert rows(job.out, "x") == [(1,), (2,)]
    arrays = pack(job.base / "arrays.zip", {f"{name}.npy": saved(np.save, [1, 2]) for name in "xy"})
    job.run(inputs=[arrays], out=job.base / "other")
    assert rows(job.base / "other", "x", "y") == [(1, 1), (2, 2)]


def test_an_archive_at_a_url(run, tmp_path):
    storage.write_bytes(
        url := f"memory://{tmp_path.name}/t.tar", tar_bytes({"cat/1.png": png(1), "dog/2.png": png(2)})
    )
    assert rows(run(f"{url}/{{label}}/*.png"), "image", "label") == [(png(1), "cat"), (png(2), "dog")]


@pytest.mark.parametrize(("path", "unit"), [("data.zip/*/*.csv", "file"), ("data.zip/*", "folder")])
def test_a_loader_gets_a_copy_in_staging(job, path, unit):
    pack(job.raw / "data.zip", TABLES)
    (job.base / "own.py").write_text(
        "from pathlib import Path\n"
        "def load(path):\n"
        "    (file,) = Path(path).glob('*') if Path(path).is_dir() else [Path(path)]\n"
        "    yield {'text': file.read_text(), 'path': str(file)}\n"
    )
    job.use_recipe(source={"path": f"raw/{path}", "unit": unit, "loader": "own.py:load"})
    job.run(inputs=[])
    ((text, copy),) = rows(job.out, "text", "path")
    assert text == "x\n3\n" and copy.startswith(str(job.out)) and copy.endswith("/b.csv")
    assert not storage.exists(copy)
