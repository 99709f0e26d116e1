"""What every store must do. A subclass gives `place`, an unused URL, and `outside`, another client."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardwright
from beam_jobs.cli.main import main
from beam_jobs.job.commit import locks
from shardwright.format.folder import Folder
from shardwright.io import storage
from tests.beam_jobs.job.faults import before_each
from tests.beam_jobs.job.nightly import (
    Nightly,
    all_ids,
    command,
    contents,
    ids_of,
    litter,
    succeed,
    write_source,
)
from tests.cluster.support import COMMAND, convert, shards, tile_job
from tests.without_beam import without_beam


class AnyStore:
    @pytest.fixture
    def job(self, tmp_path):
        with without_beam():
            yield Nightly(tmp_path)

    def test_worker_processes_write_the_bytes_of_a_local_run(self, place, outside, tmp_path):
        recipe = tile_job(tmp_path)
        with without_beam():
            convert(recipe, "-o", tmp_path / "local")
        for file in (tmp_path / "raw").iterdir():
            outside.put(f"{place}/raw/{file.name}", file.read_bytes())
        flags = [recipe, "-o", f"{place}/out", "--workers=2", "--direct_running_mode=multi_processing"]
        done = subprocess.run([*COMMAND, "convert", f"{place}/raw", *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr and "Exception" not in done.stderr
        for name, data in shards(tmp_path / "local").items():
            assert outside.get(f"{place}/out/{name}") == data
        assert litter(f"{place}/out") == []

    def test_append_read_and_verify(self, job, place, outside):
        raw, out = f"{place}/raw #1 [a]", f"{place}/out"
        for number in (1, 2):
            outside.put(f"{raw}/{number}.npz", job.add(number)[0].read_bytes())
            job.run(inputs=[raw], out=out)
        outside.put(f"{raw}/3.csv", b"id,x\n1,2\n")
        assert job.run(inputs=[f"{place}/raw*/*.npz"], out=out)["action"] == "nothing"
        assert (all_ids(out, version=1), all_ids(out), litter(out)) == (ids_of(1), ids_of(1, 2), [])
        dataset = shardwright.open_dataset(out)
        assert sorted(int(sample["id"]) for sample in dataset.to_tf("train")) == ids_of(1, 2)
        assert main(["verify", out]) == 0

        outside.put(f"{raw}/1.npz", write_source(job.raw / "other.npz", 7).read_bytes())
        code, _, error = job.attempt(inputs=[f"{place}/raw*/*.npz"], out=out)
        assert code == 1 and "has changed" in error

    def test_the_next_run_finishes_an_overwrite_that_failed_while_placing(self, job, place):
        job.flags, out = ["--files-per-shard=1", "--overwrite"], f"{place}/out"
        job.add(1, 2)
        job.run(out=out)
        write_source(job.raw / "01.npz", 7)
        write_source(job.raw / "02.npz", 8)

        def fail_the_second(_call, _source, target):
            if target.endswith("1.tfrecord"):
                raise OSError("connection reset")

        with before_each(storage, ["move"], fail_the_second):
            assert job.attempt(out=out)[0] == 1
        assert all_ids(out) == ids_of(7, 8)
        assert job.run(out=out)["action"] == "nothing"
        assert (all_ids(out), litter(out)) == (ids_of(7, 8), [])

    def test_delete_undo_drop_and_expire(self, job, place):
        job.flags, out = ["--files-per-shard=1", "--drop-gone"], f"{place}/out"
        paths = job.add(1, 2, 3)
        job.run(out=out)

        def fail(_call, _source, target):
            if target.endswith("1.tfrecord"):
                raise OSError("connection reset")

        with before_each(storage, ["move"], fail):
            assert command("delete", out, "--where=105 <= id < 300")[0] == 1
        assert all_ids(out) == ids_of(1)[:5] + ids_of(3)
        succeed("rollback", out, "--to=1")
        paths[1].unlink()
        job.run(out=out)
        succeed("expire", out, "--keep=1")
        assert (all_ids(out), litter(out)) == (ids_of(1, 3), [])
        assert not any(b"02.npz" in data for data in contents(out).values())

    def test_a_second_run_exits_75(self, job, place):
        job.add(1)
        with locks.hold(Folder.at(place), "run"):
            assert job.attempt(out=place)[0] == 75
        job.run(out=place)

    def test_one_of_several_rivals_creates_a_file(self, place, outside):
        start = threading.Barrier(4)

        def create(content):
            start.wait()
            try:
                storage.write_bytes(f"{place}/once", content, exclusive=True)
            except FileExistsError:
                return None
            return content

        with ThreadPoolExecutor(4) as pool:
            winners = list(filter(None, pool.map(create, [b"a", b"b", b"c", b"d"])))
        assert (winners, storage.list_names(place)) == ([outside.get(f"{place}/once")], ["once"])

    @pytest.mark.parametrize("size", [0, 300_000, 33 << 18])
    def test_a_file_appears_whole_and_is_read_by_ranges(self, place, outside, size):
        values, path = np.arange(size, dtype=np.int32), f"{place}/file"
        with storage.create(path) as file:
            for part in np.array_split(values, 7):
                file.write(part.data)
            assert not storage.exists(path)
        assert outside.get(path) == values.tobytes()
        with storage.open_ranged(path) as file:
            for offset in (0, size, max(0, 4 * size - 9)):
                assert file.read_at(offset, 20_000) == values.view(np.uint8)[offset:][:20_000].tobytes()

    def test_a_failed_write_leaves_the_old_file(self, place):
        storage.write_bytes(f"{place}/file", b"old")
        with pytest.raises(KeyError), storage.create(f"{place}/file") as file:
            file.write(b"new")
            raise KeyError
        assert (storage.read_bytes(f"{place}/file"), storage.list_names(place)) == (b"old", ["file"])

    def test_listing_moving_and_removing(self, place, capfd):
        def names(depth):
            return [file.path.removeprefix(f"{place}/") for file in storage.list_files(place, depth)]

        for name in ("a", "b/c", "b/d/e"):
            storage.write_bytes(f"{place}/{name}", name.encode())
        assert [names(1), names(2), names(None)] == [["a"], ["a", "b/c"], ["a", "b/c", "b/d/e"]]
        assert storage.list_files(place, 1) == [storage.stat(f"{place}/a")]
        assert storage.list_names(f"{place}/a") == storage.list_files(f"{place}/a") == []
        assert not storage.exists(f"{place}/a/below")
        with pytest.raises(IsADirectoryError):
            storage.stat(f"{place}/b")

        storage.move(f"{place}/b/c", f"{place}/a")
        for _ in range(2):
            storage.remove(f"{place}/b/c")
            storage.remove_tree(f"{place}/b")
        assert (storage.list_names(place), storage.read_bytes(f"{place}/a")) == (["a"], b"b/c")
        for read in (storage.stat, storage.read_bytes, storage.open_ranged):
            with pytest.raises(FileNotFoundError, match=f"{place}/b/c"):
                read(f"{place}/b/c")
        assert capfd.readouterr().err == ""
