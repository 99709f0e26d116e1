"""Runs a job on Flink, sized by what the master reports, with the Java runner for its version."""

import logging
import os
import re
import uuid
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from beam_jobs.cluster.flink import ON_LOOPBACK, RESTARTS
from beam_jobs.cluster.programs import FLINK_VERSION, flink_line, flink_runner_jars
from beam_jobs.cluster.rest import flink_failures, request_json
from beam_jobs.runners.cluster.job_server import JobServer, Launch
from beam_jobs.runners.cluster.portable import PortableRunner
from beam_jobs.runners.cluster.remote import ASSUMED_WORKERS
from beam_jobs.runners.failures import JobError, permanent_failure, reason_in
from shardwright.errors import ShardwrightError, listed
from transforms.core.parallel import usable_cores

_log = logging.getLogger("shardwright")
_DRIVER = "org.apache.beam.runners.flink.FlinkJobServerDriver"


class FlinkRunner(PortableRunner):
    @property
    def parallelism(self) -> int:
        # A cluster that starts TaskManagers on demand has no slots while it is idle.
        return int(self._workers or self._overview["slots-total"] or ASSUMED_WORKERS)

    @cached_property
    def _master(self) -> str | None:
        """Return the master's URL, or None where Beam runs a small Flink inside the job server."""
        master = self._given.get("flink_master", "[auto]").strip().rstrip("/")
        if master in ("[auto]", "[local]"):
            return None
        return str(master if re.match("https?://", master) else f"http://{master}")

    @cached_property
    def _overview(self) -> dict[str, Any]:
        if not self._master:
            slots = ASSUMED_WORKERS if "job_endpoint" in self._given else usable_cores()
            inside = self._given.get("flink_version", FLINK_VERSION)
            return {"flink-version": inside, "slots-total": slots, "taskmanagers": 1}
        try:
            overview = request_json(f"{self._master}/overview")
            return {key: overview[key] for key in ("flink-version", "slots-total", "taskmanagers")}
        except (OSError, LookupError, TypeError) as error:
            raise ShardwrightError(
                f"no Flink master answers at {self._master} ({getattr(error, 'reason', error)}). "
                "--flink_master takes the host and port of Flink's web page. "
                "To start a cluster here: shardwright cluster start flink"
            ) from None

    def _prepare(self) -> list[str]:
        line = self._checked_line()
        if not self._overview["slots-total"]:
            _log.warning("Flink has no TaskManagers. Unless it starts them on demand, the job will time out.")
        # Unique, because the name is all that we have to find and cancel the job by.
        self._job_name = f"{self._given.get('job_name', 'shardwright')}-{uuid.uuid4().hex[:8]}"
        self._restarts: set[str] = set()
        slots_each = -(-self._overview["slots-total"] // max(1, self._overview["taskmanagers"]))
        flags = [f"--sdk_worker_parallelism={slots_each}"]
        # Stage by stage, a job can go on with fewer slots than it began with.
        return [*flags, "--execution_mode_for_batch=BATCH_FORCED"] if line.startswith("1.") else flags

    def _final_flags(self) -> list[str]:
        address = [f"--flink_master={self._master.partition('://')[2]}"] if self._master else []
        return [f"--job_name={self._job_name}", *address]

    def _checked_line(self) -> str:
        """Return Flink's major and minor version, if Beam and the flags agree with it."""
        from apache_beam.options.pipeline_options import FlinkRunnerOptions

        found = self._overview["flink-version"]
        line = flink_line(found)
        in_jar = re.search(r"flink-(\d+\.\d+)-job-server", self._given.get("flink_job_server_jar", ""))
        asked = in_jar[1] if in_jar else self._given.get("flink_version", line)
        if self._master and asked != line:
            flag = "--flink_job_server_jar" if in_jar else "--flink_version"
            raise ShardwrightError(
                f"versions do not match: {self._master} runs Flink {found}, and {flag} is for Flink {asked}."
            )
        lines = FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
        if line not in lines and {"flink_job_server_jar", "job_endpoint"}.isdisjoint(self._given):
            raise ShardwrightError(
                f"versions do not match: {self._master} runs Flink {found}, and Beam "
                f"{version('apache-beam')} works with Flink {listed(lines)}."
            )
        return line

    def _launch(self, scratch: Path) -> Launch:
        program = self._own_jar("flink_job_server_jar")
        if not program:
            program = ["-cp", str(flink_runner_jars(self._overview["flink-version"]) / "*"), _DRIVER]
        if "flink_conf_dir" not in self._given and "FLINK_CONF_DIR" not in os.environ:
            # Flink 2 takes a job's own restart strategy. For Flink 1's batch jobs only the cluster's counts.
            settings = RESTARTS if self._master else {**ON_LOOPBACK, "rest.bind-port": "0"}
            (scratch / "config.yaml").write_text(yaml.safe_dump(settings))
            program.append(f"--flink-conf-dir={scratch}")
        return Launch(program, flink_job=(self._master, self._job_name) if self._master else None)

    def _poll(self, server: JobServer | None) -> None:
        with suppress(OSError):  # If the master stays away, the job server says so.
            for trace in flink_failures(self._master, self._job_name) if self._master else []:
                if permanent_failure(trace):
                    raise JobError(trace)
                if (reason := reason_in(trace)) not in self._restarts:
                    self._restarts.add(reason)
                    _log.warning("Flink is running part of the job again: %s", reason)
