"""Relays the job server's requests from loopback to a Flink master that needs TLS, a path or a login.

Beam hands Flink's client only a host and a port, and that client would need the certificate in a Java
key store. This way the launcher's own check of the master holds for the job too.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from beam_jobs.cluster.daemons import LOOPBACK
from beam_jobs.cluster.rest import Refused, connect, credentials

_PIECE = 1 << 20
_SECONDS_TO_ANSWER = 300
_NOT_PASSED_ON = {"host", "connection", "expect", "accept-encoding"}
# A gateway gives these, and Flink's client would only report that it cannot parse them.
_REFUSALS = {401, 403, 413}


class Relay(ThreadingHTTPServer):
    """Listens on loopback until it is closed."""

    def __init__(self, master: str) -> None:
        super().__init__((LOOPBACK, 0), _Forward)
        self.master = master
        self.address = f"{LOOPBACK}:{self.server_port}"
        self.refusal: Refused | None = None
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Relay

    def _forward(self) -> None:
        self.close_connection = True
        master = self.server.master
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_PASSED_ON}
        # If the master is away, the client finds its connection closed, and tries again.
        with suppress(OSError, HTTPException), closing(connect(master, _SECONDS_TO_ANSWER)) as upstream:
            upstream.connect()
            body = self._body()
            with suppress(OSError):  # A gateway may answer, and hang up, before it has the whole body.
                path = urlsplit(master).path + self.path
                chunked = "Transfer-Encoding" in self.headers
                headers = {"Content-Length": "0", **headers} if self._is_empty() else headers
                upstream.request(
                    self.command, path, body, headers | credentials(master), encode_chunked=chunked
                )
            for _ in body:
                pass
            answer = upstream.getresponse()
            if answer.status in _REFUSALS:
                self.server.refusal = Refused(answer.status)
            content = answer.read()
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.getheader("Content-Type", "application/json"))
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = _forward

    def _is_empty(self) -> bool:
        return "Transfer-Encoding" not in self.headers and "Content-Length" not in self.headers

    def _body(self) -> Iterator[bytes]:
        """Yield the request's body in pieces, since it holds the job's jars."""
        if "Transfer-Encoding" in self.headers:
            while size := int(self.rfile.readline().partition(b";")[0] or b"0", 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            size = int(self.headers.get("Content-Length", 0))
            for start in range(0, size, _PIECE):
                yield self.rfile.read(min(_PIECE, size - start))

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing. The job server logs what matters."""
