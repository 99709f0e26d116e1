"""Calls the little of Flink's and Spark's REST interfaces that we use."""

import base64
import functools
import http.client
import json
import netrc
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

_ENDED = {"FINISHED", "CANCELED", "FAILED"}
_SECONDS_TO_CANCEL = 30


def connect(url: str, seconds: float = 20) -> http.client.HTTPConnection:
    """Make a connection to the host of `url`. It uses no proxy, since the Java clients use none."""
    parts = urlsplit(url)
    if parts.scheme == "http":
        return http.client.HTTPConnection(parts.netloc, timeout=seconds)
    return http.client.HTTPSConnection(
        parts.netloc, timeout=seconds, context=_tls(os.getenv("SSL_CERT_FILE"))
    )


@functools.cache
def _tls(certificates: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certificates)
    # OpenSSL's own list. Python's leaves out the only cipher that a stock Flink 1.20 offers.
    context.set_ciphers("DEFAULT")
    return context


def credentials(url: str) -> dict[str, str]:
    """Return the header with the login that the user's netrc file has for this host. Only TLS carries it."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        return {}
    try:
        entry = netrc.netrc(os.getenv("NETRC")).hosts.get(parts.hostname or "")
    except FileNotFoundError:
        return {}
    except netrc.NetrcParseError:  # Its message may quote a password.
        raise OSError("the netrc file is malformed, or open to other users") from None
    if not entry:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(f"{entry[0]}:{entry[2]}".encode()).decode()}


@contextmanager
def request(url: str, method: str = "GET") -> Iterator[http.client.HTTPResponse]:
    """Send a request, and give its answer to read. Every kind of failure raises OSError."""
    parts = urlsplit(url)
    try:
        with closing(connect(url)) as connection:
            connection.request(
                method, f"{parts.path}?{parts.query}".removesuffix("?"), None, credentials(url)
            )
            answer = connection.getresponse()
            if answer.status >= 300:
                raise Refused(answer.status)
            yield answer
    except OSError:  # A certificate's error is a ValueError too.
        raise
    except (ValueError, http.client.HTTPException) as error:
        raise OSError("the answer is not that of a REST interface") from error


def request_json(url: str, method: str = "GET") -> Any:
    with request(url, method) as answer:
        return json.load(answer)


class Refused(OSError):
    """Stands for an answer whose status is not one of success."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status} {http.client.responses.get(status, '')}".strip())
        self.status = status


def flink_job(master: str, name: str) -> dict[str, Any] | None:
    """Return the master's overview of the job called `name`, once it has been submitted."""
    return next((job for job in request_json(f"{master}/jobs/overview")["jobs"] if job["name"] == name), None)


def cancel_flink_job(master: str, name: str) -> None:
    """Cancel the job, and wait for its end. Beam's own cancel only stops the job server from waiting."""

    def unfinished() -> str | None:
        job = flink_job(master, name)
        return job["jid"] if job and job["state"] not in _ENDED else None

    if job_id := unfinished():
        request_json(f"{master}/jobs/{job_id}?mode=cancel", "PATCH")
        deadline = time.monotonic() + _SECONDS_TO_CANCEL
        while unfinished() and time.monotonic() < deadline:
            time.sleep(0.2)
