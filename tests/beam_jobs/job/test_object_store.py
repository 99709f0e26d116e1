"""The lease and the commit on an S3 mock, behind a proxy that gives the replies of real stores."""

import hashlib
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

from beam_jobs.job.commit import locks
from shardwright.errors import OutputBusyError
from shardwright.format.folder import Folder
from shardwright.io import remote, storage
from tests.beam_jobs.job.faults import before_each
from tests.beam_jobs.job.nightly import all_ids, command, contents, ids_of, litter, succeed, write_source
from tests.shardwright.io.proxy import Proxy, Reply


@pytest.fixture(scope="module")
def proxy():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with Proxy(server.get_host_and_port()[1]).as_the_store("s3") as proxy:
        yield proxy
    server.stop()


@pytest.fixture(scope="module")
def s3(proxy):
    fsspec.filesystem("s3").mkdir("nightly")
    return "s3://nightly"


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


@pytest.mark.parametrize("encryption", [{}, {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "ours"}])
def test_only_the_etag_of_a_plain_object_counts_as_its_md5(folder, encryption):
    bucket, key = f"{folder.root}/a".removeprefix("s3://").split("/", 1)
    fsspec.open(folder.root).fs.call_s3("put_object", Bucket=bucket, Key=key, Body=b"data", **encryption)
    assert storage.stored_md5(f"{folder.root}/a") == (None if encryption else hashlib.md5(b"data").digest())


@pytest.mark.parametrize("fingerprinted_up_to", [1 << 20, 64])
def test_sources_are_known_by_their_content(job, folder, monkeypatch, fingerprinted_up_to):
    monkeypatch.setattr("transforms.read.fingerprints.SMALL_FILE", fingerprinted_up_to)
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


def test_a_delete_that_fails_while_placing_is_finished_by_expire(job, folder):
    job.flags, out = ["--files-per-shard=1"], folder.root
    job.add(1, 2, 3)
    job.run(out=out)

    def fail(_call, _source, target):
        if target.endswith("1.tfrecord"):
            raise OSError("connection reset")

    with before_each(storage, ["move"], fail):
        assert command("delete", out, "--where=105 <= id < 300")[0] == 1
    assert all_ids(out) == (left := ids_of(1)[:5] + ids_of(3))
    succeed("expire", out, "--keep=1")
    assert (job.run(out=out)["action"], all_ids(out), litter(out)) == ("nothing", left, [])
    assert not any(b"02.npz" in data for data in contents(out).values())


def failure(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


def is_conditional(request):
    return request.method == "PUT" and "If-None-Match" in request.headers


def like_minio(request):
    """Its 412 does not name the condition that failed."""
    reply = request.forward()
    return failure(412, "PreconditionFailed") if reply.status == 412 else reply


def test_a_rival_that_wins_the_lease_on_minio_gives_75(job, folder, proxy):
    def rival_first(request):
        if is_conditional(request):
            leave_lease(folder)
        return like_minio(request)

    job.add(1)
    with proxy.answering(rival_first):
        assert job.attempt(out=folder.root)[0] == 75


@pytest.mark.parametrize(("conflicts", "code"), [(1, 0), (99, 75)])
@pytest.mark.parametrize("file", ["run.lock", "manifest-"])
def test_a_conflict_on_aws_is_tried_again(job, folder, proxy, monkeypatch, file, conflicts, code):
    monkeypatch.setattr(remote, "_PAUSES_AFTER_CONFLICT", [0, 0])
    replies = [failure(409, "ConditionalRequestConflict")] * conflicts

    def conflict(request):
        meets_rival = replies and is_conditional(request) and file in request.path
        return replies.pop() if meets_rival else request.forward()

    job.add(1)
    with proxy.answering(conflict):
        assert job.attempt(out=folder.root)[0] == code
    assert len(replies) < conflicts and folder.versions() == ([] if code else [1])


@pytest.mark.parametrize("file", ["run.lock", "manifest-"])
def test_a_conditional_write_whose_reply_is_lost(job, folder, proxy, file):
    statuses = []

    def lose_the_first(request):
        reply = like_minio(request)
        if is_conditional(request) and file in request.path:
            statuses.append(reply.status)
            return reply if len(statuses) > 1 else None
        return reply

    job.add(1)
    with proxy.answering(lose_the_first):
        job.run(out=folder.root)
    assert (statuses, all_ids(folder.root), litter(folder.root)) == ([200, 412], ids_of(1), [])


def limited_to(url):
    """Allow only what is below `url`. Without the right to list the whole bucket, a 404 becomes a 403."""
    prefix = url.removeprefix("s3:/") + "/"

    def rule(request):
        asked = f"{request.path.rstrip('/')}/{request.query['prefix']}" if "prefix" in request.query else None
        if (asked or request.path).startswith(prefix) and (reply := request.forward()).status != 404:
            return reply
        return failure(403, "AccessDenied")

    return rule


def test_credentials_limited_to_the_output(job, folder, proxy):
    with proxy.answering(limited_to(folder.root)):
        for number in (1, 2):
            job.add(number)
            job.run(out=folder.root)
        assert (all_ids(folder.root), litter(folder.root)) == (ids_of(1, 2), [])
        code, _, error = job.attempt(out=f"{folder.root}-other")
    assert code == 1 and f"{folder.root}-other" in error and "AccessDenied" in error


def test_a_refusal_is_not_taken_for_absence(folder, proxy):
    path = f"{folder.root}/a"
    storage.write_bytes(path, b"data")

    def may_only_list(request):
        return request.forward() if "prefix" in request.query else failure(403, "AccessDenied")

    with proxy.answering(may_only_list):
        for read in (storage.exists, storage.stat, storage.read_bytes):
            with pytest.raises(PermissionError):
                read(path)
    with proxy.answering(limited_to(folder.bookkeeping)):
        for look in (
            storage.exists,
            storage.list_names,
            storage.list_files,
            lambda f: storage.list_files(f, 1),
        ):
            with pytest.raises(PermissionError):
                look(folder.root)


def test_parts_are_of_equal_size_as_r2_demands(folder, proxy, monkeypatch):
    monkeypatch.setattr(remote, "_UPLOAD_PART", 5 << 20)
    sizes, pieces = [], [bytes([size]) * (size << 20) for size in (6, 7)]

    def measure(request):
        if "partNumber" in request.query:
            sizes.append(len(request.body) >> 20)
        return request.forward()

    with proxy.answering(measure), storage.create(f"{folder.root}/a") as file:
        file.writelines(pieces)
    assert sizes == [5, 5, 3] and storage.read_bytes(f"{folder.root}/a") == b"".join(pieces)


@pytest.mark.parametrize("pattern", ["**/*.npz", ""])
def test_keys_with_empty_names_and_double_colons_are_converted(job, folder, pattern):
    raw = f"{storage.parent(folder.root)}/raw"
    keys = ["d/a.npz", "d//b.npz", "/c.npz", "d/e::f.npz"]
    for key, path in zip(keys, job.add(1, 2, 3, 4), strict=True):
        fsspec.filesystem("s3").pipe_file(f"{raw}/{key}", path.read_bytes())
    assert [file.path for file in storage.list_files(raw, 3)] == sorted(f"{raw}/{key}" for key in keys)
    assert job.run(inputs=[f"{raw}/{pattern}"])["files_added"] == 4
    assert job.ids() == ids_of(1, 2, 3, 4)
    assert job.run(inputs=[f"{raw}/{pattern}"])["action"] == "nothing"
