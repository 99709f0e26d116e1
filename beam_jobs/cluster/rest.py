"""Calls the little of Flink's and Spark's REST interfaces that we use."""

import json
import time
import urllib.request
from http.client import HTTPException
from typing import Any

_ENDED = {"FINISHED", "CANCELED", "FAILED"}
_SECONDS_TO_CANCEL = 30


def request_json(url: str, method: str = "GET") -> Any:
    """Send a request, and return the JSON that answers it. Every kind of failure raises OSError."""
    # No proxy, since the Java clients that talk to the same address use none.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, method=method), timeout=20) as answer:
            return json.load(answer)
    except (ValueError, HTTPException) as error:
        raise OSError("the answer is not that of a REST interface") from error


def flink_job(master: str, name: str) -> str | None:
    """Return the URL of the job called `name`, if it has yet to end."""
    jobs = request_json(f"{master}/jobs/overview")["jobs"]
    ids = [job["jid"] for job in jobs if job["name"] == name and job["state"] not in _ENDED]
    return f"{master}/jobs/{ids[0]}" if ids else None


def flink_failures(master: str, name: str) -> list[str]:
    """List the stack traces for which Flink has restarted a running job, newest first."""
    job = flink_job(master, name)
    entries = request_json(f"{job}/exceptions")["exceptionHistory"]["entries"] if job else []
    return [entry["stacktrace"] for entry in entries]


def cancel_flink_job(master: str, name: str) -> None:
    """Cancel the job, and wait for its end. Beam's own cancel only stops the job server from waiting."""
    if job := flink_job(master, name):
        request_json(f"{job}?mode=cancel", "PATCH")
        deadline = time.monotonic() + _SECONDS_TO_CANCEL
        while flink_job(master, name) and time.monotonic() < deadline:
            time.sleep(0.2)
