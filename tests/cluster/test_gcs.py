"""Sources and output on gcp-storage-emulator, behind a proxy that adds what the emulator lacks."""

import gzip
import json
import re
import threading
import uuid
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as HttpRequest

import pytest

from shardwright.io import storage
from tests.beam_jobs.job.nightly import all_ids, ids_of, litter
from tests.cluster.any_store import AnyStore
from tests.shardwright.io.proxy import Proxy, Reply

pytestmark = pytest.mark.cluster

BUCKET = "science"


def failure(status, message):
    return Reply(status, json.dumps({"error": {"code": status, "message": message}}).encode())


class JsonApi:
    """Reaches the emulator by plain HTTP, and so shares no code with our client."""

    def __init__(self, port):
        self._address = f"http://127.0.0.1:{port}"
        self._one_write = threading.Lock()
        self._send("/storage/v1/b", json.dumps({"name": BUCKET}).encode(), "application/json")

    def put(self, url, data, **metadata):
        about = json.dumps({"name": url.removeprefix(f"gs://{BUCKET}/"), **metadata}).encode()
        parts = [b"application/json\r\n\r\n" + about, b"application/octet-stream\r\n\r\n" + data]
        body = b"".join(b"--cut-here\r\nContent-Type: " + part + b"\r\n" for part in parts) + b"--cut-here--"
        target = f"/upload/storage/v1/b/{BUCKET}/o?uploadType=multipart"
        self._send(target, body, "multipart/related; boundary=cut-here")

    def get(self, url):
        name = quote(url.removeprefix(f"gs://{BUCKET}/"), safe="")
        return self._send(f"/download/storage/v1/b/{BUCKET}/o/{name}?alt=media")

    def like_google(self, request):
        """Apply `ifGenerationMatch=0`, which the emulator ignores."""
        if request.query.get("ifGenerationMatch") != "0":
            return request.forward()
        with self._one_write:
            try:
                self.get(re.search(rb'"name": "(.*?)"', request.body)[1].decode())
            except OSError:
                return request.forward()
        return failure(412, "At least one of the pre-conditions you specified did not hold.")

    def _send(self, target, data=None, kind="text/plain"):
        request = HttpRequest(self._address + target, data, {"Content-Type": kind})
        with build_opener(ProxyHandler({})).open(request) as reply:
            return reply.read()


@pytest.fixture(scope="module")
def emulator_port():
    from gcp_storage_emulator.server import create_server

    with create_server("127.0.0.1", 0, in_memory=True) as server:
        server._api._httpd.socket.listen(64)
        yield server._api._httpd.server_port


@pytest.fixture(scope="module")
def outside(emulator_port):
    return JsonApi(emulator_port)


@pytest.fixture(scope="module")
def proxy(emulator_port, outside):
    with Proxy(emulator_port, outside.like_google).as_the_store("gs") as proxy:
        yield proxy


@pytest.fixture
def place(proxy):
    return f"gs://{BUCKET}/{uuid.uuid4().hex}"


class TestGcs(AnyStore):
    @pytest.mark.parametrize(
        ("name", "fix"), [("a.csv", "gsutil -z"), ("a.csv.gz", "--clear-content-encoding")]
    )
    def test_a_gzip_encoded_object_is_refused(self, job, place, outside, name, fix):
        outside.put(f"{place}/{name}", gzip.compress(b"x,y\n" + b"1,2\n" * 99), contentEncoding="gzip")
        code, _, error = job.attempt(inputs=[place])
        assert code == 1 and f"{place}/{name}" in error and "Content-Encoding: gzip" in error and fix in error

    @pytest.mark.parametrize(
        ("status", "message", "kind"),
        [
            (400, "The bucket's name is invalid.", OSError),
            (400, "Bucket is a requester pays bucket but no user project provided.", OSError),
            (400, "Retention policy not met.", OSError),
            (401, "Anonymous caller does not have storage.objects.list access.", PermissionError),
            (403, "The account does not have storage.objects.list access.", PermissionError),
        ],
    )
    def test_a_refusal_gives_one_line(self, job, place, proxy, caplog, status, message, kind):
        job.add(1)
        with proxy.answering(lambda _: failure(status, message)):
            with pytest.raises(OSError) as raised:
                storage.list_files(place, depth=1)
            code, _, error = job.attempt(out=place)
        (line,) = error.splitlines()
        assert (code, type(raised.value)) == (1, kind) and place in line
        assert message in line or "requester pays" in line
        assert not any(record.exc_info for record in caplog.records)

    def test_a_move_whose_delete_is_sent_twice(self, place, proxy):
        storage.write_bytes(f"{place}/a", b"data")

        def twice(request):
            if request.method == "DELETE":
                request.forward()
            return request.forward()

        with proxy.answering(twice):
            storage.move(f"{place}/a", f"{place}/b")
        assert storage.list_names(place) == ["b"]

    def test_a_commit_whose_reply_is_lost(self, job, place, proxy, outside):
        statuses = []

        def lose_the_first(request):
            reply = outside.like_google(request)
            if "ifGenerationMatch" in request.query and b"/manifest-" in request.body:
                statuses.append(reply.status)
                return reply if len(statuses) > 1 else None
            return reply

        job.add(1)
        with proxy.answering(lose_the_first):
            job.run(out=place)
        assert (statuses, all_ids(place), litter(place)) == ([200, 412], ids_of(1), [])
