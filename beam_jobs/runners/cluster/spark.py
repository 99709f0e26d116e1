"""Runs a job on Spark. The job server is the application's driver, so stopping it ends the application."""

import ipaddress
import logging
import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path

from beam_jobs.cluster.daemons import LOOPBACK
from beam_jobs.cluster.programs import QUICK_START, spark_home, spark_runner_jars
from beam_jobs.cluster.status import report_waiting
from beam_jobs.runners.cluster.job_server import JobServer, Launch
from beam_jobs.runners.cluster.portable import PortableRunner
from beam_jobs.runners.cluster.remote import ASSUMED_WORKERS
from shardwright.errors import ShardwrightError, UsageError
from transforms.core.parallel import usable_cores

_log = logging.getLogger("shardwright")
_DRIVER = "org.apache.beam.runners.spark.SparkJobServerDriver"
_INSIDE = re.compile(r"local(-cluster)?(\[.+\])?")
_APPLICATION = re.compile(r"with app ID (\S+)|Submitted application (application_\S+)")


class SparkRunner(PortableRunner):
    _engine = "Spark"

    @property
    def parallelism(self) -> int:
        inside = _INSIDE.fullmatch(self._master) and "job_endpoint" not in self._given
        return int(self._workers or (usable_cores() if inside else ASSUMED_WORKERS))

    @property
    def _master(self) -> str:
        return str(self._given.get("spark_master_url", f"local[{self._workers or usable_cores()}]"))

    def _prepare(self, job: ExitStack) -> list[str]:
        self._on_this_machine = bool(_INSIDE.fullmatch(self._master)) or self._reach_master()
        self._application: str | None = None
        self._has_begun = False
        # 0 asks for about one Python process for each core of an executor's machine.
        return ["--sdk_worker_parallelism=0", "--job_name=shardwright"]

    def _reach_master(self) -> bool:
        """Tell whether the master is on loopback. Raise if a standalone master is not there."""
        if self._master == "yarn" and "job_endpoint" not in self._given and not _hadoop_settings():
            raise UsageError("--spark_master_url=yarn needs HADOOP_CONF_DIR, the folder of yarn-site.xml.")
        if self._master == "yarn" or self._master.startswith("k8s://"):
            return False
        if not re.fullmatch(r"spark://[^,/]+:\d{1,5}(,[^,/]+:\d{1,5})*", self._master):
            raise UsageError(
                f"--spark_master_url takes spark://HOST:PORT, yarn, k8s://URL or local[N], "
                f"not '{self._master}'."
            )
        for address in self._master.removeprefix("spark://").split(","):
            host, _, port = address.rpartition(":")
            try:
                with socket.create_connection((host.strip("[]"), int(port)), timeout=20) as master:
                    return ipaddress.ip_address(master.getpeername()[0]).is_loopback
            except OSError as error:
                reason = error
        raise ShardwrightError(
            f"no Spark master answers at {self._master} ({reason}). "
            "To start a cluster here: shardwright cluster start spark"
        )

    def _launch(self, scratch: Path) -> Launch:
        # Reshuffle cuts its output into this many parts.
        properties: dict[str, object] = {"spark.default.parallelism": self.parallelism}
        environment = {}
        if self._on_this_machine:
            environment = dict.fromkeys(["SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"], LOOPBACK)
            properties["spark.executor.extraJavaOptions"] = " ".join(QUICK_START)
        master = f"--spark-master-url={self._master}"
        if own := self._own_jar("spark_job_server_jar"):
            return Launch([*own, master], properties, environment)
        spark, beam = _spark_jars(), spark_runner_jars()
        # Spark's jars come first, as on the executors. But Beam cannot start on Spark's old Guava.
        class_path = [*beam.glob("guava-*.jar"), spark / "*", beam / "*", *_hadoop_settings()]
        program = ["-cp", os.pathsep.join(map(str, class_path)), *self._spark_submit(), master]
        in_spark = {_library(jar) for jar in spark.iterdir()}
        for_executors = [str(jar) for jar in sorted(beam.iterdir()) if _library(jar) not in in_spark]
        environment["SPARK_HOME"] = str(spark.parent)
        return Launch(program, properties, environment, jars_to_send=for_executors)

    def _spark_submit(self) -> list[str]:
        """Start the job server as `spark-submit` would, which reads spark-defaults.conf. Flags win."""
        given = self._given.get("job_server_jvm_properties", [])
        settings = [f"spark.default.parallelism={self.parallelism}"]
        settings += [flag.removeprefix("-D") for flag in given if flag.startswith("-Dspark.")]
        return [
            "org.apache.spark.deploy.SparkSubmit",
            *(word for setting in settings for word in ("--conf", setting)),
            *("--master", self._master, "--deploy-mode", "client", "--class", _DRIVER, "spark-internal"),
        ]

    def _poll(self, server: JobServer | None) -> None:
        if not server:
            report_waiting(None)
            return
        log = server.log()
        self._stop_if_hopeless(log)
        if not self._application and (found := _APPLICATION.search(log)):
            self._application = found[1] or found[2]
            port = re.search(r"service 'SparkUI' on port (\d+)", log)
            host = LOOPBACK if self._on_this_machine else socket.gethostname()
            _log.info("Spark job %s%s", self._application, f": http://{host}:{port[1]}" if port else "")
        self._has_begun = self._has_begun or "Starting task" in log
        if self._has_begun:
            report_waiting(None)
        elif self._application:
            report_waiting("waiting for Spark to give the job an executor")


def _hadoop_settings() -> list[str]:
    return [os.environ[name] for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR") if os.environ.get(name)]


def _library(jar: Path) -> str:
    """Return the jar's name without its version."""
    return re.split(r"-\d", jar.name)[0]


def _spark_jars() -> Path:
    """Find the jars of SPARK_HOME, which on a cluster's own machines is its version, or else ours."""
    home = os.environ.get("SPARK_HOME")
    if not home:
        return spark_home() / "jars"
    core = next(Path(home, "jars").glob("spark-core_*.jar"), None)
    if not core:
        raise ShardwrightError(f"SPARK_HOME is {home}, which holds no Spark. Correct it or unset it.")
    scala, _, spark = core.stem.removeprefix("spark-core_").partition("-")
    if scala != "2.12" or not spark.startswith("3."):
        raise ShardwrightError(
            f"versions do not match: SPARK_HOME ({home}) is Spark {spark} for Scala {scala}, and Beam needs "
            "Spark 3 for Scala 2.12."
        )
    return core.parent
