import errno
import gzip
import shutil

import h5py
import numpy as np
import pytest

import shardwright
from shardwright.io import storage
from tests.beam_jobs.job.nightly import ROWS, ids_of, litter, snapshot_of, write_source
from transforms.read import open_input
from transforms.write import run_task


def bad_when_opened(folder):
    (folder / "opened.npz").write_bytes(b"PK\x03\x04 and no more")
    return folder / "opened.npz"


def bad_when_compared(folder):
    return write_source(folder / "wider.npz", 8, x=np.zeros((ROWS, 3)))


def bad_when_counted(folder):
    """Its labels' compressed chunk is damaged."""
    return _with_damaged_chunk(folder / "counted.h5", "y")


def bad_when_written(folder):
    """Its last chunk of features is damaged, so its first samples have been written by then."""
    return _with_damaged_chunk(folder / "written.h5", "x")


def _with_damaged_chunk(path, name):
    with h5py.File(path, "w") as file:
        for key, values in {"id": ids_of(9), "x": np.ones((ROWS, 2)), "y": np.ones(ROWS, np.int64)}.items():
            file.create_dataset(key, data=values, chunks=(2, *np.shape(values)[1:]), compression="gzip")
        chunk = file[name].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    return path


BEFORE_WRITING = [bad_when_opened, bad_when_compared, bad_when_counted]


def test_every_bad_file_is_named_and_nothing_is_left(with_beam, job):
    job.add(1, 2)
    bad = [make(job.raw) for make in BEFORE_WRITING]
    error = job.refused("--label=y")
    assert all(f"{path}: " in error for path in bad) and "01.npz: " not in error
    assert "3 files cannot be converted" in error and "--skip-bad" in error
    assert not job.out.exists()


def test_every_file_that_fails_while_writing_is_named(job):
    job.add(1)
    first = bad_when_written(job.raw)
    second = shutil.copy(first, job.raw / "00.h5")
    job.use_recipe(source={"copies": "keep"})
    error = job.refused("--samples-per-shard=4")
    assert f"{first}: " in error and f"{second}: " in error


def test_bad_files_of_every_stage_are_set_aside_whole_and_tried_again_once_changed(job, pipelines):
    job.flags = ["--label=y", "--samples-per-shard=4"]
    job.add(1, 2)
    bad = sorted(str(make(job.raw)) for make in [*BEFORE_WRITING, bad_when_written])
    error = job.refused("--skip-bad=3")
    assert all(path in error for path in bad) and "more than --skip-bad 3 allows" in error

    summary = job.run("--skip-bad=4")
    assert (summary["files_added"], summary["files_skipped"], sorted(summary["skipped"])) == (2, 4, bad)
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2), [])
    assert shardwright.open_dataset(job.out).class_counts("train") == {0: 8, 1: 4}
    assert {file.path: file.reason for file in snapshot_of(job.out).skipped} == summary["skipped"]

    pipelines.clear()
    summary = job.run("--skip-bad=4")
    assert (summary["action"], summary["files_skipped"], pipelines) == ("nothing", 4, [])
    write_source(job.raw / "opened.npz", 3)
    assert job.run("--skip-bad=4")["files_skipped"] == 3
    assert (job.ids(), pipelines) == (ids_of(1, 2, 3), [["opened.npz"]])


def test_skip_bad_counts_files_that_past_runs_skipped(job):
    job.add(1)
    bad_when_opened(job.raw)
    job.run("--skip-bad=1")
    bad_when_compared(job.raw)
    assert "beside 1 already set aside" in job.refused("--skip-bad=1")


def test_only_bad_files_make_no_dataset(job):
    bad = bad_when_opened(job.raw)
    assert str(bad) in job.refused("--skip-bad=5")


def test_a_transient_error_is_tried_again_though_the_file_is_unchanged(job, monkeypatch):
    _, locked = job.add(1, 2)
    open_source = open_input.open_source

    def refusing(path, *arguments):
        if path == str(locked):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return open_source(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(open_input, "open_source", refusing)
        assert job.run("--skip-bad=1")["files_skipped"] == 1
        assert job.run("--skip-bad=1")["version"] == 1
    assert job.run("--skip-bad=1")["files_skipped"] == 0
    assert job.ids() == ids_of(1, 2)


def test_a_table_is_tried_again_when_the_file_that_it_names_arrives(job):
    job.use_recipe(features={"id": {}, "picture": {"load": "bytes"}})
    job.add_text("a.csv", "id,picture\n1,a.png\n")
    job.add_text("b.csv", "id,picture\n2,b.png\n")
    job.add_text("a.png", "first")
    assert job.run("--skip-bad=1")["files_skipped"] == 1
    job.add_text("b.png", "second")
    job.run("--skip-bad=1")
    assert job.ids() == [1, 2]


@pytest.mark.parametrize("output", ["{base}/out", "memory://{name}/out"])
@pytest.mark.parametrize("error", [gzip.BadGzipFile("not gzip"), gzip.zlib.error("damaged")])
def test_an_error_while_a_file_is_being_written_is_not_blamed_on_that_file(tmp_path, output, error):
    """Or a bad source that is being spilled would look like a failure of the output."""
    path = output.format(base=tmp_path, name=tmp_path.name)
    with pytest.raises(type(error)) as caught, storage.create(path) as file:
        file.write(b"half")
        raise error
    assert getattr(caught.value, "filename", None) is None
    assert storage.list_files(storage.parent(path)) == []


def test_a_source_that_changes_during_the_run_fails_it_even_with_skip_bad(job, monkeypatch):
    first, _ = job.add(1, 2)
    encode_piece = run_task.encode_piece

    def rewriting(*arguments, **options):
        write_source(first, 7)
        return encode_piece(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(run_task, "encode_piece", rewriting)
        assert f"{first}: it changed during the run" in job.refused("--skip-bad=1")
    job.run()
    assert job.ids() == ids_of(2, 7)


def test_so_does_a_named_file_that_changes(job, before_commit):
    job.use_recipe(features={"id": {}, "picture": {"load": "bytes"}})
    job.add_text("list.csv", "id,picture\n1,a.png\n")
    picture = job.add_text("a.png", "first")
    before_commit(lambda: picture.write_text("other"))
    assert f"{picture}: it changed during the run" in job.refused()
    job.run()
    assert next(shardwright.open_dataset(job.out).samples("train"))["picture"] == b"other"
