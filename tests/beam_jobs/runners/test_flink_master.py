"""Reaching a Flink master behind a gateway, and telling the user how its job is doing."""

import base64
import http.client
import json
import logging
import ssl
import threading
from contextlib import ExitStack, closing, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from beam_jobs.cluster.flink import MIN_BUFFERS, SEGMENT_SIZE
from beam_jobs.cluster.relay import Relay
from beam_jobs.cluster.status import watched_status
from beam_jobs.runners import choose_runner
from beam_jobs.runners.cluster.flink_master import master_url
from beam_jobs.runners.cluster.flink_settings import read_settings
from beam_jobs.runners.failures import JobError
from shardwright.errors import ShardwrightError, UsageError
from tests.cluster.hosts import make_certificate

LOGIN = "Basic " + base64.b64encode(b"me:hunter2").decode()


class Gateway(BaseHTTPRequestHandler):
    """Serves `server.pages` under /flink to one user, and keeps what is posted."""

    def do_GET(self):
        page = self.server.pages.get(self.path.removeprefix("/flink"))
        if self.headers["Authorization"] != LOGIN:
            self.answer(401, "who are you?")
        else:
            self.answer(200 if page and self.path.startswith("/flink/") else 404, page)

    def do_POST(self):
        if self.server.posted is None:
            return self.answer(413, "too large")
        while size := int(self.rfile.readline(), 16):
            self.server.posted += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return self.do_GET()

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "localhost")


@pytest.fixture
def gateway(certificate, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine localhost login me password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://localhost:{server.server_port}/flink"
        server.pages = {"/overview": {"flink-version": "1.20.1", "slots-total": 12, "taskmanagers": 3}}
        server.posted = b""
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def runner_for(url, *flags):
    return choose_runner(["--runner=FlinkRunner", f"--flink_master={url}", *flags], workers=None)


def refusal(url):
    with pytest.raises(ShardwrightError) as error:
        _ = runner_for(url).parallelism
    assert "hunter2" not in str(error.value)
    return str(error.value)


def post(address, pieces):
    with closing(http.client.HTTPConnection(address)) as client:
        client.request("POST", "/v1/jobs", iter(pieces))
        answer = client.getresponse()
        return answer.status, json.load(answer)


@pytest.mark.parametrize(
    ("flag", "url"),
    [
        ("host", "http://host:8081"),
        ("[::1]:81/flink/", "http://[::1]:81/flink"),
        ("https://host/flink/#/overview", "https://host/flink"),
        ("[local]", None),
    ],
)
def test_addresses(flag, url):
    assert master_url(flag) == url


@pytest.mark.parametrize("flag", ["", "ftp://host", "host:port", "host:8081?token=hunter2", "[::1"])
def test_bad_addresses(flag):
    with pytest.raises(UsageError, match=r"^--flink_master takes HOST:PORT, or \S+$"):
        master_url(flag)


def test_a_master_behind_tls_a_path_and_a_login(gateway, tmp_path, monkeypatch):
    assert runner_for(gateway.url).parallelism == 12
    assert "not trusted (IP address mismatch" in refusal(gateway.url.replace("localhost", "127.0.0.1"))
    assert "HTTP 404" in refusal(gateway.url.removesuffix("/flink"))
    (tmp_path / "netrc").write_text("default login me password hunter2\n")
    assert "HTTP 401 Unauthorized. Give an https:// address, and put the login in" in refusal(gateway.url)
    (tmp_path / "netrc").write_text("machine localhost login me password a hunter2\n")
    assert "netrc file is malformed" in refusal(gateway.url)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "set SSL_CERT_FILE" in refusal(gateway.url)


def test_the_relay_passes_an_upload_on_whole(gateway):
    pieces = [bytes([number]) * 300_000 + b"\r\n" for number in range(8)]
    gateway.pages["/v1/jobs"] = {"jobUrl": "/jobs/1"}
    with closing(Relay(gateway.url)) as relay:
        assert post(relay.address, pieces) == (200, {"jobUrl": "/jobs/1"})
    assert gateway.posted == b"".join(pieces)


def test_a_gateway_that_refuses_the_upload_ends_the_job(gateway):
    runner, gateway.posted = runner_for(gateway.url), None
    with ExitStack() as job:
        runner._prepare(job)
        assert (
            post(runner._final_flags()[-1].removeprefix("--flink_master="), [bytes(1 << 20)] * 20)[0] == 413
        )
        with pytest.raises(ShardwrightError, match=r"HTTP 413 .* take requests of 200 MB"):
            runner._poll(None)


def test_the_user_sees_the_job_and_what_it_waits_for(gateway, caplog):
    caplog.set_level(logging.INFO, "shardwright")
    runner, jobs, failures = runner_for(gateway.url, "--environment_type=LOOPBACK"), [], []
    gateway.pages["/jobs/overview"] = {"jobs": jobs}
    gateway.pages["/jobs/a1/exceptions"] = {"exceptionHistory": {"entries": failures}}
    with ExitStack() as job, watched_status() as status:
        runner._prepare(job)
        runner._poll(None)
        assert status.waiting == "sending the job to Flink"
        jobs.append(
            {
                "jid": "a1",
                "name": runner._job_name,
                "state": "RUNNING",
                "last-modification": 1,
                "tasks": {"scheduled": 2},
            }
        )
        runner._poll(None)
        assert status.waiting == "waiting for a free slot on Flink"
        jobs[0]["tasks"]["running"] = 1
        runner._poll(None)
        assert status.waiting is None
        assert caplog.messages == [f"Flink job a1: {gateway.url}/#/job/running/a1"]

        failures.append(
            {
                "timestamp": 1,
                "stacktrace": "AnnotatedConnectException: Connection refused: localhost/127.0.0.1:5",
            }
        )
        with pytest.raises(UsageError, match="LOOPBACK works only with a cluster on this machine"):
            runner._poll(None)


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_memory_error_that_only_the_taskmanagers_log_has(gateway, is_ours, caplog):
    runner, lines = runner_for(gateway.url), [b"Add job a1", b"java.lang.OutOfMemoryError: Java heap space"]
    failure = {"taskManagerId": "host:1-a", "stacktrace": "grpc: Application error processing RPC"}
    entries = [{**failure, "timestamp": 1}]
    with ExitStack() as job:
        runner._prepare(job)
        overview = {"jid": "a1", "name": runner._job_name, "state": "RESTARTING", "last-modification": 1}
        gateway.pages["/jobs/overview"] = {"jobs": [{**overview, "tasks": {}}]}
        gateway.pages["/jobs/a1/exceptions"] = {"exceptionHistory": {"entries": entries}}
        gateway.pages["/taskmanagers/host:1-a/log"] = b"\n".join(lines if is_ours else lines[::-1])
        runner._poll(None)
        assert ("again: a JVM ran out of memory (Java heap space)" in caplog.text) == is_ours
        entries += [{**failure, "timestamp": time} for time in (2, 3)]
        with pytest.raises(JobError, match="OutOfMemoryError") if is_ours else nullcontext():
            runner._poll(None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "config.yaml",
            "rest:\n  retry.delay: 5\nsecurity.ssl.rest: {enabled: true}\ns3.secret-key: hunter2\n",
        ),
        ("flink-conf.yaml", "# A: b\nrest.retry.delay: 5 # Five.\nenv.java.opts: -Dssl.password=hunter2\n"),
    ],
)
def test_the_users_settings_are_taken_without_secrets(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_settings(str(tmp_path)) == {"rest.retry.delay": "5"}


@pytest.mark.parametrize(
    ("slots", "mebibytes", "settings", "flags", "expected"),
    [
        (8, 128, {}, [], 1),
        (8, 512, {}, [], 4),
        (1, 128, {}, [], 12),
        (8, 128, {MIN_BUFFERS: "32"}, [], 12),
        (8, 128, {SEGMENT_SIZE: "16 kb"}, [], 2),
        (8, 128, {}, ["--parallelism=5"], 5),
    ],
)
def test_a_job_takes_only_the_slots_that_have_network_buffers(
    gateway, caplog, slots, mebibytes, settings, flags, expected
):
    manager = {"slotsNumber": slots, "memoryConfiguration": {"networkMemory": mebibytes << 20}}
    gateway.pages["/taskmanagers"] = {"taskmanagers": [manager]}
    gateway.pages["/jobmanager/config"] = [{"key": k, "value": v} for k, v in {"a": "b", **settings}.items()]
    runner = runner_for(gateway.url, *flags)
    with caplog.at_level(logging.INFO, "shardwright"), ExitStack() as job:
        runner._prepare(job)
    assert runner.parallelism == expected
    assert (f"`{MIN_BUFFERS}: 32`" in caplog.text) == (expected < 5)
