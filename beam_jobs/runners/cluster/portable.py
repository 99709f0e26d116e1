"""Sets up what Flink and Spark share: a job server, and Python workers beside the cluster's JVMs."""

import argparse
import json
import logging
import os
import re
import shlex
import shutil
import socket
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from beam_jobs.cluster.daemons import LOOPBACK, free_port
from beam_jobs.cluster.programs import JAVA_OPENS, QUICK_START, check_beam, find_java
from beam_jobs.cluster.status import report_waiting
from beam_jobs.runners.base import Build
from beam_jobs.runners.cluster.expectations import expectation_flags
from beam_jobs.runners.cluster.job_server import JobServer, Launch
from beam_jobs.runners.cluster.remote import RemoteRunner
from beam_jobs.runners.failures import JobError, permanent_failure
from beam_jobs.runners.noise import hide_secrets
from shardwright.errors import ShardwrightError, UsageError

_log = logging.getLogger("shardwright")
_BOOT_PROGRAM = "shardwright-worker"
_ENVIRONMENT_FLAGS = {"environment_config", "environment_options", "sdk_container_image"}
_INSTALLED_BY_DOCKER_ONLY = ("setup_file", "requirements_file", "extra_packages")
_NO_WORKER_POOL = re.compile(r"Connection refused: localhost|ConnectException: Connection refused")


class PortableRunner(RemoteRunner):
    """Submits a job through a job server. Our default flags go before the user's, so that theirs win.

    This class knows only a job server that is running already. Flink's and Spark's start their own.
    """

    _engine = "the job server"

    def _prepare(self, job: ExitStack) -> list[str]:
        """Check the master, and return the engine's default flags for one job. `job` closes at its end."""
        if "job_endpoint" not in self._given:
            raise UsageError(
                "--runner=PortableRunner needs --job_endpoint=HOST:PORT. FlinkRunner and SparkRunner start "
                "a job server themselves."
            )
        # The last is for Flink 1, and other engines ignore it.
        return [
            "--sdk_worker_parallelism=0",
            "--job_name=shardwright",
            "--execution_mode_for_batch=BATCH_FORCED",
        ]

    def _launch(self, scratch: Path) -> Launch:
        raise NotImplementedError

    def _poll(self, server: JobServer | None) -> None:
        """Report on the running job, and raise if it is certain to fail."""
        report_waiting(None)

    def _failure_history(self) -> list[str]:
        """Return the traces that the cluster has kept of the job's failures."""
        return []

    def _run_on_cluster(self, build: Build, shared_paths: Sequence[str]) -> None:
        check_beam()
        endpoint = self._given.get("job_endpoint")
        java = None if endpoint else find_java(self._given.get("job_server_java_launcher"))
        with ExitStack() as job:
            flags = [
                *self._prepare(job),
                *self._worker_flags(),
                *expectation_flags(shared_paths),
                # Spares a `pip freeze` whose result only Beam's own image reads.
                "--experiments=disable_logging_submission_environment",
                *self._flags_for_the_job(),
                *self._final_flags(),
                "--runner=PortableRunner",
            ]
            report_waiting(
                "starting Beam's job server" if java else f"waiting for the job server at {endpoint}"
            )
            server = job.enter_context(closing(self._start_server(java))) if java else None
            self._submit_through(server, build, flags)

    def _submit_through(self, server: JobServer | None, build: Build, flags: list[str]) -> None:
        from beam_jobs.runners.cluster.beam_internals import JobServerClient

        def wait_for_server() -> None:
            if server:
                server.wait_until_ready()
            else:
                _reach_job_server(self._given["job_endpoint"])
            report_waiting(f"sending the job to {self._engine}")

        def poll() -> None:
            if server:
                server.show_log()
            elif client.job_id:
                _log.info("job %s on the job server at %s", client.job_id, self._given["job_endpoint"])
                client.job_id = None
            self._poll(server)

        client = JobServerClient(wait_for_server, server.launch.jars_to_send if server else ())
        try:
            self._submit(
                build, [*flags, f"--job_endpoint={server.endpoint}"] if server else flags, client, poll
            )
        except JobError as failure:
            for trace in self._failure_history():
                failure.add_note(f"\nA failure on the cluster:\n{trace}")
            if server:
                failure.add_note(f"\nThe job server's log:\n{server.log()}")
            self._check_loopback_workers(str(failure))
            raise

    def _stop_if_hopeless(self, trace: str) -> None:
        """Raise for a failure that the cluster's retries would not cure."""
        self._check_loopback_workers(trace)
        if permanent_failure(trace):
            raise JobError(trace)

    def _check_loopback_workers(self, trace: str) -> None:
        if self._given.get("environment_type") == "LOOPBACK" and _NO_WORKER_POOL.search(trace):
            raise UsageError(
                "--environment_type=LOOPBACK works only with a cluster on this machine: the workers look for "
                "Python on their own localhost. Leave the flag out."
            )

    def _flags_for_the_job(self) -> list[str]:
        """Return the user's flags, less those that are only for starting the job server."""
        parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
        # They may hold a password, and workers log every flag.
        parser.add_argument("--job_server_jvm_properties", "--job_server_jvm_property")
        if "job_endpoint" not in self._given:  # Beam would take it in place of our folder, which extends it.
            parser.add_argument("--flink_conf_dir")
        return parser.parse_known_args(self._beam_args)[1]

    def _final_flags(self) -> list[str]:
        """Return the flags that go after the user's."""
        return []

    def _worker_flags(self) -> list[str]:
        # Without a cache, the cluster starts Python anew for each stage. With a long one, the workers of a
        # cancelled job would go on for as long.
        flags = [f"--parallelism={self.parallelism}", "--environment_cache_millis=10000"]
        configured = not _ENVIRONMENT_FLAGS.isdisjoint(self._given)
        if configured or self._given.get("environment_type", "PROCESS") != "PROCESS":
            return flags
        for name in _INSTALLED_BY_DOCKER_ONLY:
            if name in self._given:
                raise UsageError(
                    f"--{name} works only with workers in Docker. Install the packages on the workers."
                )
        command = json.dumps({"command": _boot_program()})
        return [*flags, "--environment_type=PROCESS", f"--environment_config={command}"]

    def _start_server(self, java: str) -> JobServer:
        scratch = Path(tempfile.mkdtemp(prefix="shardwright-job-server-"))
        try:
            launch = self._launch(scratch)
            port = free_port(int(self._given.get("job_port", 0)))
        except BaseException:
            shutil.rmtree(scratch)
            raise
        jvm = [java, *QUICK_START, *JAVA_OPENS, f"-Djava.io.tmpdir={scratch}"]
        jvm += [f"-D{name}={value}" for name, value in launch.properties.items()]
        jvm += self._given.get("job_server_jvm_properties", [])
        arguments = {
            "--job-host": LOOPBACK,
            "--job-port": port,
            "--artifact-port": self._given.get("artifact_port", 0),
            "--expansion-port": self._given.get("expansion_port", -1),  # None is needed.
            "--artifacts-dir": self._given.get("artifacts_dir", scratch / "artifacts"),
        }
        command = [*jvm, *launch.program, *(f"{flag}={value}" for flag, value in arguments.items())]
        _log.debug("starting Beam's job server: %s", hide_secrets(shlex.join(command)))
        return JobServer(command, port, scratch, launch)

    def _own_jar(self, flag: str) -> list[str] | None:
        """Return Java's arguments for the job server that the user named, if they did."""
        jar = self._given.get(flag)
        if jar and not os.path.isfile(jar):
            raise UsageError(f"--{flag}: there is no file {jar}. Download the jar first.")
        return ["-jar", os.path.abspath(jar)] if jar else None


def _reach_job_server(endpoint: str) -> None:
    """Raise if nothing listens at HOST:PORT. Beam would wait for a minute, and then give no reason."""
    if address := re.fullmatch(r"\[?([\w.-]+|[\da-fA-F:]+)\]?:(\d{1,5})", endpoint):
        try:
            socket.create_connection((address[1], int(address[2])), timeout=20).close()
        except OSError as error:
            raise ShardwrightError(f"no job server answers at {endpoint} ({error}).") from None


def _boot_program() -> str:
    """Find our own worker program. Workers most often share this environment, or have a copy at its path."""
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), os.environ.get("PATH", "")]
    if program := shutil.which(_BOOT_PROGRAM, path=os.pathsep.join(filter(None, folders))):
        return os.path.abspath(program)
    raise ShardwrightError(
        f"the workers need the program {_BOOT_PROGRAM}, which is not installed here. Install Shardwright "
        "with pip, or name theirs: --environment_type=PROCESS --environment_options=process_command=PATH"
    )
