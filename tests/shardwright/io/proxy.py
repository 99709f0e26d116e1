"""A proxy on loopback, through which a test gives a mock store the replies of a real one."""

import http.client
import os
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Request:
    def __init__(self, handler, port):
        self.method, self.headers = handler.command, handler.headers
        self.path = unquote(urlsplit(handler.path).path)
        self.query = dict(parse_qsl(urlsplit(handler.path).query, keep_blank_values=True))
        self.body = handler.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._target, self._port = handler.path, port

    def forward(self):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as store:
            store.request(self.method, self._target, self.body, dict(self.headers))
            reply = store.getresponse()
            return Reply(
                reply.status, reply.read(), {name.title(): text for name, text in reply.getheaders()}
            )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        reply = self.server.rule(Request(self, self.server.store_port))
        if reply is None:
            self.close_connection = True
            return
        headers = {"Content-Length": len(reply.body)} | reply.headers
        self.send_response_only(reply.status)
        for name in headers.keys() - {"Connection", "Transfer-Encoding"}:
            self.send_header(name, headers[name])
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


class Proxy(ThreadingHTTPServer):
    """Answers each request with `rule(request)`. If that is None, the connection is closed instead."""

    request_queue_size = 64

    def __init__(self, store_port, rule=Request.forward):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store_port, self.rule = store_port, rule
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """Stay quiet when a client hangs up on a download that it no longer needs."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    @contextmanager
    def answering(self, rule):
        usual, self.rule = self.rule, rule
        try:
            yield
        finally:
            self.rule = usual

    @contextmanager
    def as_the_store(self, scheme):
        """Serve, in an environment where no client looks for a real service or a metadata address."""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        with self, pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
                patch.delenv(name)
            for name, value in {
                "AWS_ENDPOINT_URL": self.url,
                "AWS_ACCESS_KEY_ID": "dummy",
                "AWS_SECRET_ACCESS_KEY": "dummy",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "STORAGE_EMULATOR_HOST": self.url,
                "FSSPEC_GCS_TOKEN": "anon",
                "GCSFS_NO_TELEMETRY": "true",
                "NO_GCE_CHECK": "true",
            }.items():
                patch.setenv(name, value)
            patch.setenv("no_proxy", "127.0.0.1", prepend=",")
            patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})  # It has read its variables already.
            driver = fsspec.get_filesystem_class(scheme)
            driver.clear_instance_cache()
            try:
                yield self
            finally:
                driver.clear_instance_cache()
                self.shutdown()
