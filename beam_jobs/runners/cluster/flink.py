"""Runs a job on Flink, sized by what the master reports, with the Java runner for its version."""

import logging
import os
import re
import uuid
from contextlib import ExitStack, closing
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from beam_jobs.cluster.flink import MIN_BUFFERS, ON_LOOPBACK, RESTARTS, SMALL_BUFFERS
from beam_jobs.cluster.programs import FLINK_VERSION, flink_class_path, flink_line
from beam_jobs.cluster.relay import Relay
from beam_jobs.cluster.status import report_waiting
from beam_jobs.runners.cluster import flink_master
from beam_jobs.runners.cluster.flink_job import FlinkJob
from beam_jobs.runners.cluster.flink_settings import read_settings
from beam_jobs.runners.cluster.job_server import JobServer, Launch
from beam_jobs.runners.cluster.portable import PortableRunner
from beam_jobs.runners.cluster.remote import ASSUMED_WORKERS
from beam_jobs.runners.failures import JobError, out_of_memory, reason_in
from shardwright.errors import ShardwrightError, UsageError, listed
from transforms.core.parallel import usable_cores

_log = logging.getLogger("shardwright")
_DRIVER = "org.apache.beam.runners.flink.FlinkJobServerDriver"
# Another job may have had the memory once or twice.
_TRIES_WITHOUT_MEMORY = 3
_BATCH_ON_FLINK_2 = {
    "execution.runtime-mode": "BATCH",
    # Flink would size each stage by its input, and ours is a few references to a lot of work.
    "execution.batch.adaptive.auto-parallelism.enabled": "false",
}


class FlinkRunner(PortableRunner):
    _engine = "Flink"

    @property
    def parallelism(self) -> int:
        # A cluster that starts TaskManagers on demand has no slots while it is idle.
        return int(self._workers or self._most_slots or self._overview["slots-total"] or ASSUMED_WORKERS)

    @cached_property
    def _most_slots(self) -> int | None:
        """Return the slots that the cluster has network buffers for, if those are not all."""
        return flink_master.most_slots(self._master) if self._master and not self._workers else None

    @cached_property
    def _master(self) -> str | None:
        return flink_master.master_url(self._given.get("flink_master", "[auto]"))

    @cached_property
    def _overview(self) -> dict[str, Any]:
        if self._master:
            return flink_master.overview(self._master)
        slots = ASSUMED_WORKERS if "job_endpoint" in self._given else usable_cores()
        inside = self._given.get("flink_version", FLINK_VERSION)
        return {"flink-version": inside, "slots-total": slots, "taskmanagers": 1}

    def _prepare(self, job: ExitStack) -> list[str]:
        self._is_flink_1 = self._checked_line().startswith("1.")
        self._warn_of_limits()
        # Unique, because the name is all that we have to find and cancel the job by.
        self._job_name = f"{self._given.get('job_name', 'shardwright')}-{uuid.uuid4().hex[:8]}"
        self._job = FlinkJob(self._master, self._job_name) if self._master else None
        self._restarts: set[str] = set()
        self._relay = None
        if self._master and "job_endpoint" in self._given and urlsplit(self._master).path:
            raise UsageError("a job server of your own cannot reach a master at a path. Drop --job_endpoint.")
        if self._master and "job_endpoint" not in self._given and flink_master.needs_relay(self._master):
            self._relay = job.enter_context(closing(Relay(self._master)))
        slots_each = -(-self._overview["slots-total"] // max(1, self._overview["taskmanagers"]))
        flags = [f"--sdk_worker_parallelism={min(slots_each, self.parallelism)}"]
        # Stage by stage, a job can go on with fewer slots than it began with.
        return [*flags, "--execution_mode_for_batch=BATCH_FORCED"] if self._is_flink_1 else flags

    def _warn_of_limits(self) -> None:
        if self._most_slots:
            _log.info(
                "Flink has network buffers for only %s of its %s slots, so the job uses no more. "
                "To use all, set `%s: %s` in the cluster's config.yaml, or give it more network memory.",
                *(self._most_slots, self._overview["slots-total"], MIN_BUFFERS, SMALL_BUFFERS[MIN_BUFFERS]),
            )
        if not self._overview["slots-total"]:
            _log.warning("Flink has no TaskManagers. Unless it starts them on demand, the job will time out.")
        if self._overview["flink-version"] == "2.0.0":
            _log.warning("a stock Flink 2.0.0 cannot run Beam, as their Jackson libraries clash. Use 2.0.1.")
        if not self._is_flink_1 and not {"flink_job_server_jar", "job_endpoint"}.isdisjoint(self._given):
            _log.warning("Beam's own job server runs the job on Flink 2 as a stream, which needs every slot.")

    def _final_flags(self) -> list[str]:
        flags = [f"--job_name={self._job_name}"]
        if self._master:
            address = self._relay.address if self._relay else flink_master.host_and_port(self._master)
            flags.append(f"--flink_master={address}")
        return flags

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
        folder = self._given.get("flink_conf_dir") or os.environ.get("FLINK_CONF_DIR")
        # Flink 2 takes a job's own restart strategy. For Flink 1's batch jobs only the cluster's counts.
        settings = dict(RESTARTS) if self._master else {**ON_LOOPBACK, **SMALL_BUFFERS, "rest.bind-port": "0"}
        settings |= read_settings(folder) if folder else {}
        program = self._own_jar("flink_job_server_jar")
        if not program:
            if not self._is_flink_1 and not self._given.get("streaming"):
                settings |= _BATCH_ON_FLINK_2
            only_submits = bool(self._master) and not any("high-availability" in key for key in settings)
            jars = flink_class_path(self._overview["flink-version"], only_submits)
            program = ["-cp", os.pathsep.join(map(str, jars)), _DRIVER]
        (scratch / "config.yaml").write_text(yaml.safe_dump(settings, width=2**31))
        return Launch(
            [*program, f"--flink-conf-dir={scratch}"],
            environment={"FLINK_CONF_DIR": str(scratch)},
            flink_job=(self._master, self._job_name) if self._master else None,
        )

    def _poll(self, server: JobServer | None) -> None:
        if not (self._master and self._job):
            report_waiting(None)
            return
        if self._relay and self._relay.refusal:
            raise ShardwrightError(flink_master.refusal_text(self._master, self._relay.refusal))
        traces = self._job.poll()
        if len(exhausted := list(filter(out_of_memory, traces))) >= _TRIES_WITHOUT_MEMORY:
            raise JobError(exhausted[0])
        for trace in traces:
            self._stop_if_hopeless(trace)
            if not self._job.has_failed and (reason := reason_in(trace)) not in self._restarts:
                self._restarts.add(reason)
                _log.warning("Flink is running part of the job again: %s", reason)

    def _failure_history(self) -> list[str]:
        return self._job.all_failures() if self._job else []
