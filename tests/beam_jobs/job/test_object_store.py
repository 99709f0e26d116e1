"""The lease and the commit, on an S3 mock on loopback."""

import json
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from beam_jobs.job import locks
from shardwright.errors import OutputBusyError
from shardwright.format.folder import Folder
from shardwright.io import storage
from tests.beam_jobs.job.faults import before_each
from tests.beam_jobs.job.nightly import all_ids, ids_of, litter, succeed, write_source


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    s3fs = fsspec.get_filesystem_class("s3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        s3fs.clear_instance_cache()
        s3fs().mkdir("nightly")
        yield "s3://nightly"
    s3fs.clear_instance_cache()
    server.stop()


@pytest.fixture
def folder(s3):
    return Folder.at(f"{s3}/{uuid.uuid4().hex}/out")


def leave_lease(folder, number=1, **claim):
    claim = {"holder": "other", "ends": time.time() + 100, "machine": "elsewhere", "pid": 1} | claim
    storage.write_bytes(f"{folder.bookkeeping}/run.lock/{number}", json.dumps(claim).encode())


def leases(folder):
    return storage.list_names(f"{folder.bookkeeping}/run.lock")


def test_append_and_an_overwrite_that_fails_while_placing(with_beam, job, folder):
    job.flags, out = ["--files-per-shard=1", "--overwrite"], folder.root
    job.add(1)
    job.run(out=out)
    job.add(2)
    job.run(out=out)
    assert (all_ids(out, version=1), all_ids(out)) == (ids_of(1), ids_of(1, 2))

    def fail_the_second(_call, _source, target):
        if target.endswith("1.tfrecord"):
            raise OSError("connection reset")

    write_source(job.raw / "01.npz", 7)
    write_source(job.raw / "02.npz", 8)
    with before_each(storage, ["move"], fail_the_second):
        assert job.attempt(out=out)[0] == 1
    assert all_ids(out) == ids_of(7, 8)
    assert job.run(out=out)["action"] == "nothing"
    assert (all_ids(out), litter(out)) == (ids_of(7, 8), [])


def test_sources_are_known_by_their_content(job, folder):
    raw = storage.join(storage.parent(folder.root), "raw")
    (local,) = job.add(1)
    storage.write_bytes(f"{raw}/01.npz", local.read_bytes())
    job.run(inputs=[raw])
    storage.write_bytes(f"{raw}-copy/01.npz", local.read_bytes())
    assert job.run(inputs=[f"{raw}-copy"])["action"] == "nothing"
    assert job.run()["action"] == "nothing"
    upload = fsspec.open(f"{raw}/done/01.npz").fs.call_s3
    bucket, key = f"{raw}/done/01.npz".removeprefix("s3://").split("/", 1)
    place = {"Bucket": bucket, "Key": key}
    place["UploadId"] = upload("create_multipart_upload", **place)["UploadId"]
    etag = upload("upload_part", PartNumber=1, Body=local.read_bytes(), **place)["ETag"]
    upload("complete_multipart_upload", MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]}, **place)
    storage.remove(f"{raw}/01.npz")
    assert storage.stat(f"{raw}/done/01.npz").etag.endswith("-1")
    assert job.run(inputs=[raw])["action"] == "nothing"
    storage.remove(f"{raw}/done/01.npz")
    storage.write_bytes(f"{raw}/01.npz", write_source(local, 2).read_bytes())
    assert "has changed" in job.refused(inputs=[raw])


def test_a_live_lease_gives_75_and_an_ended_one_is_taken_over(job, folder):
    job.add(1)
    leave_lease(folder)
    code, _, error = job.attempt(out=folder.root)
    assert code == 75 and "its lease ends in" in error
    leave_lease(folder, ends=time.time() - 1)
    with locks.hold(folder, "run") as check:
        check()
        assert leases(folder) == ["2"]
    assert leases(folder) == []


def test_the_lease_of_a_dead_process_on_this_machine_needs_no_waiting(folder):
    with subprocess.Popen([sys.executable, "-Sc", ""]) as process:
        pass
    leave_lease(folder, machine=locks._machine(), pid=process.pid)
    with locks.hold(folder, "run"):
        assert leases(folder) == ["2"]


@pytest.mark.parametrize("number", [2, 1], ids=["the next number", "its own number, used again"])
def test_a_run_that_lost_its_lease_commits_nothing(job, folder, before_commit, number):
    job.add(1)
    before_commit(lambda: leave_lease(folder, number))
    code, _, error = job.attempt(out=folder.root)
    assert (code, folder.versions(), leases(folder)) == (75, [], [str(number)]) and "taken over" in error


def test_a_lease_is_renewed(folder, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    claims, twice = set(), threading.Event()

    def note(_call, _path, claim):
        claims.add(json.loads(claim)["ends"])
        if len(claims) > 2:
            twice.set()

    with before_each(storage, ["write_bytes"], note), locks.hold(folder, "run"):
        assert twice.wait(60)
    assert leases(folder) == []


def test_rivals_hold_a_lease_one_at_a_time(folder):
    alone = threading.Lock()

    def take_turn(_):
        with locks.hold(folder, "run", wait=True):
            assert alone.acquire(blocking=False)
            with pytest.raises(OutputBusyError), locks.hold(folder, "run"):
                pass
            alone.release()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(take_turn, range(3)))


@pytest.mark.parametrize("place", ["{s3}/once", "memory://nightly/once", "{base}/once"])
def test_a_manifest_can_be_created_only_once(s3, tmp_path, place):
    path = place.format(s3=s3, base=tmp_path) + "/manifest"
    storage.write_bytes(path, b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        storage.write_bytes(path, b"second", exclusive=True)
    assert (storage.read_bytes(path), storage.list_names(storage.parent(path))) == (b"first", ["manifest"])


def test_rollback_and_compact(job, s3):
    out = f"{s3}/{uuid.uuid4().hex}"
    for number in (1, 2):
        job.add(number)
        job.run(out=out)
    succeed("rollback", out, "--to=1")
    assert (all_ids(out), job.run(out=out)["action"]) == (ids_of(1), "nothing")
    succeed("rollback", out, "--to=2")
    succeed("compact", out, "--shuffle")
    assert (all_ids(out), litter(out)) == (ids_of(1, 2), [])
