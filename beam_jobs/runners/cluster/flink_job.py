"""Watches one job through Flink's REST interface: what it waits for, and why parts of it failed."""

import logging
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from beam_jobs.cluster.rest import flink_job, request, request_json
from beam_jobs.cluster.status import report_waiting

_log = logging.getLogger("shardwright")
_SECONDS_IN_MASTERS_CACHE = 3


class FlinkJob:
    def __init__(self, master: str, name: str) -> None:
        self._master, self._name = master, name
        self._id: str | None = None
        self._last_change, self._changed_at = None, 0.0
        self._failures: dict[int, str] = {}  # By time.
        self.has_failed = False

    def poll(self) -> list[str]:
        """Report what the job waits for, and list the traces of its failures so far."""
        try:
            job = flink_job(self._master, self._name)
            report_waiting(_waiting_for(job) if job else "sending the job to Flink")
            if job:
                self._follow(job)
        except OSError as error:  # If the master stays away, the job server says so.
            report_waiting(f"waiting for Flink's master to answer ({error})")
        return list(self._failures.values())

    def all_failures(self) -> list[str]:
        """List the traces once the job server has given up, with the one that ended the job."""
        self.poll()
        if self.has_failed:
            time.sleep(_SECONDS_IN_MASTERS_CACHE)
            self._last_change = None
        return self.poll()

    def _follow(self, job: dict[str, Any]) -> None:
        if not self._id:
            self._id = job["jid"]
            _log.info("Flink job %s: %s/#/job/running/%s", self._id, self._master, self._id)
        self.has_failed = job["state"] in ("FAILING", "FAILED")
        if job.get("last-modification") != self._last_change:
            self._last_change, self._changed_at = job.get("last-modification"), time.monotonic()
        # Every failure changes the job's state. Asking costs the master a copy of the whole job.
        if time.monotonic() - self._changed_at < 2 * _SECONDS_IN_MASTERS_CACHE:
            history = request_json(f"{self._master}/jobs/{self._id}/exceptions")["exceptionHistory"]
            for entry in reversed(history["entries"]):
                if entry["timestamp"] not in self._failures:
                    self._failures[entry["timestamp"]] = self._trace(entry)

    def _trace(self, entry: dict[str, Any]) -> str:
        # When several tasks fail together, the first to be noticed need not be the cause.
        trace = "\n".join(
            failure["stacktrace"] for failure in [entry, *entry.get("concurrentExceptions", ())]
        )
        if "grpc" in trace and "taskManagerId" in entry:
            trace += self._memory_error_in_log(entry["taskManagerId"])
        return trace

    def _memory_error_in_log(self, task_manager: str) -> str:
        """Find an OutOfMemoryError since the job began. Of one in Beam's gRPC threads, only the log tells."""
        began, url = False, f"{self._master}/taskmanagers/{quote(task_manager, safe=':')}/log"
        with suppress(OSError), request(url) as log:
            for line in log:
                began = began or str(self._id).encode() in line
                if began and b"java.lang.OutOfMemoryError: " in line:
                    return f"\nIn the log of TaskManager {task_manager}: {line.decode(errors='replace')}"
        return ""


def _waiting_for(job: dict[str, Any]) -> str | None:
    tasks = job["tasks"]
    if job["state"] == "INITIALIZING":
        return "waiting for Flink to start the job"
    if tasks.get("running") or tasks.get("initializing"):
        return None
    if job["state"] == "RESTARTING":
        return "waiting for Flink to restart the job"
    if tasks.get("deploying"):
        return "waiting for Flink to hand the job to a TaskManager"
    return "waiting for a free slot on Flink" if tasks.get("scheduled") else None
