"""Sets up what Flink and Spark share: a job server, and Python workers beside the cluster's JVMs."""

import json
import logging
import os
import shutil
import sys
import sysconfig
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from beam_jobs.cluster.daemons import LOOPBACK, free_port
from beam_jobs.cluster.programs import JAVA_OPENS, QUICK_START, find_java
from beam_jobs.runners.base import Build
from beam_jobs.runners.cluster.expectations import expectation_flags
from beam_jobs.runners.cluster.job_server import JobServer, Launch
from beam_jobs.runners.cluster.remote import RemoteRunner
from beam_jobs.runners.failures import JobError
from shardwright.errors import ShardwrightError, UsageError

_log = logging.getLogger("shardwright")
_BOOT_PROGRAM = "shardwright-worker"
_ENVIRONMENT_FLAGS = {"environment_config", "environment_options", "sdk_container_image"}
_INSTALLED_BY_DOCKER_ONLY = ("setup_file", "requirements_file", "extra_packages")


class PortableRunner(RemoteRunner):
    """Submits a job through a job server. Our default flags go before the user's, so that theirs win."""

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Check the master, and return the engine's default flags for one job."""

    @abstractmethod
    def _launch(self, scratch: Path) -> Launch: ...

    @abstractmethod
    def _poll(self, server: JobServer | None) -> None:
        """Report on the running job, and raise if it is certain to fail."""

    def _run(self, build: Build, gil_bound: bool, shared_paths: Sequence[str]) -> None:
        own_server = "job_endpoint" not in self._given
        java = find_java(self._given.get("job_server_java_launcher")) if own_server else None
        flags = [
            *self._prepare(),
            *self._worker_flags(),
            *expectation_flags(shared_paths),
            # Spares a `pip freeze` whose result only Beam's own image reads.
            "--experiments=disable_logging_submission_environment",
            *self._beam_args,
            *self._final_flags(),
            "--runner=PortableRunner",
        ]
        if not java:
            self._submit(build, flags, poll=lambda: self._poll(None))
            return
        with closing(self._start_server(java)) as server:
            from transforms.core.beam_internals import JobServerClient

            try:
                client = JobServerClient(server.wait_until_ready, server.launch.jars_to_send)
                flags.append(f"--job_endpoint={server.endpoint}")
                self._submit(build, flags, client, lambda: self._poll(server))
            except JobError as failure:
                failure.add_note(f"\nThe job server's log:\n{server.log()}")
                raise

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
        _log.debug("starting Beam's job server: %s", command)
        return JobServer(command, port, scratch, launch)

    def _own_jar(self, flag: str) -> list[str] | None:
        """Return Java's arguments for the job server that the user named, if they did."""
        jar = self._given.get(flag)
        if jar and not os.path.isfile(jar):
            raise UsageError(f"--{flag}: there is no file {jar}. Download the jar first.")
        return ["-jar", os.path.abspath(jar)] if jar else None


def _boot_program() -> str:
    """Find our own worker program. Workers most often share this environment, or have a copy at its path."""
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), os.environ.get("PATH", "")]
    if program := shutil.which(_BOOT_PROGRAM, path=os.pathsep.join(filter(None, folders))):
        return os.path.abspath(program)
    raise ShardwrightError(
        f"the workers need the program {_BOOT_PROGRAM}, which is not installed here. Install Shardwright "
        "with pip, or name theirs: --environment_type=PROCESS --environment_options=process_command=PATH"
    )
